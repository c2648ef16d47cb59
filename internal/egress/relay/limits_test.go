package relay

import (
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/policy"
)

func TestBudgetIsExact(t *testing.T) {
	const budget = 3_000_001
	r := newRig(t, "a.test:7000,7001,9000", Options{MaxUpload: budget})
	var arrived atomic.Int64
	var servers sync.WaitGroup
	servers.Add(4)
	lab.Serve(t, lab.Spare+":9000", func(c *net.TCPConn) {
		defer servers.Done()
		send(c, "go")
		n, _ := io.Copy(io.Discard, c)
		arrived.Add(n)
	})
	dial := r.serve("a.test", 9000, lab.Spare)
	flows := []*net.TCPConn{dial(), dial(), dial(), dial()}
	for _, c := range flows {
		expect(t, c, "go")
	}
	for _, c := range flows[1:] {
		go send(c, string(noise(budget)))
	}
	expectReset(t, flows[0]) // a bystander
	servers.Wait()
	if n, counted := arrived.Load(), r.opts.Recorder.Stats().BytesUp; n > budget || n == 0 || counted != budget {
		t.Errorf("%d bytes arrived and %d were counted, of a budget of %d", n, counted, budget)
	}
	r.event("limit", func(e audit.Event) bool { return e.Limit == "max-upload" })
	expectReset(t, dial())
	r.refusal("--max-upload")
}

func TestSendingTheWholeBudgetIsAnswered(t *testing.T) {
	r := newRig(t, "a.test:7000", Options{MaxUpload: 100_000})
	c := r.serve("a.test", 7000, lab.Site)()
	must(c.Write(noise(100_000)))
	_ = c.CloseWrite()
	expect(t, c, "100000 bytes\n")
}

func TestFlowCapAndIdleFlowsHoldNothing(t *testing.T) {
	r := newRig(t, "a.test:7001", Options{})
	r.room[policy.TCP] = 200
	dial := r.serve("a.test", 7001, lab.Site)
	var flows []*net.TCPConn
	for range 200 {
		c, data := dial(), string(noise(40_000))
		send(c, data)
		expect(t, c, data)
		flows = append(flows, c)
	}
	lab.Eventually(t, "buffers and pipes are back", func() bool {
		r.buffers.mu.Lock()
		defer r.buffers.mu.Unlock()
		r.pipes.mu.Lock()
		defer r.pipes.mu.Unlock()
		return r.buffers.lent == 0 && r.pipes.lent == 0
	})
	expectReset(t, dial())
	r.refusal("too many open tcp flows")
	for _, c := range flows {
		c.Close()
	}
	r.awaitIdle()
	expectEcho(t, dial())
}

func TestFlowsCarryOnWithoutLargeBuffersOrPipes(t *testing.T) {
	r := newRig(t, "a.test:7001", Options{})
	r.buffers.limit, r.pipes.limit = 0, 0
	c, data := r.serve("a.test", 7001, lab.Site)(), string(noise(1<<20))
	go send(c, data)
	expect(t, c, data)
}

func TestUnfinishedHeadsAreCapped(t *testing.T) {
	r := newRig(t, "site.test", Options{})
	dial := r.serve("site.test", 80, lab.Site)
	const size = 60_000
	var flows []*net.TCPConn
	for range maxHeldBytes/size + 1 {
		flows = append(flows, dial())
		send(flows[len(flows)-1], "GET / HTTP/1.1\r\nX: "+strings.Repeat("y", size))
	}
	r.refusal("too many unfinished")
	c := dial()
	send(c, "GET /ping HTTP/1.1\r\nHost: site.test\r\n\r\n")
	expect(t, c, "HTTP/1.1 200")
	for _, c := range append(flows, c) {
		c.Close()
	}
}

func TestAcceptSurvivesRunningOutOfDescriptors(t *testing.T) {
	r := newRig(t, "a.test:7001", Options{})
	addr := r.resolve("a.test", 7001, lab.Site)
	l := must(net.ListenTCP("tcp", net.TCPAddrFromAddrPort(addr)))
	defer l.Close()
	c := must(net.Dial("tcp", addr.String()))
	defer c.Close()
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	restore := func() { _ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit) }
	defer restore()
	_ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 3, Max: limit.Max})
	go r.ServeTCP(l)
	r.notice("too many open files")
	restore()
	expectEcho(t, c)
}

// serveUDP is serve for UDP.
func (r *rig) serveUDP(name string, port uint16, far ...string) func() net.Conn {
	addr := r.resolve(name, port, far...)
	shared := func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
			_ = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_RECVORIGDSTADDR, 1)
		})
	}
	l := must((&net.ListenConfig{Control: shared}).ListenPacket(r.t.Context(), "udp4", addr.String()))
	r.t.Cleanup(func() { l.Close() })
	go r.ServeUDP(l.(*net.UDPConn), func(dst, client netip.AddrPort) (*net.UDPConn, error) {
		c, err := (&net.Dialer{LocalAddr: net.UDPAddrFromAddrPort(dst), Control: shared}).Dial("udp4", client.String())
		udp, _ := c.(*net.UDPConn)
		return udp, err
	}, func([]byte) {})
	return func() net.Conn {
		c := must(net.Dial("udp4", addr.String()))
		r.t.Cleanup(func() { c.Close() })
		_ = c.SetDeadline(time.Now().Add(lab.Patience))
		return c
	}
}

func TestUDPKeepsDatagramsWhole(t *testing.T) {
	r := newRig(t, "udp://a.test:7001", Options{})
	c, got := r.serveUDP("a.test", 7001, lab.Site)(), make([]byte, 1<<16)
	for _, size := range []int{1, 0, 1400, 60_000} {
		must(c.Write(make([]byte, size)))
		if n := must(c.Read(got)); n != size {
			t.Errorf("sent %d bytes, got %d back", size, n)
		}
	}
	r.close()
	if e := r.event("close", func(e audit.Event) bool { return e.Event == audit.Close }); e.Proto != "udp" || e.BytesUp != 61_401 || e.BytesDown != 61_401 {
		t.Errorf("close event: %+v", e)
	}
}

func TestUDPCapRefusesThenEvictsTheQuiet(t *testing.T) {
	r := newRig(t, "udp://a.test:7001", Options{})
	r.room[policy.UDP] = 1
	dial := r.serveUDP("a.test", 7001, lab.Site)
	first, second := dial(), dial()
	expectEcho(t, first)
	send(second, "x")
	r.refusal("too many open udp flows")
	lab.Eventually(t, "the quiet flow gives way", func() bool {
		send(second, "x")
		_ = second.SetReadDeadline(time.Now().Add(200 * time.Millisecond))
		_, err := second.Read(make([]byte, 1))
		return !os.IsTimeout(err)
	})
	r.event("eviction", func(e audit.Event) bool { return e.Event == audit.Close && e.Reason == "idle" })
}
