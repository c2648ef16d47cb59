package relay

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/egressbox/egressbox/policy"
)

const (
	// acceptPause lets descriptors or memory come free before accept is tried again.
	acceptPause = 20 * time.Millisecond
	// announceDelay is how long a connect event waits for the client to present
	// a name, which says more than the address does when that is shared.
	announceDelay = 250 * time.Millisecond
)

// ServeTCP relays the connections that arrive on l, each to its own local
// address. It returns when l or the Relay is closed.
func (r *Relay) ServeTCP(l *net.TCPListener) {
	r.accept(l, false, (*flow).relayTCP)
}

// Publish joins each connection that arrives on host to one that dial makes
// inside the sandbox. It returns when host or the Relay is closed.
func (r *Relay) Publish(host *net.TCPListener, dial func() (*net.TCPConn, error)) {
	r.accept(host, true, func(f *flow, visitor *end) {
		f.mu.Lock()
		f.connect.Rule = "--publish"
		f.mu.Unlock()
		f.announce()
		inside, err := dial()
		if err != nil {
			r.opts.Recorder.Notice("publish "+host.Addr().String(),
				fmt.Sprintf("a connection to the published port %s found no server inside: %v", host.Addr(), cause(err)))
			f.cut("no server inside")
			visitor.reset()
			return
		}
		newStream(f, newEnd(inside), visitor).run()
	})
}

func (r *Relay) accept(l *net.TCPListener, published bool, serve func(*flow, *end)) {
	if !r.listen(l) {
		return
	}
	defer r.serving.Done()
	// Once the Relay is closing, only connections that are already queued are taken.
	for closing := false; !closing || readable(l); {
		conn, err := l.AcceptTCP()
		switch {
		case err == nil:
			accepted := newEnd(conn)
			f := r.open(conn.LocalAddr().(*net.TCPAddr).AddrPort(), policy.TCP)
			if f == nil {
				accepted.reset()
				continue
			}
			go func() {
				defer f.finish()
				serve(f, accepted)
			}()
		case closing || errors.Is(err, net.ErrClosed) || expired(err) && published:
			return
		case expired(err):
			closing = true
			_ = l.SetDeadline(time.Now().Add(drainStall))
		default:
			r.opts.Recorder.Notice("accept", fmt.Sprintf("connections are waiting, because accept failed: %v", cause(err)))
			time.Sleep(acceptPause)
		}
	}
}

func (f *flow) relayTCP(client *end) {
	if !f.admit() {
		client.reset()
		return
	}
	if f.check == nil {
		f.announce()
	} else {
		defer time.AfterFunc(announceDelay, f.announce).Stop()
	}
	// Dial before the client has spoken, since the server may speak first.
	far, err := f.dial(f.ctx, f.verdict)
	if err != nil {
		if !errors.Is(err, context.Canceled) && f.ctx.Err() == nil {
			f.relay.unreachable(f.destination(), err)
			f.cut("could not be reached: " + err.Error())
		}
		client.reset()
		return
	}
	newStream(f, client, far).run()
}
