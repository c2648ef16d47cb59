package relay

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/egress/relay/packet"
)

const (
	// udpIdle is how long a quiet flow is kept, since UDP has no close. RFC 4787 asks that much of
	// a NAT. The command's next datagram simply opens a new one.
	udpIdle = 5 * time.Minute
	// dropsEvery spaces the reports of a flow that lasts.
	dropsEvery = 10 * time.Second

	tooFast = "they came faster than egressbox could pass them on; a larger net.core.rmem_max takes longer bursts"
)

// A udpFlow is the conversation on one route.
type udpFlow struct {
	*flow
	server          *udpServer
	route           route
	inside, outside *datagramSocket
	turn            chan struct{} // closed once inside may be read
	done            chan struct{}

	// These times count from udpServer.began.
	active   atomic.Int64 // when the last datagram passed
	reported atomic.Int64 // when drops were last looked for

	unsent      atomic.Int64 // datagrams that a socket refused, since the last report
	unsentCause atomic.Uintptr
}

// open judges the flow and opens its sockets.
func (u *udpFlow) open() error {
	if !u.resolve() || !u.admit() {
		return unix.ECONNREFUSED // as the firewall refuses
	}
	if err := u.clear(); err != nil {
		return err
	}
	outside, err := dialUDP(u.judged.Verdict().Dial, u.dst.Port())
	var inside *net.UDPConn
	if err == nil {
		if inside, err = u.server.reply(u.route.dst, u.route.client); err != nil {
			outside.Close()
		}
	}
	if err != nil {
		u.cut("could not be reached: " + cause(err).Error())
		return cause(err)
	}
	u.inside, u.outside = newDatagramSocket(inside), newDatagramSocket(outside)
	// After an error nothing is forwarded, and run clears up.
	_ = u.reached(outside.RemoteAddr().(*net.UDPAddr).AddrPort().Addr().Unmap())
	u.active.Store(u.now())
	u.reported.Store(u.now())
	u.mu.Lock()
	defer u.mu.Unlock()
	u.drain = func() { _ = inside.SetReadDeadline(time.Unix(1, 0)) }
	return nil
}

func (u *udpFlow) now() int64 { return int64(time.Since(u.server.began)) }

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

// passOnError gives the client an error of the way out, as the ICMP message that stands for it.
// Where there is none, it tells people.
func (u *udpFlow) passOnError(err error) {
	errno, _ := errors.AsType[unix.Errno](err)
	if icmp := packet.Unreachable(packet.Datagram(u.route.client, u.route.dst), errno); icmp != nil {
		u.server.send(icmp)
		if errno == unix.ECONNREFUSED {
			return // the only one that a UDP socket reports unasked
		}
	}
	if !errors.Is(err, context.Canceled) {
		dest := "udp://" + u.destination()
		u.relay.opts.Recorder.Notice("unreachable "+dest, dest+" is allowed, but could not be reached: "+err.Error())
	}
}

// run returns when the flow is over and its sockets are closed.
func (u *udpFlow) run() {
	closed := make(chan struct{})
	context.AfterFunc(u.ctx, func() {
		defer close(closed)
		drops := u.newDrops()
		u.inside.Close()
		u.outside.Close()
		u.report(drops)
	})
	var down sync.WaitGroup
	down.Go(func() {
		for idle := time.Duration(0); idle < udpIdle; idle = time.Duration(u.now() - u.active.Load()) {
			_ = u.outside.SetReadDeadline(time.Now().Add(udpIdle - idle))
			if !expired(u.pump(false, func() bool { return true })) {
				return
			}
		}
		u.cut("idle")
	})
	select {
	case <-u.turn:
	case <-u.ctx.Done():
	}
	if expired(u.pump(true, func() bool { return true })) { // the Relay is closing
		_ = u.inside.SetReadDeadline(time.Now().Add(DrainStall))
		_ = u.pump(true, func() bool { return readable(u.inside) })
	}
	u.cancel()
	<-closed // before the same addresses can be bound again
	down.Wait()
}

// pump forwards one direction's datagrams while more holds, until its source is
// closed or its deadline passes.
func (u *udpFlow) pump(up bool, more func() bool) error {
	src := u.outside
	if up {
		src = u.inside
	}
	forward := func(datagram []byte) { u.forward(up, datagram) }
	for more() {
		err := u.relay.withDatagram(src, unix.Read, forward)
		// An errno is an ICMP error about an earlier datagram.
		if _, ofICMP := errors.AsType[unix.Errno](err); err != nil && !ofICMP {
			return err
		} else if ofICMP && !up && !errors.Is(err, unix.EMSGSIZE) {
			u.passOnError(err)
		}
	}
	return nil
}

// forward sends one datagram, whole or not at all.
func (u *udpFlow) forward(up bool, datagram []byte) {
	if u.clear() != nil {
		return
	}
	dst := u.inside
	if up {
		dst = u.outside
		if u.relay.grant(len(datagram)); u.relay.spent() {
			u.relay.overdrawn()
			return
		}
	}
	u.count(up, len(datagram))
	errno := dst.send(datagram)
	if errno != 0 { // it may be about an earlier datagram
		if up && errno == unix.ECONNREFUSED {
			u.passOnError(errno)
		}
		errno = dst.send(datagram)
	}
	if errno != 0 && errno != unix.ECONNREFUSED {
		u.unsentCause.Store(uintptr(errno))
		u.unsent.Add(1)
	}

	now, reported := u.now(), u.reported.Load()
	u.active.Store(now)
	if time.Duration(now-reported) > dropsEvery && u.reported.CompareAndSwap(reported, now) {
		u.report(u.newDrops())
	}
}

func (u *udpFlow) newDrops() int64 { return u.inside.newDrops() + u.outside.newDrops() }

// report records the datagrams that found a socket full, and those that could not be sent.
func (u *udpFlow) report(drops int64) {
	record := func(count int64, reason string) {
		if count > 0 {
			event := u.lostEvent(reason)
			event.Count = count
			u.relay.opts.Recorder.Record(event)
		}
	}
	record(drops, tooFast)
	record(u.unsent.Swap(0), "they could not be sent: "+unix.Errno(u.unsentCause.Load()).Error())
}
