package compare

import (
	"fmt"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

// reader is a command that takes some of its input, or none, and ends in one of several ways.
func (d dice) reader() string {
	return pick(d,
		"true", "read line; echo $line", "read a; read b; echo $b >&2; echo $a; exit 3", "exec <&-; echo closed",
		fmt.Sprintf("head -c %d | cksum", d.size(17)), fmt.Sprintf("dd bs=1 count=%d status=none", d.size(9)),
		fmt.Sprintf("seq %d; echo done >&2", d.size(15)), "echo early; exec >&- 2>&-; read line", "kill $$",
	)
}

// script has readers take turns at one input, with $BOX before most of them, and shows all that they wrote and left.
func (d dice) script() string {
	var turns strings.Builder
	for range 6 {
		fmt.Fprintf(&turns, "%s sh -c '%s'; echo status $?\n", pick(d, "$BOX", "$BOX", "$BOX", ""), d.reader())
	}
	return "rm -f output; seq 200000 >input; cat >turns <<'END'\n" + turns.String() + "cksum\nEND\n" +
		pick(d, "bash turns <input", "cat input | bash turns", "socat -t30 - EXEC:'bash turns',stderr <input") +
		pick(d, " >output 2>&1", " >>output 2>&1", " 2>&1 | cat >output") + "; grep -v Terminated output"
}

func TestStreamsBehaveAsOutside(t *testing.T) {
	eachSeed(t, func(t *testing.T, d dice) {
		b := box.New(t)
		b.Need("socat")
		for range 4 {
			script := d.script()
			outside, inside := b.Outside(script).Stdout, b.With("BOX="+box.Binary()+" --").Outside(script).Stdout
			if inside != outside {
				t.Fatalf("%s\ngave outside\n%s\nand inside\n%s", script, brief(outside), brief(inside))
			}
		}
	})
}

// brief leaves out the lines that are only a number.
func brief(output string) string {
	var lines []string
	for line := range strings.Lines(output) {
		if strings.Trim(line, "0123456789\n") != "" {
			lines = append(lines, line)
		}
	}
	return fmt.Sprintf("%s(%d bytes in all)", strings.Join(lines, ""), len(output))
}
