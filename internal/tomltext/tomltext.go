// Package tomltext writes the values of the policy files that egressbox makes.
package tomltext

import "fmt"

// Quote writes text as a basic string in printable ASCII.
func Quote(text string) string {
	out := []byte{'"'}
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			out = fmt.Appendf(out, `\%c`, r)
		case r > 0xffff:
			out = fmt.Appendf(out, `\U%08X`, r)
		case r < ' ' || r > '~':
			out = fmt.Appendf(out, `\u%04X`, r)
		default:
			out = append(out, byte(r))
		}
	}
	return string(append(out, '"'))
}

// QuoteAll is Quote for each of texts.
func QuoteAll(texts []string) []string {
	quoted := make([]string, len(texts))
	for i, text := range texts {
		quoted[i] = Quote(text)
	}
	return quoted
}
