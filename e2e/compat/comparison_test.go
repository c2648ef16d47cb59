package compat

import (
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// forms are the fields whose values differ from run to run.
var forms = map[string]*regexp.Regexp{
	"time": regexp.MustCompile(`^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z$`),
	"run":  regexp.MustCompile(`^[0-9a-f]{16}$`),
}

// ownLine is a line from egressbox among a task's output. Its words are for people.
var ownLine = regexp.MustCompile(`(?m)^egressbox: .*$`)

// fieldsForPeople reads a script's "# For people: FIELD..." line.
func fieldsForPeople(script string) []string {
	_, rest, _ := strings.Cut(script, "\n# For people:")
	line, _, _ := strings.Cut(rest, "\n")
	return strings.Fields(line)
}

// A comparison finds where today's messages would surprise a program written against a release.
// Today may add fields and kinds of audit event, and may reword what is for people.
type comparison struct {
	forPeople   []string
	differences []string
}

func (c *comparison) messages(recorded, today []any) {
	known := map[string]bool{"": true}
	for _, message := range recorded {
		known[eventOf(message)] = true
	}
	today = slices.DeleteFunc(today, func(message any) bool { return !known[eventOf(message)] })
	if len(today) != len(recorded) {
		c.differs("the number of messages", len(recorded), len(today))
		return
	}
	for i := range recorded {
		c.value(fmt.Sprint("line ", i+1), recorded[i], today[i])
	}
}

// eventOf returns the kind of an audit line, and "" for any other message.
func eventOf(message any) string {
	object, _ := message.(map[string]any)
	event, _ := object["event"].(string)
	return event
}

func (c *comparison) value(where string, was, is any) {
	if reflect.TypeOf(was) != reflect.TypeOf(is) {
		c.differs(where, was, is)
		return
	}
	switch was := was.(type) {
	case map[string]any:
		c.object(where, was, is.(map[string]any))
	case []any:
		list := is.([]any)
		if len(list) != len(was) {
			c.differs(where, was, list)
			return
		}
		for i := range was {
			c.value(fmt.Sprintf("%s[%d]", where, i), was[i], list[i])
		}
	case string:
		if ownLine.ReplaceAllString(was, "egressbox:") != ownLine.ReplaceAllString(is.(string), "egressbox:") {
			c.differs(where, was, is)
		}
	default:
		if was != is {
			c.differs(where, was, is)
		}
	}
}

func (c *comparison) object(where string, was, is map[string]any) {
	for _, name := range slices.Sorted(maps.Keys(was)) {
		field := where + ": " + name
		value, present := is[name]
		switch {
		case !present:
			c.differences = append(c.differences, field+" is gone")
		case forms[name] != nil:
			if text, _ := value.(string); !forms[name].MatchString(text) {
				c.differs(field, was[name], value)
			}
		case slices.Contains(c.forPeople, name):
			// A program may still ask whether there is any text, as it does of an error.
			if reflect.TypeOf(value) != reflect.TypeOf(was[name]) || (value == "") != (was[name] == "") {
				c.differs(field, was[name], value)
			}
		default:
			c.value(field, was[name], value)
		}
	}
}

func (c *comparison) differs(where string, was, is any) {
	c.differences = append(c.differences, fmt.Sprintf("%s was %v (%T), and is %v (%T)", where, was, was, is, is))
}

func TestComparison(t *testing.T) {
	const time = `{"time": "2026-01-05T09:30:00.120411Z"}`
	for _, row := range []struct {
		name, was, is string
		compatible    bool
	}{
		{"a new field", `{"a": [{"b": 1}]}`, `{"a": [{"b": 1, "c": 2}], "d": 3}`, true},
		{"a new event", `{"event": "exit"}`, `{"event": "exec"} {"event": "exit"}`, true},
		{"other words", `{"error": "bad"}`, `{"error": "not good"}`, true},
		{"other words among output", `{"stderr": "x\negressbox: a\n"}`, `{"stderr": "x\negressbox: b\n"}`, true},
		{"another time", time, `{"time": "2027-02-06T10:31:01.000000Z"}`, true},
		{"a coarser time", time, `{"time": "2026-01-05T09:30:00Z"}`, false},
		{"a lost null", `{"id": null}`, `{}`, false},
		{"a number as text", `{"port": 1}`, `{"port": "1"}`, false},
		{"a fraction", `{"port": 1}`, `{"port": 1.0}`, false},
		{"another value", `{"a": [{"b": true}]}`, `{"a": [{"b": false}]}`, false},
		{"null for an empty list", `{"blocked": []}`, `{"blocked": null}`, false},
		{"a longer list", `{"blocked": []}`, `{"blocked": ["a"]}`, false},
		{"an error where there was none", `{"error": ""}`, `{"error": "bad"}`, false},
		{"a lost line of its own", `{"stderr": "x\negressbox: a\n"}`, `{"stderr": "x\n"}`, false},
		{"a renamed event", `{"event": "exit"}`, `{"event": "end"}`, false},
		{"a repeated event", `{"event": "exit"}`, `{"event": "exit"} {"event": "exit"}`, false},
	} {
		c := comparison{forPeople: fieldsForPeople("# shellcheck shell=sh\n# For people: reason error\n")}
		c.messages(decode(t, row.was), decode(t, row.is))
		if (len(c.differences) == 0) != row.compatible {
			t.Errorf("%s: compatible should be %v; differences: %q", row.name, row.compatible, c.differences)
		}
	}
}
