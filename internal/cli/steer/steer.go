// Package steer does in a session what its owner asks over the control socket: commands, files, live rules and answers.
package steer

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/egressbox/egressbox/internal/cli/control"
	"github.com/egressbox/egressbox/sandbox"
)

// maxRequests bounds the descriptors and goroutines of the commands, calls and file operations in progress.
const maxRequests = 1024

// A Steerer serves one session. Its methods may be called from any goroutine.
type Steerer struct {
	session *sandbox.Session
	idle    idleClock
	// dropped is set when output was discarded, until a command has been told.
	dropped  atomic.Bool
	monitors atomic.Int32

	mu        sync.Mutex
	residents map[string]*resident
}

// New returns the Steerer of a session.
func New(session *sandbox.Session) *Steerer {
	return &Steerer{session: session, residents: map[string]*resident{}}
}

// Handle is a control.Handler for every request but status, reload and stop.
func (s *Steerer) Handle(conn *control.Conn, request control.Request, files []*os.File) (control.Reply, error) {
	if request.Op == control.OpMonitor || request.Op == control.OpQuestions {
		return control.Reply{}, s.monitor(conn, request.Op == control.OpMonitor)
	}
	busy := s.idle.begin()
	defer s.idle.end()
	// These work however many others are in progress.
	switch request.Op {
	case control.OpAllow, control.OpDeny:
		return s.changeRules(request)
	case control.OpAnswer:
		return control.Reply{}, s.session.Answer(request.Question, sandbox.Answer(request.Answer))
	case control.OpDiscard:
		return control.Reply{}, s.discard(files)
	case control.OpInterrupt:
		s.findResident(request.Resident).interrupt()
		return control.Reply{}, nil
	case control.OpReset:
		s.findResident(request.Resident).reset()
		return control.Reply{}, nil
	}
	if busy > maxRequests {
		return control.Reply{}, fmt.Errorf("the session has %d requests in progress already; wait for one to end", maxRequests)
	}
	switch request.Op {
	case control.OpExec:
		return s.exec(conn, request, files)
	case control.OpCall:
		return s.call(conn, request, files)
	case control.OpRead:
		return opened(s.session.Open(string(request.Path)))
	case control.OpWrite:
		return opened(s.session.Create(string(request.Path)))
	case control.OpList:
		return s.list(conn, string(request.Path))
	case control.OpSnapshot:
		kept, err := s.session.Snapshot(request.Tag, sandbox.SnapshotOptions{Replace: request.Replace})
		return control.Reply{Size: kept.Size, Text: kept.Warning}, err
	}
	return control.Reply{}, fmt.Errorf("the run does not know the request %q; it may be of an older version", request.Op)
}

func (s *Steerer) changeRules(request control.Request) (control.Reply, error) {
	if len(request.Rules) == 0 {
		return control.Reply{}, errors.New("no rule was given")
	}
	if request.Op == control.OpDeny {
		return control.Reply{}, s.session.Deny(request.Rules...)
	}
	withdrawn, err := s.session.Allow(request.Rules...)
	if len(withdrawn) == 0 {
		return control.Reply{}, err
	}
	return control.Reply{Text: fmt.Sprintf("withdrew the deny of %s; if that was not allowed before, allow it once more", strings.Join(withdrawn, ", "))}, err
}

// notifier returns a Notify that passes lines to a client.
func notifier(conn *control.Conn) func(string) {
	return func(line string) {
		_ = conn.Send(control.Reply{Event: control.EventNotice, Text: line}) // a client that is gone is noticed by reading
	}
}
