package relay

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/egressbox/egressbox/internal/egress/judge"
)

const (
	// dialTimeout bounds one attempt. A client that is held and waits longer starts another.
	dialTimeout = 30 * time.Second
	// dialStagger is the head start of each address over the next (RFC 8305).
	dialStagger = 250 * time.Millisecond

	// The client's keep-alives end at the relay, so ours must hold NAT entries
	// open. A peer is given up only after it has been silent for ten minutes.
	keepAliveEvery = 30 * time.Second
	keepAliveCount = 20
)

var (
	errNoAddress = errors.New("it has no usable address")
	errNoAnswer  = errors.New("it does not answer")
)

// dial connects to the flow's far side.
func (f *flow) dial(ctx context.Context, v judge.Verdict) (*end, error) {
	if err := f.logReady(); err != nil {
		return nil, err
	}
	far, err := f.relay.dial(ctx, f.judged.Route(v), f.dst.Port())
	if err != nil {
		return nil, err
	}
	if err := f.reached(far.addr); err != nil {
		far.reset()
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.farEnds[far] = struct{}{}
	return far, nil
}

// dial connects to what the route names, and to nothing else.
func (r *Relay) dial(ctx context.Context, route judge.Route, port uint16) (*end, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	proxy := r.opts.Proxy
	one := func(hop judge.Hop) (e *end, err error) {
		if hop.Proxied {
			e, err = proxy.connect(ctx, hop.Addr.String(), port)
		} else {
			e, err = dialTCP(ctx, netip.AddrPortFrom(hop.Addr, port).String())
		}
		if err == nil {
			e.addr = hop.Addr
		}
		return e, err
	}
	if route.ByName != "" {
		// The proxy may not know a name from our hosts file or search list. But
		// one that it has refused is not tried again as an address.
		e, err := proxy.connect(ctx, string(route.ByName), port)
		if len(route.Hops) == 0 || !errors.Is(err, errProxyFailed) {
			return e, err
		}
	}
	switch len(route.Hops) {
	case 0:
		return nil, errNoAddress
	case 1:
		return one(route.Hops[0])
	}
	return race(ctx, route.Hops, one)
}

// race starts the next address when the last has failed or had its head start.
// It returns the first connection, or else the first error. The caller ends the
// other attempts by cancelling ctx.
func race(ctx context.Context, hops []judge.Hop, dial func(judge.Hop) (*end, error)) (*end, error) {
	type result struct {
		end *end
		err error
	}
	results := make(chan result)
	returned := make(chan struct{})
	defer close(returned)
	stagger := time.NewTimer(dialStagger)
	defer stagger.Stop()
	var first error
	for running := 0; running > 0 || len(hops) > 0; {
		var next <-chan time.Time
		if len(hops) > 0 {
			go func(hop judge.Hop) {
				e, err := dial(hop)
				select {
				case results <- result{e, err}:
				case <-returned:
					if err == nil {
						e.reset()
					}
				}
			}(hops[0])
			hops, running, next = hops[1:], running+1, stagger.C
			stagger.Reset(dialStagger)
		}
		select {
		case got := <-results:
			if got.err == nil {
				return got.end, nil
			}
			first, running = cmp.Or(first, got.err), running-1
		case <-next:
		case <-ctx.Done():
			return nil, cmp.Or(first, ctx.Err())
		}
	}
	return nil, first
}

func dialTCP(ctx context.Context, addr string) (*end, error) {
	dialer := net.Dialer{KeepAliveConfig: net.KeepAliveConfig{
		Enable: true, Idle: keepAliveEvery, Interval: keepAliveEvery, Count: keepAliveCount,
	}}
	c, err := dialer.DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, cause(err)
	}
	return newEnd(c.(*net.TCPConn)), nil
}

// cause strips the operation and addresses that package net puts around an error.
func cause(err error) error {
	if op, ok := err.(*net.OpError); ok { //nolint:errorlint // only the outermost layer is noise
		err = op.Err
	}
	if call, ok := err.(*os.SyscallError); ok { //nolint:errorlint // likewise
		err = call.Err
	}
	return err
}
