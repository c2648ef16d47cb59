package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/policy"
)

func printJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// printLines escapes the lines, since they quote files that others may have written.
func printLines(w io.Writer, lines []string) error {
	var page strings.Builder
	for _, line := range lines {
		page.WriteString(strings.TrimRight(audit.Escape(line), " ") + "\n")
	}
	_, err := io.WriteString(w, page.String())
	return err
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// origins holds, under the keys allow and deny, where each of the policy's rules
// came from, in their order: "file:line", or "" for a flag.
type origins map[string][]string

// trackOrigins makes the next load of flags fill the origins that it returns.
func trackOrigins(flags *policyFlags) origins {
	o := origins{}
	flags.Seen = func(v policy.Value) {
		origin := ""
		if v.File != "" {
			origin = fmt.Sprintf("%s:%d", v.File, v.Line)
		}
		o[v.Key] = append(o[v.Key], origin)
	}
	return o
}

// aside returns " (text)", or nothing for no text.
func aside(text string) string {
	if text == "" {
		return ""
	}
	return " (" + text + ")"
}
