package egress_test

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/egress"
	"github.com/egressbox/egressbox/internal/testing/gatewaytest"
	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/policy"
)

func TestMain(m *testing.M) { gatewaytest.Main(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %v, want one line with %q", err, part)
		}
	}
}

// config takes allow rules, and deny rules marked with "!".
func config(t testing.TB, mode policy.NetMode, rules ...string) *policy.Config {
	t.Helper()
	cfg := &policy.Config{Net: mode}
	for _, text := range rules {
		list, parse := &cfg.Allow, policy.ParseAllow
		if strings.HasPrefix(text, "!") {
			list, parse, text = &cfg.Deny, policy.ParseDeny, text[1:]
		}
		rule, err := parse(text)
		must(t, err)
		*list = append(*list, rule)
	}
	return cfg
}

// bothModes runs a test in relay and in routed mode.
func bothModes(t *testing.T, test func(t *testing.T, mode policy.NetMode)) {
	t.Run("relay", func(t *testing.T) { test(t, policy.NetRelay) })
	t.Run("routed", func(t *testing.T) {
		forward(t)
		test(t, policy.NetRouted)
	})
}

func forward(t testing.TB) {
	lab.Sysctl(t, "net.ipv4.ip_forward", "1")
	lab.Sysctl(t, "net.ipv6.conf.all.forwarding", "1")
}

// A run is a connected Network, with the test in the command's place.
type run struct {
	*gatewaytest.Sandbox
	*egress.Network
	t        testing.TB
	recorder *audit.Recorder

	mu     sync.Mutex
	events []audit.Event
	said   []string
}

func start(t testing.TB, cfg *policy.Config) *run {
	t.Helper()
	r, err := tryStart(t, cfg, false)
	must(t, err)
	return r
}

func tryStart(t testing.TB, cfg *policy.Config, learn bool) (*run, error) {
	r, err := prepare(t, cfg, learn)
	if err != nil {
		return nil, err
	}
	return r, r.Connect(r.Conn)
}

// prepare returns a run that is not connected to its gateway yet.
func prepare(t testing.TB, cfg *policy.Config, learn bool) (r *run, err error) {
	r = &run{t: t}
	r.recorder, err = audit.New(audit.Options{
		Observe: func(e audit.Event) { r.mu.Lock(); defer r.mu.Unlock(); r.events = append(r.events, e) },
		Notify:  func(line string) { r.mu.Lock(); defer r.mu.Unlock(); r.said = append(r.said, line) },
	})
	must(t, err)
	if r.Network, err = egress.New(cfg, egress.Options{Recorder: r.recorder, Learn: learn}); err != nil {
		return nil, err
	}
	t.Cleanup(func() { r.finish() })
	r.Sandbox = gatewaytest.Start(t, cfg.Net)
	return r, nil
}

// finish closes the network, and returns all that it said to people.
func (r *run) finish() string {
	must(r.t, r.Close(nil))
	_ = r.recorder.Close()
	return strings.Join(r.said, "\n")
}

func (r *run) says(parts ...string) {
	r.t.Helper()
	said := r.finish()
	for _, part := range parts {
		if !strings.Contains(said, part) {
			r.t.Errorf("%q is missing from:\n%s", part, said)
		}
	}
}

func (r *run) recorded(match func(audit.Event) bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.events, match)
}

// lookup returns how many records the DNS proxy answers with.
func (r *run) lookup(name string, kind uint16) int {
	r.t.Helper()
	conn, err := r.Dial("udp", "192.0.0.5:53")
	must(r.t, err)
	client := dns.Client{Timeout: lab.Patience}
	reply, _, err := client.ExchangeWithConn(new(dns.Msg).SetQuestion(name+".", kind), &dns.Conn{Conn: conn})
	must(r.t, err)
	return len(reply.Answer)
}

func echo(conn net.Conn) error {
	if _, err := io.WriteString(conn, "echo\n"); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, make([]byte, 5))
	return err
}

// reaches returns a flow to an echo service, written as "tcp 1.2.3.4:7001", that has been used once.
func (r *run) reaches(to string) net.Conn {
	r.t.Helper()
	conn, err := r.Dial(to[:3], to[4:])
	if err == nil {
		err = echo(conn)
	}
	if err != nil {
		r.t.Fatalf("%s: %v", to, err)
	}
	return conn
}

func (r *run) refuses(destinations ...string) {
	r.t.Helper()
	for _, to := range destinations {
		conn, err := r.Dial(to[:3], to[4:])
		if err == nil {
			err = echo(conn)
		}
		if !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.EPIPE) {
			r.t.Errorf("%s: got %v, want a refusal", to, err)
		}
	}
}

// ping returns nil for a reply, and the error for a refusal.
func (r *run) ping(to string) error {
	addr := netip.MustParseAddr(to)
	family, proto, request := unix.AF_INET6, unix.IPPROTO_ICMPV6, byte(128)
	var sockaddr unix.Sockaddr = &unix.SockaddrInet6{Addr: addr.As16()}
	if addr.Is4() {
		family, proto, request, sockaddr = unix.AF_INET, unix.IPPROTO_ICMP, 8, &unix.SockaddrInet4{Addr: addr.As4()}
	}
	var fd int
	var err error
	r.Do(func() { fd, err = unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, proto) })
	must(r.t, err)
	defer unix.Close(fd)
	patience := unix.NsecToTimeval(int64(lab.Patience))
	must(r.t, errors.Join(unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &patience), unix.Connect(fd, sockaddr)))
	_, err = unix.Write(fd, []byte{request, 0, 0, 0, 0, 0, 0, 1})
	must(r.t, err)
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		_, err = unix.Read(fd, make([]byte, 64))
	}
	return err
}

// hostEcho serves TCP and UDP echo on the lab's host.
func hostEcho(t *testing.T, addr string) {
	listener, err := net.Listen("tcp", addr)
	must(t, err)
	packets, err := net.ListenPacket("udp", addr)
	must(t, err)
	t.Cleanup(func() { _, _ = listener.Close(), packets.Close() })
	go serveEcho(listener)
	go func() {
		for buf := make([]byte, 100); ; {
			n, from, err := packets.ReadFrom(buf)
			if err != nil {
				return
			}
			_, _ = packets.WriteTo(buf[:n], from)
		}
	}()
}

func serveEcho(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			_, _ = io.Copy(conn, struct{ io.Reader }{conn})
		}()
	}
}

// listenInside serves TCP echo in the sandbox.
func (r *run) listenInside(addr string) net.Listener {
	r.t.Helper()
	var listener net.Listener
	var err error
	r.Do(func() { listener, err = net.Listen("tcp", addr) })
	must(r.t, err)
	r.t.Cleanup(func() { _ = listener.Close() })
	go serveEcho(listener)
	return listener
}

// admin changes the lab's host with one command line, until undo is run at the end of the test.
func admin(t testing.TB, do, undo string) {
	t.Helper()
	command(t, do)
	t.Cleanup(func() { command(t, undo) })
}

func command(t testing.TB, line string) string {
	t.Helper()
	words := strings.Fields(line)
	return lab.Admin(t, words[0], words[1:]...)
}
