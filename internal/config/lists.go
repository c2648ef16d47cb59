package config

import (
	"fmt"
	"os"
	"strings"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/policy"
)

// maxSkippedShown keeps the warning about a blocklist to one line.
const maxSkippedShown = 3

// list reads the file of --allow-file or --deny-file.
func (b *build) list(key, path string) error {
	if key == "allow-file" {
		return b.include(path, policy.ParseList)
	}
	return b.include(path, func(name string, data []byte) ([]policy.Value, error) {
		rules, skipped, err := policy.ParseDenyList(name, data)
		if len(skipped) > 0 {
			b.warn(describeSkipped(name, skipped))
		}
		return rules, err
	})
}

func describeSkipped(file string, skipped []policy.Value) string {
	var shown []string
	for _, v := range skipped[:min(len(skipped), maxSkippedShown)] {
		shown = append(shown, fmt.Sprintf("%.80q (line %d)", v.Text, v.Line))
	}
	text := strings.Join(shown, ", ")
	if more := len(skipped) - len(shown); more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return fmt.Sprintf("%s: skipped what is not a host name: %s; the rest is denied", file, text)
}

// warn does not repeat itself at a reload.
func (l *Loader) warn(text string) {
	if l.warned[text] {
		return
	}
	if l.warned == nil {
		l.warned = map[string]bool{}
	}
	l.warned[text] = true
	if l.Warn != nil {
		l.Warn(text)
		return
	}
	fmt.Fprintln(os.Stderr, "egressbox: warning: "+audit.Escape(text))
}
