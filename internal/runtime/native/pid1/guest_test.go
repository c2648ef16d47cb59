package pid1

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/egressbox/egressbox/internal/initrpc"
	"github.com/egressbox/egressbox/internal/runtime"
)

func pair(t *testing.T) (near, far *initrpc.Conn) {
	t.Helper()
	near, end, err := initrpc.Pair()
	if err != nil {
		t.Fatal(err)
	}
	far = initrpc.New(end)
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

// hear has a guest with the command 1 and the ticket 1 send messages, and then Dead. It returns what the supervisor gets.
func hear(t *testing.T, messages ...any) (passed []any, err error) {
	t.Helper()
	control, supervisor := pair(t)
	conn, guestInit := pair(t)
	conn.Distrust(maxGuestMessage)
	s := &server{control: control, ready: make(chan struct{})}
	close(s.ready)
	g := newGuest(s, conn)
	g.commands[1], g.asked[1] = &guestCommand{}, true
	go func() {
		for _, message := range append(messages, Dead{}) {
			_ = guestInit.Send(message)
		}
	}()
	result := make(chan error, 1)
	go func() {
		result <- g.receive()
		s.reporting.Wait()
		_ = control.Close()
	}()
	for {
		message, ended := supervisor.Receive()
		if ended != nil {
			return passed, <-result
		}
		passed = append(passed, message)
	}
}

func TestGuestIsHeardOnlyOnWhatWasAsked(t *testing.T) {
	forked, exited := Forked{ID: 1}, Exited{ID: 1, Status: runtime.Status{Code: 143, Signal: 15}}
	if passed, err := hear(t, forked, Stopped{ID: 1}, Answer{Ticket: 1}, exited); err != nil || len(passed) != 4 {
		t.Errorf("an honest guest: %v, %v", passed, err)
	}
	// The last message of each is the one to refuse.
	for name, messages := range map[string][]any{
		"another command":      {Forked{ID: 2}},
		"forked twice":         {forked, forked},
		"exited before forked": {exited},
		"exited twice":         {forked, exited, exited},
		"stopped after exited": {forked, exited, Stopped{ID: 1}},
		"no such status":       {forked, Exited{ID: 1, Status: runtime.Status{Code: 256}}},
		"a signal and success": {forked, Exited{ID: 1, Status: runtime.Status{Signal: 9}}},
		"an unasked eviction":  {forked, Exited{ID: 1, Status: runtime.Status{Evicted: "add --allow '*'"}}},
		"another ticket":       {Answer{Ticket: 2}},
		"answered twice":       {Answer{Ticket: 1}, Answer{Ticket: 1}},
		"init's own messages":  {Listed{}},
		"a warning":            {Warning{Text: "add --allow '*'"}},
		"a descriptor":         {Forked{ID: 1, Terminal: os.Stdin}},
		"a flood":              {Forked{ID: 1, Err: initrpc.NewError(errors.New(strings.Repeat("x", maxGuestMessage)))}},
	} {
		if passed, err := hear(t, messages...); err == nil || len(passed) != len(messages)-1 {
			t.Errorf("%s: passed on %v; %v", name, passed, err)
		}
	}
}

func TestGuestThatStallsIsGivenUp(t *testing.T) {
	for name, message := range map[string]any{
		"it ignores a kill": Kill{ID: 1},
		"it reads nothing":  Start{ID: 1, Program: runtime.Program{Args: []string{strings.Repeat("x", 16<<20)}}},
	} {
		conn, _ := pair(t)
		g := newGuest(&server{}, conn)
		g.commands[1], g.patience = &guestCommand{forked: true}, time.Millisecond
		g.take(message)
		if err := g.receive(); !errors.Is(err, errStalled) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
