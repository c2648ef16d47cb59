package main

import (
	"strings"
	"testing"
)

func TestRender(t *testing.T) {
	for help, want := range map[string]string{
		"Flags:\n  --a X   first\n  --long\n          second\n": `Flags|.TP|\fB\&\-\-a X\fR|\&first|.TP|\fB\&\-\-long\fR|\&second|`,
		"Usage:\n  x 'y'\n":  `Usage|.nf|\&x \(aqy\(aq|.fi|`,
		".env is a \\ file.": `.PP|\&.env is a \e file.|`,
	} {
		got := strings.ReplaceAll(render(help, func(title string) string { return title }), "\n", "|")
		if got != want {
			t.Errorf("%q:\n got %s\nwant %s", help, got, want)
		}
	}
}
