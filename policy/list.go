package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"unicode"
)

// ParseList reads a list of allow rules, one a line, as people keep them. It
// strips only what cannot be part of a rule, so no line comes out wider than it
// was written. Setting.Set parses the rules. Errors start with name:line.
func ParseList(name string, data []byte) ([]Value, error) {
	text, err := decodeText(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	values := make([]Value, 0, min(strings.Count(text, "\n")+1, MaxRules))
	number := 0
	for line := range strings.SplitSeq(text, "\n") {
		number++
		rule, err := listedRule(line)
		if rule != "" && len(values) == MaxRules {
			err = errTooManyRules()
		}
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", name, number, err)
		}
		if rule != "" {
			values = append(values, Value{Key: "allow", Text: rule, File: name, Line: number})
		}
	}
	return values, nil
}

func errTooManyRules() error {
	return fmt.Errorf("more than %d rules; cover many names with a wildcard, or many addresses with a range", MaxRules)
}

// listedRule returns the rule on a line, if there is one.
func listedRule(line string) (string, error) {
	words := wordsBeforeComment(line)
	if len(words) > 1 && (words[0] == "-" || words[0] == "•") {
		words = words[1:] // a bullet; "*" is not taken for one, being a rule itself
	}
	// Left by spreadsheets, and by lists copied out of code.
	rule := unquote(strings.TrimRight(strings.Join(words, " "), ",; "))
	first, rest, several := strings.Cut(rule, " ")
	switch {
	case strings.Contains(rule, undecodable):
		return "", errors.New("the line " + notUnicode)
	case !several, strings.Contains(rest, "://") && !strings.ContainsAny(first, ".:"): // METHOD URL
		return rule, nil
	}
	if _, err := netip.ParseAddr(first); err == nil {
		return "", fmt.Errorf("%q looks like a line of a hosts file; keep only the name, or only the address", rule)
	}
	return "", fmt.Errorf("%q has several words; keep one rule a line, and start a comment with #", rule)
}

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
