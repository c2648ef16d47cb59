package sandbox_test

import (
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/policy"
	"github.com/egressbox/egressbox/sandbox"
)

// observe runs a script, and returns its events and totals.
func observe(t *testing.T, cfg *policy.Config, script string) ([]sandbox.Event, sandbox.Stats) {
	t.Helper()
	var mu sync.Mutex
	var events []sandbox.Event
	box, err := sandbox.New(cfg, sandbox.Options{Observe: func(e sandbox.Event) {
		mu.Lock()
		defer mu.Unlock()
		events = append(events, e)
	}})
	if err != nil {
		t.Fatal(err)
	}
	defer box.Close()
	if err := box.Start(sandbox.Command{Args: []string{"sh", "-c", script}}); err != nil {
		t.Fatal(err)
	}
	if _, err := box.Wait(); err != nil {
		t.Fatal(err)
	}
	mu.Lock()
	defer mu.Unlock()
	return slices.Clone(events), box.Stats()
}

// wantEvent looks for an event that has each field that is set in want.
func wantEvent(t *testing.T, events []sandbox.Event, want sandbox.Event) {
	t.Helper()
	matches := func(e sandbox.Event) bool {
		for field, value := range reflect.ValueOf(want).Fields() {
			if !value.IsZero() && !value.Equal(reflect.ValueOf(e).FieldByIndex(field.Index)) {
				return false
			}
		}
		return true
	}
	if !slices.ContainsFunc(events, matches) {
		t.Errorf("no event like %+v in %+v", want, events)
	}
}

func TestEventsHoldTheConstants(t *testing.T) {
	lab.Need(t, "curl")
	events, stats := observe(t, allow(t, "api.internal:80"), "curl -s api.internal/ping; curl -s api.internal:8080; curl -s site.test; exit 3")
	for _, want := range []sandbox.Event{
		{Event: sandbox.EventStart, Program: "sh"},
		{Event: sandbox.EventDNS, Verdict: sandbox.VerdictAllow, Host: "api.internal"},
		{Event: sandbox.EventDNS, Verdict: sandbox.VerdictDeny, Host: "site.test"},
		{Event: sandbox.EventConnect, Verdict: sandbox.VerdictAllow, Port: 80, Proto: sandbox.ProtoTCP, Rule: "api.internal:80"},
		{Event: sandbox.EventConnect, Verdict: sandbox.VerdictDeny, Port: 8080, Fix: "--allow api.internal:8080"},
		{Event: sandbox.EventClose, Host: "api.internal", BytesUp: stats.BytesUp, BytesDown: stats.BytesDown},
		{Event: sandbox.EventExit, ExitCode: 3},
	} {
		wantEvent(t, events, want)
	}
	if stats.Flows != 1 || stats.OpenFlows != 0 || stats.BytesUp == 0 || stats.BytesDown == 0 || stats.Refusals < 2 {
		t.Errorf("got %+v", stats)
	}
}

func TestLimitEventNamesItsLimit(t *testing.T) {
	lab.Need(t, "curl")
	for _, c := range []struct {
		limit, script string
		set           func(*policy.Config)
	}{
		{sandbox.LimitTimeout, "sleep 60", func(cfg *policy.Config) { cfg.Timeout = time.Millisecond }},
		{sandbox.LimitMaxUpload, "curl -s api.internal/ping", func(cfg *policy.Config) { cfg.MaxUpload = 1 }},
		{sandbox.LimitTmpSize, "head -c 2M /dev/zero >/tmp/f", func(cfg *policy.Config) { cfg.TmpSize = 1 << 20 }},
	} {
		cfg := allow(t, "api.internal:80")
		c.set(cfg)
		events, _ := observe(t, cfg, c.script)
		wantEvent(t, events, sandbox.Event{Event: sandbox.EventLimit, Limit: c.limit})
	}
}

// go doc does not show the fields behind an alias, so the alias's comment lists them.
func TestEachFieldIsDocumented(t *testing.T) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "event.go", nil, parser.ParseComments)
	if err != nil {
		t.Fatal(err)
	}
	manual, err := doc.NewFromFiles(files, []*ast.File{file}, "sandbox")
	if err != nil {
		t.Fatal(err)
	}
	listed := map[string][]string{}
	for _, alias := range manual.Types {
		for line := range strings.Lines(alias.Doc) {
			if strings.HasPrefix(line, "\t") {
				words := strings.Fields(line)
				listed[alias.Name] = append(listed[alias.Name], words[0]+" "+words[1])
			}
		}
	}
	for name, value := range map[string]any{"Event": sandbox.Event{}, "EventDetail": sandbox.EventDetail{}, "Stats": sandbox.Stats{}} {
		var fields []string
		for field := range reflect.TypeOf(value).Fields() {
			fields = append(fields, field.Name+" "+strings.Replace(field.Type.String(), "audit.", "Event", 1))
		}
		if !slices.Equal(listed[name], fields) {
			t.Errorf("the comment of %s lists\n%q, but it has\n%q", name, listed[name], fields)
		}
	}
}
