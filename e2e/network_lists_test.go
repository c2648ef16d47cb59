package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

func TestLongListsOfRangesEndWhereTheySay(t *testing.T) {
	var list strings.Builder
	for i := range 200 {
		fmt.Fprintf(&list, "11.0.%d.0/29:8080\n11.1.%[1]d.1:8080\n[2001:db8:1:%[1]x::]/124:8080\n", i)
	}
	list.WriteString("198.51.100.8/29:8080\n198.51.100.33:8080\n198.51.100.64/30:8080\n[2001:db8::10]/124:8080\n")
	test := func(t *testing.T, b *box.Box, mode string) {
		b.Need("curl")
		flags := mode + " --allow-file " + b.Write("list", list.String())
		b.Sh(flags, fmt.Sprintf(curlEach, "198.51.100.8:8080 198.51.100.15:8080 198.51.100.33:8080 198.51.100.67:8080 '[2001:db8::10]:8080'")).
			Prints(strings.Repeat("0 ", 5))
		b.Sh(flags, fmt.Sprintf(curlEach, "198.51.100.7:8080 198.51.100.16:8080 198.51.100.32:8080 198.51.100.68:8080 198.51.100.8:80 '[2001:db8::20]:8080'")).
			Prints(strings.Repeat("7 ", 6))
	}
	inEachMode(t, test)
}

func TestLongListsOfPortsOpenOnlyThose(t *testing.T) {
	var list strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&list, "11.0.%d.%d:%d\n", i/250, i%250, 1000+i)
	}
	// 8081 and 8336 differ from 8080 in one byte each.
	list.WriteString("198.51.100.8:8080\n198.51.100.10:8081\n198.51.100.12:8336\nudp://198.51.100.14:8080\n[2001:db8::10]:8080\n")
	inEachMode(t, func(t *testing.T, b *box.Box, mode string) {
		b.Need("curl")
		flags := mode + " --allow-file " + b.Write("list", list.String())
		b.Sh(flags, fmt.Sprintf(curlEach, "198.51.100.8:8080 '[2001:db8::10]:8080'")).Prints("0 0 ")
		b.Sh(flags, fmt.Sprintf(curlEach, "198.51.100.8:80 198.51.100.10:8080 198.51.100.12:8080 198.51.100.14:8080")).Prints("7 7 7 7 ")
	})
}

const curlEach = `for to in %s; do ` + box.Curl + `-o /dev/null "$to" 2>/dev/null; printf "$? "; done`
