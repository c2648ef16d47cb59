package gateway_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/egressbox/egressbox/firewall"
	"github.com/egressbox/egressbox/internal/egress/gateway"
	"github.com/egressbox/egressbox/internal/egress/relay/packet"
	"github.com/egressbox/egressbox/internal/initrpc"
	"github.com/egressbox/egressbox/internal/testing/gatewaytest"
	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/netns"
	"github.com/egressbox/egressbox/policy"
)

func TestMain(m *testing.M) { gatewaytest.Main(m) }

// A rig is a relay-mode gateway with the test in the relay's place.
type rig struct {
	*gatewaytest.Sandbox
	t       testing.TB
	client  *gateway.Client
	sockets gateway.Sockets
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRig(t testing.TB) *rig {
	t.Helper()
	r := &rig{Sandbox: gatewaytest.Start(t, policy.NetRelay), t: t}
	var err error
	r.client, r.sockets, err = gateway.Connect(r.Conn, policy.NetRelay)
	must(t, err)
	held, err := firewall.ReadHeld(r.sockets.Tap.Held, func(b []byte) {
		if syn, ok := packet.ParseSYN(b); ok {
			r.sockets.Tap.Send(syn.Packet())
		}
	})
	must(t, err)
	t.Cleanup(func() {
		_, _ = held.Close(), r.sockets.Refusals.Close()
		r.sockets.Tap.Close()
		for _, l := range append(r.sockets.Relay, r.sockets.DNS) {
			l.Close()
		}
	})
	return r
}

func (r *rig) relay(to netip.AddrPort) gateway.Listeners {
	if to.Addr().Is4() {
		return r.sockets.Relay[0]
	}
	return r.sockets.Relay[1]
}

// admits sends a real packet. It checks that an admitted flow is the very next thing at the relay's
// socket, so a refused one that had got there earlier would show.
func (r *rig) admits(proto policy.Proto, to netip.AddrPort) bool {
	r.t.Helper()
	conn, err := r.Dial(proto.String(), to.String())
	if errors.Is(err, syscall.ECONNREFUSED) {
		return false
	}
	must(r.t, err)
	defer conn.Close()
	if proto == policy.TCP {
		accepted, err := r.relay(to).TCP.Accept()
		must(r.t, err)
		defer accepted.Close()
		if got := accepted.LocalAddr().String(); got != to.String() {
			r.t.Fatalf("the relay got a flow to %s, want %s", got, to)
		}
		return true
	}

	_, err = conn.Write([]byte(to.String()))
	must(r.t, err)
	relay := r.relay(to).UDP
	must(r.t, relay.SetReadDeadline(time.Now().Add(lab.Patience)))
	refused := make(chan bool)
	go func() {
		_, err := conn.Read(make([]byte, 1))
		_ = relay.SetReadDeadline(time.Now())
		refused <- errors.Is(err, syscall.ECONNREFUSED)
	}()
	buf := make([]byte, 100)
	n, err := relay.Read(buf)
	_ = conn.Close()
	if wasRefused := <-refused; wasRefused == (err == nil) || err == nil && string(buf[:n]) != to.String() {
		r.t.Fatalf("udp %s: refused %v, and the relay read %q, %v", to, wasRefused, buf[:n], err)
	}
	return err == nil
}

// expect checks destinations written as "tcp 1.2.3.4:80".
func (r *rig) expect(want bool, destinations ...string) {
	r.t.Helper()
	for _, d := range destinations {
		proto := map[string]policy.Proto{"tcp": policy.TCP, "udp": policy.UDP}[d[:3]]
		if got := r.admits(proto, netip.MustParseAddrPort(d[4:])); got != want {
			r.t.Errorf("%s: admitted %v, want %v", d, got, want)
		}
	}
}

func ports(first, last uint16) []policy.PortRange {
	return []policy.PortRange{{First: first, Last: last}}
}

func entry(addr string, p policy.Ports) firewall.Entry {
	return firewall.Entry{Addr: netip.MustParseAddr(addr), Ports: p}
}

func span(first, last string, p policy.Ports) policy.Span {
	return policy.Span{First: netip.MustParseAddr(first), Last: netip.MustParseAddr(last), Ports: p}
}

func everything() []policy.Span {
	all := policy.Ports{TCP: ports(1, 65535), UDP: ports(1, 65535)}
	return []policy.Span{span("0.0.0.0", "255.255.255.255", all), span("::", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff", all)}
}

func TestFlowOutsideTheSetsNeverReachesTheRelay(t *testing.T) {
	r := newRig(t)
	open := []string{"tcp 203.0.113.10:443", "udp 203.0.113.10:123", "tcp [2001:db8::10]:443", "udp [2001:db8::10]:123"}
	r.expect(false, open...)

	p := policy.Ports{TCP: ports(443, 443), UDP: ports(123, 123)}
	must(t, r.client.Admit([]firewall.Entry{entry("203.0.113.10", p), entry("2001:db8::10", p)}))
	r.expect(false,
		"tcp 203.0.113.10:442", "tcp 203.0.113.10:444", "tcp 203.0.113.10:123", "udp 203.0.113.10:443", "tcp 203.0.113.11:443",
		"tcp [2001:db8::10]:444", "udp [2001:db8::10]:443", "udp [2001:db8::11]:123", "udp 203.0.113.53:53", "tcp 203.0.113.53:53")
	r.expect(true, open...) // and each is the first thing in its socket's queue
}

func TestSkippingTheHoldAdmitsNothing(t *testing.T) {
	r := newRig(t)
	const dst = "203.0.113.10:443"
	must(t, r.client.SkipHold([]netip.AddrPort{netip.MustParseAddrPort(dst)}))
	r.expect(false, "tcp "+dst)
	must(t, r.client.Admit([]firewall.Entry{entry("203.0.113.10", policy.Ports{TCP: ports(443, 443)})}))
	r.sockets.Tap.Close() // nothing can release a SYN now
	r.expect(true, "tcp "+dst)
}

func TestGatewayItselfCannotBeDialled(t *testing.T) {
	r := newRig(t)
	must(t, r.client.Replace(everything(), nil))
	r.expect(false, "tcp 192.0.0.5:1", "udp 192.0.0.5:1", "tcp 192.0.0.5:80",
		"tcp [fd65:6772:6573::1]:1", "udp [fd65:6772:6573::1]:1", "udp [fd65:6772:6573::1]:53")
	r.expect(true, "tcp 203.0.113.10:1", "udp 203.0.113.10:65535", "tcp 255.255.255.254:65535", "udp 203.0.113.53:53", "tcp [2001:db8::10]:1")

	conn, err := r.Dial("tcp", "192.0.0.5:53")
	must(t, err)
	accepted, err := r.sockets.DNS.TCP.Accept()
	must(t, err)
	defer accepted.Close()
	if accepted.RemoteAddr().String() != conn.LocalAddr().String() {
		t.Errorf("the DNS socket got %s, want %s", accepted.RemoteAddr(), conn.LocalAddr())
	}
}

func TestEntryTakesThePlaceOfASpanUntilRemoved(t *testing.T) {
	r := newRig(t)
	web, db := policy.Ports{TCP: ports(80, 80)}, policy.Ports{TCP: ports(5432, 5433)}
	must(t, r.client.Replace([]policy.Span{
		span("10.0.0.0", "10.0.0.255", web), span("10.0.1.0", "10.0.1.255", db), span("10.0.2.0", "10.0.2.0", web),
	}, nil))
	spans := func() {
		t.Helper()
		r.expect(true, "tcp 10.0.0.0:80", "tcp 10.0.0.255:80", "tcp 10.0.1.0:5433", "tcp 10.0.2.0:80")
		r.expect(false, "tcp 9.255.255.255:80", "tcp 10.0.1.0:80", "tcp 10.0.0.255:5432", "tcp 10.0.2.0:5432", "tcp 10.0.2.1:80")
	}
	spans()
	must(t, r.client.Admit([]firewall.Entry{entry("10.0.0.255", web), entry("10.0.2.0", web)}))
	must(t, r.client.Admit([]firewall.Entry{entry("10.0.0.255", db), entry("10.0.2.0", db)}))
	r.expect(true, "tcp 10.0.0.255:5432", "tcp 10.0.2.0:5432")
	r.expect(false, "tcp 10.0.0.255:80", "tcp 10.0.2.0:80")
	must(t, r.client.Admit([]firewall.Entry{entry("10.0.0.255", policy.Ports{}), entry("10.0.2.0", policy.Ports{}), entry("10.9.9.9", policy.Ports{})}))
	spans()

	closed := []firewall.Entry{entry("10.0.0.7", policy.Ports{})}
	must(t, r.client.Replace([]policy.Span{span("10.0.0.0", "10.0.0.255", web)}, closed))
	r.expect(false, "tcp 10.0.0.7:80")
	must(t, r.client.Admit(closed))
	r.expect(true, "tcp 10.0.0.7:80")
}

// manySpans has single addresses and ranges in turn, from 11.0.0.0 on, with port 1000 + i%500.
func manySpans(n, width int) []policy.Span {
	spans := make([]policy.Span, n)
	for i := range spans {
		at := func(last int) netip.Addr {
			return netip.AddrFrom4([4]byte{byte(11 + i>>16), byte(i >> 8), byte(i), byte(last)})
		}
		port := uint16(1000 + i%500)
		spans[i] = policy.Span{First: at(1), Last: at(1 + width), Ports: policy.Ports{TCP: ports(port, port)}}
	}
	return spans
}

func TestReplaceIsAtomic(t *testing.T) {
	r := newRig(t)
	// Far more than one transaction holds. The last span is in both tables, and its neighbour in neither.
	tables := [2][]policy.Span{manySpans(40_000, 0), manySpans(40_000, 9)}
	last := tables[0][len(tables[0])-1]
	kept := netip.AddrPortFrom(last.First, last.Ports.TCP[0].First)
	must(t, r.client.Replace(tables[0], nil))

	var done atomic.Bool
	var swaps sync.WaitGroup
	swaps.Go(func() {
		defer done.Store(true)
		for i := range 3 {
			if err := r.client.Replace(tables[(i+1)%2], nil); err != nil {
				t.Error(err)
			}
		}
	})
	for i := 0; i < 20_000 && !done.Load(); i++ {
		if !r.admits(policy.TCP, kept) || r.admits(policy.TCP, netip.AddrPortFrom(kept.Addr().Prev(), kept.Port())) {
			t.Error("a packet saw a table that is neither the old nor the new")
			break
		}
	}
	swaps.Wait()
	r.expect(true, "tcp 11.0.0.10:1000")
	must(t, r.client.Replace(nil, nil))
	r.expect(false, "tcp 11.0.0.10:1000", "tcp "+kept.String())
}

func TestFailedReplaceKeepsTheOldTable(t *testing.T) {
	r := newRig(t)
	web := policy.Ports{TCP: ports(80, 80)}
	must(t, r.client.Replace([]policy.Span{span("10.0.0.0", "10.0.0.255", web)}, nil))
	overlapping := []policy.Span{span("10.1.0.0", "10.1.0.255", web), span("10.1.0.0", "10.1.0.99", policy.Ports{TCP: ports(81, 81)})}
	if r.client.Replace(overlapping, nil) == nil {
		t.Fatal("the kernel took two profiles for one address")
	}
	r.expect(true, "tcp 10.0.0.1:80")
	r.expect(false, "tcp 10.1.0.1:80")
	must(t, r.client.Admit([]firewall.Entry{entry("10.2.0.1", web)}))
	must(t, r.client.Replace(overlapping[:1], []firewall.Entry{entry("10.2.0.1", web)}))
	r.expect(true, "tcp 10.1.0.1:80", "tcp 10.2.0.1:80")
}

func TestUDPFlowSocket(t *testing.T) {
	r := newRig(t)
	must(t, r.client.Replace(everything(), nil))
	for _, to := range []string{"203.0.113.10:7001", "203.0.113.10:7001", "[2001:db8::10]:7001"} {
		dst := netip.MustParseAddrPort(to)
		conn, err := r.Dial("udp", to)
		must(t, err)
		buf := make([]byte, 1<<16)
		pass := func(from, to net.Conn, size int) {
			t.Helper()
			_, err := from.Write(buf[:size])
			must(t, errors.Join(err, to.SetDeadline(time.Now().Add(lab.Patience))))
			if n, err := to.Read(buf); n != size {
				t.Fatalf("read %d of %d bytes: %v", n, size, err)
			}
		}
		pass(conn, r.relay(dst).UDP, 1)
		flow, err := r.client.Flow(dst, netip.MustParseAddrPort(conn.LocalAddr().String()))
		must(t, err)
		t.Cleanup(func() { _ = flow.Close() })
		pass(flow, conn, 65507)
		pass(conn, flow, 65507) // over IPv6 that takes two fragments
	}
}

func TestEveryRefusalIsLoggedOrCounted(t *testing.T) {
	r := newRig(t)
	r.expect(false, "tcp 203.0.113.20:80", "udp [2001:db8::20]:53")
	// Nobody is reading yet, so the log overflows. Each is still refused: ICMP is not rate limited.
	const flood = 6000
	for i := range flood / 2 {
		r.expect(false, fmt.Sprint("udp 203.0.113.20:", 1+i), fmt.Sprint("udp [2001:db8::20]:", 1+i))
	}
	var seen []firewall.Packet
	var lost int64
	log, err := firewall.ReadLog(r.sockets.Refusals, func(p firewall.Packet) { seen = append(seen, p) }, func(n int64) { lost += n })
	must(t, err)
	must(t, log.Close())

	want := []firewall.Packet{
		{To: netip.MustParseAddrPort("203.0.113.20:80"), Protocol: syscall.IPPROTO_TCP},
		{To: netip.MustParseAddrPort("[2001:db8::20]:53"), Protocol: syscall.IPPROTO_UDP},
	}
	if len(seen)+int(lost) != flood+2 || lost == 0 || !slices.Equal(seen[:2], want) {
		t.Errorf("%d seen and %d lost of %d; the first are %v", len(seen), lost, flood+2, seen[:min(2, len(seen))])
	}
}

func TestKernelChatterIsNotReported(t *testing.T) {
	r := newRig(t)
	var seen []firewall.Packet
	log, err := firewall.ReadLog(r.sockets.Refusals, func(p firewall.Packet) { seen = append(seen, p) }, func(int64) { t.Error("lost packets") })
	must(t, err)
	must(t, r.client.Replace(everything(), nil))

	// A datagram to a closed port makes the sandbox send an ICMP error.
	flow, err := r.client.Flow(netip.MustParseAddrPort("203.0.113.10:7001"), netip.MustParseAddrPort("192.0.0.6:9"))
	must(t, err)
	defer flow.Close()
	_, err = flow.Write([]byte("late"))
	must(t, err)
	// A flow that outlives its rule ends with a FIN to a refused address.
	conn, err := r.Dial("tcp", "203.0.113.10:80")
	must(t, err)
	must(t, r.client.Replace(nil, nil))
	must(t, conn.Close())

	r.expect(false, "tcp 203.0.113.20:80")
	must(t, log.Close())
	if len(seen) != 1 || seen[0].To.String() != "203.0.113.20:80" {
		t.Errorf("reported %v, want only the refused connection", seen)
	}
}

func TestDialInsideFindsAServerOnAnyLocalAddress(t *testing.T) {
	r := newRig(t)
	for i, addr := range gateway.InsideAddrs() {
		port := uint16(80 + i)
		if _, err := r.client.Stack().Dial(context.Background(), port); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("with no server: %v", err)
		}
		l, err := r.client.Stack().Listen(policy.TCP, netip.AddrPortFrom(addr, port))
		must(t, err)
		t.Cleanup(l.Close)
		conn, err := r.client.Stack().Dial(context.Background(), port)
		must(t, err)
		_, err = io.WriteString(conn, "hello")
		must(t, errors.Join(err, conn.Close()))
		accepted, err := l.TCP.Accept()
		must(t, err)
		got, _ := io.ReadAll(accepted)
		if _ = accepted.Close(); string(got) != "hello" {
			t.Errorf("the server on %s read %q", addr, got)
		}
	}
}

func TestNetNoneHasOnlyLoopback(t *testing.T) {
	s := gatewaytest.Start(t, policy.NetNone)
	_, _, err := gateway.Connect(s.Conn, policy.NetNone)
	must(t, err)
	var links []net.Interface
	s.Do(func() { links, err = net.Interfaces() })
	must(t, err)
	for _, link := range links {
		if up := link.Flags&net.FlagUp != 0; up != (link.Name == "lo") {
			t.Errorf("%s: up is %v", link.Name, up)
		}
	}
	if _, err := s.Dial("tcp", lab.Site+":80"); !errors.Is(err, syscall.ENETUNREACH) {
		t.Errorf("got %v, want an unreachable network", err)
	}
}

// A SYN that is sent before the link is ready would be repeated, a second later.
func TestFirstPacketIsNotLost(t *testing.T) {
	for i := range 20 {
		t.Run("", func(t *testing.T) {
			r := newRig(t)
			r.expect(false, []string{"udp 203.0.113.20:1", "udp [2001:db8::20]:1"}[i%2]) // UDP is never repeated
		})
	}
}

func TestLostInitIsAnError(t *testing.T) {
	r := newRig(t)
	must(t, r.Conn.Close())
	if err := r.client.Admit([]firewall.Entry{entry(lab.Site, policy.Ports{TCP: ports(80, 80)})}); !errors.Is(err, os.ErrClosed) {
		t.Errorf("Admit returned %v", err)
	}
	r.expect(false, "tcp "+lab.Site+":80")
}

func BenchmarkReplace100k(b *testing.B) {
	for name, width := range map[string]int{"addresses": 0, "ranges": 9} {
		b.Run(name, func(b *testing.B) {
			r, spans := newRig(b), manySpans(100_000, width)
			for b.Loop() {
				must(b, r.client.Replace(spans, nil))
			}
		})
	}
}

func BenchmarkAdmit(b *testing.B) {
	r, addr := newRig(b), netip.MustParseAddr("11.0.0.0")
	for b.Loop() {
		addr = addr.Next()
		must(b, r.client.Admit([]firewall.Entry{{Addr: addr, Ports: policy.Ports{TCP: ports(443, 443)}}}))
	}
}

func TestServeRefusesANamespaceInUse(t *testing.T) {
	proc, err := os.Open("/proc")
	must(t, err)
	defer proc.Close()
	ns := netns.New()
	defer ns.Close()
	connect := func() error {
		conn, end, err := initrpc.Pair()
		must(t, err)
		defer conn.Close()
		must(t, ns.Do(func() error {
			gateway.Serve(initrpc.New(end), policy.NetNone, proc, gateway.Host{}) // in this mode it returns at once
			return nil
		}))
		_, _, err = gateway.Connect(conn, policy.NetNone)
		return err
	}
	must(t, connect())
	if err := connect(); err == nil || !strings.Contains(err.Error(), "lo is already up") {
		t.Errorf("a second gateway in the namespace: %v", err)
	}
}
