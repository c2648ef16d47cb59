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

// origins remembers which line of which file each rule came from.
type origins map[[2]string]string

// trackOrigins makes the next load of flags fill the origins that it returns.
func trackOrigins(flags *policyFlags) origins {
	o := origins{}
	flags.Seen = func(v policy.Value) {
		if key := [2]string{v.Key, strings.TrimSpace(v.Text)}; v.File != "" && o[key] == "" {
			o[key] = fmt.Sprintf("%s:%d", v.File, v.Line)
		}
	}
	return o
}

// of returns "file:line" for a rule under the key allow or deny, or "" for one from a flag.
func (o origins) of(key, rule string) string { return o[[2]string{key, rule}] }

// aside returns " (text)", or nothing for no text.
func aside(text string) string {
	if text == "" {
		return ""
	}
	return " (" + text + ")"
}
