package stdio

import (
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/creack/pty"
)

func TestScreenFollowsOutputInAnyPieces(t *testing.T) {
	for output, want := range map[string]screen{
		"\x1b[?1049h":                    {alternate: true},
		"\x1b[?47htext":                  {alternate: true},
		"\x1b[?1;1047;7h\x1b[?25l":       {alternate: true, cursorHidden: true},
		"\x1b[?1049h\x1b[?1049l":         {},
		"\x1b[?1049h\x1bc":               {},
		"\x1b[1049h\x1b[?10490h":         {},
		"\x1b[?1049$p\x1b(B":             {},
		"\x1b[?18446744073709552665h":    {}, // 1049 in 64 bits
		"\x1b[?10\x1849h":                {midLine: true},
		"\x1b]0;[?1049h\x07":             {},
		"\x1b]0;title\x1b\\a\r\n":        {},
		"\x1b]0;title":                   {phase: inString},
		"prompt\x1b[?1049h\n\x1b[?1049l": {midLine: true},
		"\x1b[?10":                       {phase: inControl},
	} {
		for cut := range len(output) {
			var got screen
			got.follow([]byte(output[:cut]))
			got.follow([]byte(output[cut:]))
			if got.sequence = (controlSequence{}); got != want {
				t.Errorf("%q, cut at %d: got %+v, want %+v", output, cut, got, want)
			}
			got.follow([]byte(got.wayOut()))
			if got.alternate || got.cursorHidden || got.phase != inText {
				t.Errorf("%q: the way out leaves %+v", output, got)
			}
		}
	}
}

func TestHeldNoticesAreBoundedAndCounted(t *testing.T) {
	master, tty, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer master.Close()
	defer tty.Close()
	c := &Console{files: [3]*os.File{2: tty}}
	if _, err := io.WriteString(consoleScreen{c}, "\x1b[?1049h"); err != nil {
		t.Fatal(err)
	}
	var said []string
	const sent = 1000
	for i := range sent {
		c.Notify(strconv.Itoa(i), func(line string) { said = append(said, line) })
	}
	if len(said) > 0 {
		t.Fatalf("said while the command had the screen: %q", said)
	}
	c.endOfOutput()
	if len(said) != maxHeld+1 {
		t.Fatalf("%d lines were said", len(said))
	}
	count, _, _ := strings.Cut(said[100], " more notices")
	if got := []string{said[0], said[99], count, said[101], said[200]}; !slices.Equal(got, []string{"0", "99", "800", "900", "999"}) {
		t.Errorf("got %q", got)
	}
}
