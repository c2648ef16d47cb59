package relay

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/policy"
)

// UDP has no close, so quiet flows are forgotten. The command's next datagram
// simply opens a new one.
const (
	udpIdle = 5 * time.Minute // RFC 4787 asks that much of a NAT
	// udpEvictable is how long a flow must have been quiet to give way when there is no room.
	udpEvictable = 2 * time.Second
)

type udpKey struct{ dst, client netip.AddrPort }

type udpFlow struct {
	*flow
	inside, outside *net.UDPConn
	active          atomic.Int64 // when the last datagram passed, as time since udpServer.began
	done            chan struct{}
}

type udpServer struct {
	relay *Relay
	reply func(dst, client netip.AddrPort) (*net.UDPConn, error)
	began time.Time

	mu    sync.Mutex
	flows map[udpKey]*udpFlow
}

// ServeUDP relays the datagrams that arrive on c, which must report their
// original destinations. Reply gives a socket bound to dst and connected to
// client, where a flow's later datagrams arrive. ServeUDP returns when c or the
// Relay is closed.
func (r *Relay) ServeUDP(c *net.UDPConn, reply func(dst, client netip.AddrPort) (*net.UDPConn, error)) {
	raw, err := c.SyscallConn()
	if err != nil || !r.listen(c) {
		return
	}
	defer r.serving.Done()
	s := &udpServer{relay: r, reply: reply, began: time.Now(), flows: map[udpKey]*udpFlow{}}
	control := make([]byte, 4*unix.CmsgSpace(unix.SizeofSockaddrInet6))
	for closing := false; !closing || readable(c); {
		err := r.withDatagram(raw, func(fd int, buf []byte) error {
			n, controlLen, _, from, err := unix.Recvmsg(fd, buf, control, 0)
			if err == nil {
				if dst, ok := originalDestination(control[:controlLen]); ok {
					s.deliver(udpKey{dst, addrPort(from)}, buf[:n])
				}
			}
			return err
		})
		switch {
		case errors.Is(err, net.ErrClosed) || closing && err != nil:
			return
		case expired(err):
			closing = true
			_ = c.SetDeadline(time.Now().Add(drainStall))
		}
	}
}

func (s *udpServer) deliver(key udpKey, datagram []byte) {
	s.mu.Lock()
	u := s.flows[key]
	s.mu.Unlock()
	if u == nil || u.ctx.Err() != nil {
		if u != nil {
			<-u.done
		}
		if u = s.open(key); u == nil {
			return
		}
	}
	s.forward(u, true, datagram)
}

func (s *udpServer) open(key udpKey) *udpFlow {
	s.makeRoom()
	f := s.relay.open(key.dst, policy.UDP)
	if f == nil {
		return nil
	}
	u := &udpFlow{flow: f, done: make(chan struct{})}
	if !f.admit() {
		f.finish()
		return nil
	}
	f.announce()
	var err error
	if u.outside, err = dialUDP(f.verdict.Dial, f.dst.Port()); err == nil {
		if u.inside, err = s.reply(key.dst, key.client); err != nil {
			u.outside.Close()
		}
	}
	if err != nil {
		s.unreachable(f, err)
		f.cut("could not be reached: " + cause(err).Error())
		f.finish()
		return nil
	}
	// After an error nothing is forwarded, and run clears up.
	_ = f.reached(u.outside.RemoteAddr().(*net.UDPAddr).AddrPort().Addr().Unmap())
	u.active.Store(int64(time.Since(s.began)))
	f.mu.Lock()
	f.drain = func() { _ = u.inside.SetReadDeadline(time.Unix(1, 0)) }
	f.mu.Unlock()
	s.mu.Lock()
	s.flows[key] = u
	s.mu.Unlock()
	go s.run(key, u)
	return u
}

// dialUDP uses the first address that the host can route.
func dialUDP(addrs []netip.Addr, port uint16) (c *net.UDPConn, err error) {
	err = errNoAddress
	for _, addr := range addrs {
		if c, err = net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, port))); err == nil {
			break
		}
	}
	return c, err
}

func (s *udpServer) unreachable(f *flow, err error) {
	dest := "udp://" + f.destination()
	s.relay.opts.Recorder.Notice("unreachable "+dest, fmt.Sprintf("%s is allowed, but could not be reached: %v", dest, cause(err)))
}

// makeRoom ends the quietest flow if no more may open.
func (s *udpServer) makeRoom() {
	s.relay.mu.Lock()
	full := s.relay.room[policy.UDP] == 0
	s.relay.mu.Unlock()
	if !full {
		return
	}
	var quietest *udpFlow
	oldest := int64(time.Since(s.began) - udpEvictable)
	s.mu.Lock()
	for _, u := range s.flows {
		if active := u.active.Load(); active < oldest {
			quietest, oldest = u, active
		}
	}
	s.mu.Unlock()
	if quietest != nil {
		quietest.cut("idle")
		<-quietest.done
	}
}

func (s *udpServer) run(key udpKey, u *udpFlow) {
	context.AfterFunc(u.ctx, func() {
		u.inside.Close()
		u.outside.Close()
	})
	var down sync.WaitGroup
	down.Go(func() {
		for idle := time.Duration(0); idle < udpIdle; idle = time.Since(s.began) - time.Duration(u.active.Load()) {
			_ = u.outside.SetReadDeadline(time.Now().Add(udpIdle - idle))
			if !expired(s.pump(u, false, func() bool { return true })) {
				return
			}
		}
		u.cut("idle")
	})
	if expired(s.pump(u, true, func() bool { return true })) { // the Relay is closing
		_ = u.inside.SetReadDeadline(time.Now().Add(drainStall))
		_ = s.pump(u, true, func() bool { return readable(u.inside) })
	}
	u.cancel()
	u.inside.Close() // before the same addresses can be bound again
	down.Wait()
	s.mu.Lock()
	delete(s.flows, key)
	s.mu.Unlock()
	u.finish()
	close(u.done)
}

// pump forwards one direction's datagrams while more holds, until its source is
// closed or its deadline passes.
func (s *udpServer) pump(u *udpFlow, up bool, more func() bool) error {
	src := u.outside
	if up {
		src = u.inside
	}
	raw, err := src.SyscallConn()
	for err == nil && more() {
		err = s.relay.withDatagram(raw, func(fd int, buf []byte) error {
			n, err := unix.Read(fd, buf)
			switch {
			case err == nil:
				s.forward(u, up, buf[:n])
			case errors.Is(err, unix.EAGAIN):
				return err
			case !up: // an ICMP error about an earlier datagram
				s.unreachable(u.flow, err)
			}
			return nil
		})
	}
	return err
}

// forward sends one datagram, whole or not at all.
func (s *udpServer) forward(u *udpFlow, up bool, datagram []byte) {
	if u.ctx.Err() != nil {
		return
	}
	dst := u.inside
	if up {
		dst = u.outside
		if s.relay.grant(len(datagram)); s.relay.spent() {
			s.relay.overdrawn()
			return
		}
	}
	u.count(up, len(datagram))
	u.active.Store(int64(time.Since(s.began)))
	sendDatagram(dst, datagram)
}
