package tomltext

import (
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
)

func TestQuotedTextReadsBackAndIsPrintable(t *testing.T) {
	for _, text := range []string{"", `a "b" \c`, "\x00\n\x1b\x7f", "caf\u00e9 \u202e \U0001F600"} {
		var got struct{ V string }
		quoted := Quote(text)
		if err := toml.Unmarshal([]byte("V = "+quoted), &got); err != nil || got.V != text {
			t.Errorf("%s reads as %q, want %q: %v", quoted, got.V, text, err)
		}
		if strings.ContainsFunc(quoted, func(r rune) bool { return r < ' ' || r > '~' }) {
			t.Errorf("%q is not printable ASCII", quoted)
		}
	}
}
