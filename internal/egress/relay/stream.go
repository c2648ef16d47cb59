package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync/atomic"
	"time"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/egress/judge"
	"github.com/egressbox/egressbox/internal/egress/namecheck"
)

const (
	// resetGrace is how long a peer may stall before a reset overtakes the
	// bytes that came ahead of it, such as a server's last words.
	resetGrace = 3 * time.Second
	// refusalGrace bounds each wait on the way to a 403: for the responses
	// still due, and for the client to read ours.
	refusalGrace = 250 * time.Millisecond
	// forever is a stall that never comes.
	forever = time.Duration(math.MaxInt64)
	// absorbed is how much a socket outside takes from a writer whatever becomes of it. To lose
	// less, such as a goodbye to a server that has gone, is no difference from running outside.
	absorbed = 64 << 10

	farSideLeft = "the far side ended the connection before it had taken them"
)

// A stream joins the two ends of a TCP flow. Each end learns how the other
// ended: a half-close as a half-close, a reset as a reset.
type stream struct {
	*flow
	inside, outside *end

	disarm   func() bool  // keeps the end of the flow from resetting both ends
	open     atomic.Int32 // directions still moving
	broken   atomic.Bool  // a write failed, so an end of file is not to be trusted
	detached atomic.Bool  // the outside's fate is no longer passed on
	downDone chan struct{}
	downErr  error // to be read after downDone
}

func newStream(f *flow, inside, outside *end) *stream {
	s := &stream{flow: f, inside: inside, outside: outside, downDone: make(chan struct{})}
	s.open.Store(2)
	f.mu.Lock()
	f.client, f.farEnds[outside] = inside, struct{}{}
	f.mu.Unlock()
	s.disarm = context.AfterFunc(f.ctx, s.abandon)
	return s
}

// run returns when the flow is over and both ends are closed.
func (s *stream) run() {
	go func() {
		defer close(s.downDone)
		down := pump{flow: s.flow, src: s.outside, dst: s.inside}
		if s.downErr = down.run(); !s.detached.Load() {
			s.passOn(&down, s.downErr)
		}
	}()
	up := pump{flow: s.flow, src: s.inside, dst: s.outside, up: true}
	err := up.run()
	var refused *judge.Refusal
	var wanted *handover
	switch {
	case errors.As(err, &refused):
		s.refuse(refused)
		s.explain(refused)
	case errors.As(err, &wanted):
		s.handOver(wanted)
	case errors.Is(err, errBudget):
		s.outside.flush(refusalGrace)
		s.relay.overdrawn()
	default:
		s.passOn(&up, err)
		<-s.downDone
	}
	s.disarm()
	s.abandon()
	<-s.downDone
}

// abandon resets whichever ends are still open.
func (s *stream) abandon() {
	s.inside.reset()
	s.outside.reset()
}

// passOn tells a pump's destination how its source ended.
func (s *stream) passOn(p *pump, err error) {
	switch {
	case errors.Is(err, errWrite):
		// The other pump still has to deliver what that peer said before it failed.
		s.broken.Store(true)
		s.noteLoss(false)
		s.outlast(p.src)
	case err != nil || !s.broken.Load() && p.src.lostReset():
		if why, refused := errors.AsType[*judge.Refusal](err); refused {
			s.refuse(why)
		}
		s.resetAfterFlush(p.dst)
		return
	case !s.broken.Load():
		_ = p.dst.closeWrite() // the other pump finds out if it has failed
		if p.up {
			p.dst.flush(forever)
			s.noteLoss(false)
			s.markSent()
		}
	}
	switch last := s.open.Add(-1) == 0; {
	case last && s.broken.Load():
		p.src.flush(resetGrace)
		s.resetAfterFlush(p.dst)
	case last:
		s.inside.tcp.Close()
		s.outside.tcp.Close()
	case err == nil && p.src.awaitError():
		s.resetAfterFlush(p.dst)
	}
}

func (s *stream) resetAfterFlush(survivor *end) {
	s.noteLoss(false)
	survivor.flush(resetGrace)
	s.noteLoss(true)
	s.abandon()
}

// outlast lets the other pump write to survivor for as long as that takes bytes. One that has
// stopped may itself be stuck in a write, from which only the reset will free it.
func (s *stream) outlast(survivor *end) {
	survivor.whileSending(resetGrace, func(q sendQueue) bool {
		return s.open.Load() == 2 && !s.detached.Load() && q != sendQueue{} && !q.failed
	})
	if !s.detached.Load() {
		_ = survivor.tcp.SetWriteDeadline(time.Now())
	}
}

// noteLoss reports what the command wrote and the far side will not get, because it has failed or
// is about to be reset. The relay's buffers may have taken the last of it, so that no write fails
// which would have failed outside.
func (s *stream) noteLoss(resetting bool) {
	queue := s.outside.sendQueue()
	left := queue.unsent + s.inside.unread()
	if left <= absorbed || s.ctx.Err() != nil || s.inside.halfClosed.Load() { // the last: the far side had said that it was done
		return
	}
	// While the command runs, it is its own business to abort an upload, or to see a visitor leave.
	switch ended := s.relay.isClosing(); {
	case queue.failed && (ended || !s.published):
		s.lose(left, farSideLeft)
	case resetting && ended:
		s.lose(left, fmt.Sprintf("the command's end of the connection was reset, and the far side took nothing for %v", resetGrace))
	}
}

// detach stops the downward pump at the deadline, leaving the client's end open.
func (s *stream) detach(deadline time.Time) {
	s.detached.Store(true)
	// Wakes the pump whether it is reading, writing or waiting for an error.
	_ = s.outside.tcp.SetReadDeadline(deadline)
	_ = s.inside.tcp.SetWriteDeadline(deadline.Add(refusalGrace))
	<-s.downDone
	_ = s.outside.tcp.SetReadDeadline(time.Time{})
	_ = s.inside.tcp.SetWriteDeadline(time.Time{})
}

// explain answers a refused HTTP request with a 403, unless that would be taken
// for the response to an earlier request.
func (s *stream) explain(why *judge.Refusal) {
	if s.check.Protocol() != namecheck.HTTP {
		return
	}
	deadline := time.Now()
	if !s.check.Answered() {
		// Allowed requests went ahead of this one. Give them time to finish.
		deadline = deadline.Add(refusalGrace)
	}
	s.detach(deadline)
	s.outside.tcp.Close()
	if !s.check.Answered() || errors.Is(s.downErr, errWrite) {
		return
	}
	body := "egressbox: blocked: " + why.Reason
	if why.Fix != "" {
		body += "; to allow it, add " + why.Fix
	}
	body = audit.Escape(body) + "\n"
	client := s.inside.tcp
	_ = client.SetDeadline(time.Now().Add(refusalGrace))
	_, err := fmt.Fprintf(client, "HTTP/1.1 403 Forbidden\r\nContent-Type: text/plain; charset=utf-8\r\n"+
		"Content-Length: %d\r\nConnection: close\r\n\r\n%s", len(body), body)
	if err == nil && client.CloseWrite() == nil {
		// Closing with the request's body unread would reset the client before it reads.
		_, _ = io.Copy(io.Discard, client)
		client.Close()
	}
}
