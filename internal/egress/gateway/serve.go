package gateway

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/egressbox/egressbox/firewall"
	"github.com/egressbox/egressbox/internal/initrpc"
	"github.com/egressbox/egressbox/netns"
	"github.com/egressbox/egressbox/policy"
)

// A server is init's side. Its methods run in the sandbox's namespace, unless called through gateway.Do.
type server struct {
	mode policy.NetMode
	proc *os.File

	gateway  *netns.Namespace
	links    *netns.Links // the gateway's
	firewall *firewall.Firewall
	inside   *firewall.LoopbackHold // nil until opTapInside
	families int                    // 1, or 2 with IPv6
	forwards bool                   // the uplink is up

	files []*os.File    // to go with the next reply
	spent []*os.File    // see DeleteUplink
	batch []policy.Span // reused by each opStage
}

// Serve builds the network around the calling process, whose namespace becomes the sandbox's, and
// then does what a Client asks until conn closes. Errors go to the Client. proc is the root of a
// writable procfs; Serve uses no other file, so the process may change its root meanwhile.
//
// What Serve built ends with the process. Taking it down earlier would only delay the exit.
func Serve(conn *initrpc.Conn, mode policy.NetMode, proc *os.File) {
	defer conn.Close() // or a Client would wait for ever for a reply that could not be sent
	s := &server{mode: mode, proc: proc}
	err := s.build()
	if s.reply(conn, err) != nil || err != nil || mode == policy.NetNone {
		return
	}
	for {
		req, err := initrpc.Expect[request](conn)
		if err != nil {
			return
		}
		s.spent = append(s.spent, req.Spent...)
		if req.Op == opStage {
			err = s.stage(req)
		} else {
			err = s.reply(conn, s.handle(req))
		}
		if err != nil {
			return
		}
	}
}

func (s *server) reply(conn *initrpc.Conn, err error) error {
	files := s.files
	s.files = nil
	defer initrpc.CloseAll(files)
	return conn.Send(reply{Err: initrpc.NewError(err), Families: s.families, Files: files})
}

// keep adds a file that was just opened to the next reply.
func (s *server) keep(file *os.File, err error) error {
	if err == nil {
		s.files = append(s.files, file)
	}
	return err
}

func (s *server) handle(req request) error {
	switch req.Op {
	case opAdmit:
		entries, err := unpackEntries(req.Entries)
		if err != nil {
			return err
		}
		return s.firewall.Admit(entries)
	case opReplace:
		return s.replace(req)
	case opListen:
		return s.keep(socket{proto: req.Proto, local: req.Local}.open())
	case opTapInside:
		return s.tapInside()
	case opHoldInside:
		return s.inside.Set(req.Ports)
	case opSkipHold:
		err := s.firewall.SkipHold(req.Ports)
		if s.inside != nil {
			err = errors.Join(err, s.inside.Skip(req.Ports))
		}
		return err
	case opFlow:
		flow := socket{proto: policy.UDP, local: req.Local, remote: req.Remote, transparent: !req.Inside}
		if req.Inside {
			return s.keep(flow.open())
		}
		return s.gateway.Do(func() error { return s.keep(flow.open()) })
	case opSocket:
		return s.keep(newSocket(policy.TCP, req.Local.Addr()))
	case opUplink:
		s.forwards = true
		return s.gateway.Do(func() error { return s.raiseUplink(req.Addrs) })
	case opDeleteUplink:
		link, err := s.links.Find(UplinkName)
		if err != nil {
			return err
		}
		return link.Delete()
	case opLogAdmitted:
		return s.gateway.Do(func() error { return s.keep(firewall.OpenLog(firewall.Admitted)) })
	case opLogUnanswered:
		if err := firewall.LogUnanswered(); err != nil {
			return err
		}
		return s.keep(firewall.OpenLog(firewall.Refused))
	}
	return fmt.Errorf("unknown gateway operation %d", req.Op)
}

func (s *server) tapInside() (err error) {
	if s.inside == nil {
		if s.inside, err = firewall.NewLoopbackHold(); err != nil {
			return err
		}
	}
	return s.openTap()
}

func (s *server) stage(req request) (err error) {
	if s.batch, err = unpackSpans(slices.Grow(s.batch[:0], maxBatch), req.Spans); err == nil {
		s.firewall.Stage(s.batch)
	}
	return err
}

func (s *server) replace(req request) error {
	spans, spansErr := unpackSpans(s.batch[:0], req.Spans)
	s.batch = nil
	entries, entriesErr := unpackEntries(req.Entries)
	if err := errors.Join(spansErr, entriesErr); err != nil {
		return err
	}
	if err := s.firewall.Replace(spans, entries); err != nil {
		return err
	}
	if s.forwards {
		abortOutside(spans, entries)
	}
	return nil
}
