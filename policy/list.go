package policy

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
)

// ParseList reads a list of allow rules, as people keep them for this tool, for squid
// or for harden-runner. No line comes out wider than it was written.
// Setting.Set parses the rules. Errors start with name:line.
func ParseList(name string, data []byte) ([]Value, error) {
	l := list{name: name, key: "allow"}
	if err := l.read(data); err != nil {
		return nil, err
	}
	return l.values, nil
}

// ParseDenyList is ParseList for deny rules, and also reads a blocklist in the form of a hosts file.
// Such lists are long and seldom clean, so a word there that is no host name is
// returned in skipped, of which the caller must tell the user.
func ParseDenyList(name string, data []byte) (rules, skipped []Value, err error) {
	l := list{name: name, key: "deny", blocked: map[string]bool{}}
	if err := l.read(data); err != nil {
		return nil, nil, err
	}
	return l.values, l.skipped, nil
}

// A list is the state of reading one.
type list struct {
	name, key       string
	line            int
	hasEndpoints    bool            // it holds harden-runner's block
	blocked         map[string]bool // the hosts-file names so far
	values, skipped []Value
}

func (l *list) read(data []byte) error {
	text, err := decodeText(data)
	if err != nil {
		return fmt.Errorf("%s: %w", l.name, err)
	}
	l.hasEndpoints = strings.Contains(text, endpointsKey)
	l.values = make([]Value, 0, min(strings.Count(text, "\n")+1, MaxRules))
	for line := range strings.SplitSeq(text, "\n") {
		l.line++
		err := l.readLine(line)
		if err == nil && len(l.values)+len(l.skipped) > MaxRules {
			err = errTooManyRules()
		}
		if err != nil {
			return fmt.Errorf("%s:%d: %w", l.name, l.line, err)
		}
	}
	return nil
}

func errTooManyRules() error {
	return fmt.Errorf("more than %d rules; cover many names with a wildcard, or many addresses with a range", MaxRules)
}

func (l *list) readLine(line string) error {
	words := wordsBeforeComment(line)
	if len(words) > 1 && (words[0] == "-" || words[0] == "•") {
		words = words[1:] // a bullet; "*" is not taken for one, being a rule itself
	}
	if len(words) > 0 && isYAMLKey(words[0]) {
		var err error
		if words, err = l.afterYAMLKey(words); err != nil {
			return err
		}
	}
	joined := strings.Join(words, " ")
	text := unwrap(joined)
	first, rest, several := strings.Cut(text, " ")
	switch {
	case text == "":
		return nil
	case several && startsHostsLine(first):
		return l.readHostsLine(text)
	case strings.Contains(text, undecodable):
		return errors.New("the line " + notUnicode)
	case startsJSON(text):
		return errors.New("this is JSON, and a list is plain text; write one rule a line, as jq -r '.[]' prints an array")
	case strings.HasPrefix(text, "||"), strings.HasPrefix(text, "[Adblock"), first == "!":
		return errors.New("this is an Adblock filter list; use its edition as a hosts file, or as plain names")
	case several && strings.Contains(rest, "://") && !strings.ContainsAny(first, ".:"): // METHOD URL
		l.add(text)
		return nil
	}
	rules, err := splitEndpoints(text, words)
	for _, rule := range rules {
		l.add(rule)
	}
	return err
}

// add takes .NAME as squid does, for the name and its subdomains.
func (l *list) add(rule string) {
	if len(rule) > 1 && rule[0] == '.' && rule[1] != '.' {
		l.values = append(l.values, l.value(rule[1:]))
		rule = "*" + rule
	}
	l.values = append(l.values, l.value(rule))
}

func (l *list) value(text string) Value {
	return Value{Key: l.key, Text: text, File: l.name, Line: l.line}
}

// splitEndpoints returns the rules in text, which is words without any quotes round them all.
// Several share a line only if each has a port: a bare word could be a remark, or a port.
func splitEndpoints(text string, words []string) (rules []string, err error) {
	if !strings.ContainsAny(text, " ,") {
		return []string{text}, nil
	}
	if !strings.ContainsAny(text, `"'“‘`) {
		words = strings.Fields(text)
	}
	for _, word := range words {
		if word = unwrap(word); word != "" {
			rules = append(rules, splitAtCommas(word)...)
		}
	}
	if len(rules) == 1 {
		return rules, nil
	}
	for _, rule := range rules {
		if parts, err := splitRule(rule); err != nil || parts.ports == nil || parts.isURL() {
			return nil, fmt.Errorf("%s has several words, and %s is not HOST:PORT; keep one rule a line, and start a comment with #",
				quoteInput(text), quoteInput(rule))
		}
	}
	return rules, nil
}

// splitAtCommas cuts "a:80,443,b:22" before b. The other commas are part of a rule.
func splitAtCommas(word string) (rules []string) {
	if strings.Contains(word, "://") {
		return []string{word}
	}
	start, at := 0, 0
	for piece := range strings.SplitSeq(word, ",") {
		if at > 0 && strings.Contains(piece, ":") {
			rules = append(rules, word[start:at-1])
			start = at
		}
		at += len(piece) + 1
	}
	return append(rules, word[start:])
}

// unwrap drops what spreadsheets leave round a rule, and lists copied out of code.
func unwrap(text string) string { return unquote(strings.TrimRight(text, ",; ")) }

func wordsBeforeComment(line string) []string {
	words := strings.Fields(line)
	kept := words[:0]
	for _, word := range words {
		word = strings.TrimFunc(word, isZeroWidth)
		if strings.HasPrefix(word, "#") || strings.HasPrefix(word, ";") || word == "//" ||
			len(kept) == 0 && strings.HasPrefix(word, "//") {
			break
		}
		// "name# why" is a comment too. In "name#:22" or a URL, the # is for the rule's parser to judge.
		if before, ok := strings.CutSuffix(word, "#"); ok && !strings.Contains(word, "/") {
			return append(kept, before)
		}
		if word != "" {
			kept = append(kept, word)
		}
	}
	return kept
}

// isZeroWidth matches what copying from a web page leaves around a word.
func isZeroWidth(r rune) bool {
	return r > unicode.MaxASCII && strings.ContainsRune("\u200b\u200e\u200f\u2060\ufeff", r)
}

func unquote(rule string) string {
	for _, pair := range [][2]string{{`"`, `"`}, {"'", "'"}, {"“", "”"}, {"‘", "’"}} {
		if inner, ok := strings.CutPrefix(rule, pair[0]); ok {
			if inner, ok = strings.CutSuffix(inner, pair[1]); ok {
				return strings.TrimSpace(inner)
			}
		}
	}
	return rule
}
