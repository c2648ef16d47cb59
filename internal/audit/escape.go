package audit

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Caps on text that the command may have chosen, in bytes after escaping. They
// keep a line of the log to a few kilobytes.
const (
	maxWord = 32
	maxName = 300 // above the longest DNS name
	maxText = 600
)

// Escape makes s safe to show on a terminal as part of one line: control
// characters, bidirectional overrides, invisible characters and invalid UTF-8
// are spelled out as \xNN or \uNNNN. Escaping twice changes nothing more.
func Escape(s string) string {
	if !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' }) {
		return s
	}
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case size == 1 && (r < ' ' || r > '~'):
			fmt.Fprintf(&out, `\x%02x`, s[0])
		case strconv.IsPrint(r):
			out.WriteString(s[:size])
		case r > 0xffff:
			fmt.Fprintf(&out, `\U%08x`, r)
		default:
			fmt.Fprintf(&out, `\u%04x`, r)
		}
		s = s[size:]
	}
	return out.String()
}

// clip escapes s, and shortens it to limit bytes and an ellipsis.
func clip(s string, limit int) string {
	s = Escape(s[:min(len(s), limit+utf8.UTFMax)])
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit], "") + "..."
}
