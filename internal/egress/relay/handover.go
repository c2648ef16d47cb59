package relay

import (
	"context"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/egressbox/egressbox/internal/egress/judge"
)

// An Interceptor terminates the flows whose requests must be read.
type Interceptor interface {
	// HasSecret reports whether TLS to host must go to Serve, HTTP rules or not.
	HasSecret(host string) bool
	// Serve returns when the flow is over. An error means that it was refused.
	Serve(ctx context.Context, flow Intercepted) error
}

// Intercepted is a flow that the relay has admitted and handed over.
type Intercepted struct {
	Client net.Conn // reads from the client's first byte
	Host   string   // the canonical name that the client presented, or else the address of Dst
	Dst    netip.AddrPort
	TLS    bool
	// Dial connects to the vetted far side, within the upload budget.
	Dial func(context.Context) (net.Conn, error)
	// Afford must be asked before bytes from Client are acted on. An error has ended the flow.
	Afford func() error
	// Sent is called, perhaps more than once, when the client has finished sending and each
	// of its requests has been written to the far side or refused. Responses may still be due.
	Sent func()
	// Unanswered is called when a request has failed without a response.
	Unanswered func()
	// Linger is called for a request whose server writes while it reads, as in HTTP/2. If the run ends
	// before done is called, the server is left to close first: it would drop what it had yet to read.
	Linger func() (done func())
}

// A handover stops the pump at a name whose requests must be read.
type handover struct {
	verdict judge.Verdict
	host    string
	tls     bool
}

func (*handover) Error() string { return "intercepted" }

func (s *stream) handOver(h *handover) {
	s.detach(time.Now())
	if s.clear() != nil {
		return
	}
	// The connection made in advance serves the first request, if it is untouched.
	var spare atomic.Pointer[end]
	if s.up.Load() == 0 && s.down.Load() == 0 && h.verdict.Name == s.judged.Verdict().Name {
		spare.Store(s.outside)
	} else {
		s.outside.reset()
		s.forget(s.outside)
	}
	dial := func(ctx context.Context) (net.Conn, error) {
		far := spare.Swap(nil)
		if far != nil && readable(far.tcp) { // the server has tired of waiting
			far.reset()
			s.forget(far)
			far = nil
		}
		if far == nil {
			var err error
			if far, err = s.dial(ctx, h.verdict); err != nil {
				return nil, err
			}
		}
		return &metered{Conn: far.conn(), far: far, flow: s.flow, disarm: context.AfterFunc(s.ctx, far.reset)}, nil
	}
	err := s.relay.opts.Intercept.Serve(s.ctx, Intercepted{
		Client: &replayed{Conn: s.inside.tcp, first: s.check.Refused()},
		Host:   h.host, Dst: s.dst, TLS: h.tls, Dial: dial, Afford: s.afford, Sent: s.markSent, Unanswered: s.noteUnanswered,
		Linger: s.linger,
	})
	if err != nil {
		s.refuse(judge.Because(err.Error()))
	}
	if unused := spare.Swap(nil); unused != nil {
		unused.tcp.Close()
	}
}

func (f *flow) linger() (done func()) {
	f.lingering.Add(1)
	return func() { f.lingering.Add(-1) }
}

// noteUnanswered is noteLoss for an intercepted flow. A client that is still there gets a 502.
func (s *stream) noteUnanswered() {
	if left := s.stranded.Swap(0); left > absorbed && (s.relay.isClosing() || s.inside.peerFinished()) {
		s.lose(left, farSideLeft)
	}
}

// replayed is a connection whose first bytes were already read.
type replayed struct {
	net.Conn
	first []byte
}

func (c *replayed) Read(p []byte) (int, error) {
	if len(c.first) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.first)
	c.first = c.first[n:]
	return n, nil
}

// CloseWrite lets net/http end a response before it drops an unread request body.
func (c *replayed) CloseWrite() error { return c.Conn.(*net.TCPConn).CloseWrite() }

// metered is a connection to the far side that counts towards its flow.
type metered struct {
	net.Conn
	far    *end
	flow   *flow
	disarm func() bool
}

func (c *metered) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 && c.flow.afford() != nil {
		return 0, net.ErrClosed
	}
	c.flow.charge(false, n)
	return n, err
}

func (c *metered) Write(p []byte) (int, error) {
	if c.flow.clear() != nil {
		return 0, net.ErrClosed
	}
	granted := c.flow.charge(true, len(p))
	n, err := c.Conn.Write(p[:granted])
	if granted < len(p) {
		c.flow.relay.overdrawn()
		return n, errBudget
	}
	return n, err
}

// CloseWrite passes on the half-close of an intercepted client.
func (c *metered) CloseWrite() error { return c.far.closeWrite() }

func (c *metered) Close() error {
	if c.flow.relay.isClosing() {
		c.far.flush(forever) // until the drain gives up, and says so
	}
	c.flow.noteStranded(c.far.sendQueue())
	c.disarm()
	c.flow.forget(c.far)
	return c.Conn.Close()
}

// noteStranded remembers what a failed connection had yet to send, which cannot be asked once it is closed.
func (f *flow) noteStranded(queue sendQueue) {
	if queue.failed {
		f.stranded.Store(queue.unsent)
	}
}

// forget takes a connection that is done with out of farEnds.
func (f *flow) forget(far *end) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.farEnds, far)
}
