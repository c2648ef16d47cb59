package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

func TestGVisorsTerminalTakesALongPaste(t *testing.T) {
	b := withRunsc(t, box.New(t))
	var pasted strings.Builder
	for i := range 20_000 {
		fmt.Fprintln(&pasted, i)
	}
	s := newTerminal(t, b)
	s.enter("$E "+gvisor+"--rw . -- sh -c 'echo $((1+1))up; cat >pasted'\n", "2up")
	s.enter(pasted.String()+"\x04", "host> ")
	if got := b.Read("pasted"); got != pasted.String() {
		t.Errorf("%d of %d bytes arrived", len(got), pasted.Len())
	}
}

func TestGVisorsTerminalSignalsPastAnUnreadLine(t *testing.T) {
	s := newTerminal(t, withRunsc(t, box.New(t)))
	s.enter("$E "+gvisor+"-- sleep 4313\n", "\n")
	awaitSleep(t, "4313", "S")
	s.enter("unread\n", "unread")
	s.enter("\x03", "host> ")
	s.enter("echo status $?\n", "status 130")
}

func TestGVisorsExecIsNotLeftStopped(t *testing.T) {
	b := withRunsc(t, box.New(t))
	name := startSession(t, b, gvisor).name
	s := newTerminal(t, b)
	s.enter("$E exec "+name+" sh -c 'echo $((1+1))up; read word; echo got $word'\n", "2up")
	s.enter("\x1akey\n", "got key")
}

func TestGVisorRunsAProgramWithFileCapabilities(t *testing.T) {
	lab.Need(t, "ping")
	withRunsc(t, box.New(t)).Sh(gvisor, "ping -V").Exits(0).Shows("ping")
}
