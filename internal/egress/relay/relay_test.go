package relay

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
	"time"

	"github.com/miekg/dns"

	"github.com/egressbox/egressbox/firewall"
	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/egress/judge"
	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/policy"
)

func TestMain(m *testing.M) { lab.Main(m) }

// rig is a Relay without a sandbox. Its listeners sit on stand-in addresses on
// the lab host's loopback, and the judge maps those to the far side.
type rig struct {
	*Relay
	t *testing.T

	mu      sync.Mutex
	events  []audit.Event
	notices []string
}

type noFirewall struct{}

func (noFirewall) Admit([]firewall.Entry) error                  { return nil }
func (noFirewall) Replace([]policy.Span, []firewall.Entry) error { return nil }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// compile reads rules separated by spaces. Those that start with ! deny.
func compile(rules string) *policy.Policy {
	var allow, deny []policy.Rule
	for text := range strings.FieldsSeq(rules) {
		if text, denies := strings.CutPrefix(text, "!"); denies {
			deny = append(deny, must(policy.ParseDeny(text)))
		} else {
			allow = append(allow, must(policy.ParseAllow(text)))
		}
	}
	return must(policy.New(allow, deny, nil))
}

func newRig(t *testing.T, rules string, opts Options) *rig {
	lab.Admin(t, "ip", "route", "replace", "local", policy.StandIns().String(), "dev", "lo")
	r := &rig{t: t}
	opts.Judge = judge.New(compile(rules), noFirewall{})
	opts.Recorder = must(audit.New(audit.Options{
		Observe: func(e audit.Event) { r.mu.Lock(); r.events = append(r.events, e); r.mu.Unlock() },
		Notify:  func(line string) { r.mu.Lock(); r.notices = append(r.notices, line); r.mu.Unlock() },
	}))
	r.Relay = New(opts)
	t.Cleanup(func() {
		r.close()
		if r.held.Load() != 0 || r.buffers.lent != 0 || r.pipes.lent != 0 || opts.Recorder.Stats().OpenFlows != 0 {
			t.Errorf("left after Close: %d held bytes, %d buffers, %d pipes, %+v", r.held.Load(), r.buffers.lent, r.pipes.lent, opts.Recorder.Stats())
		}
	})
	return r
}

func (r *rig) close() {
	r.t.Helper()
	if err := r.Close(nil); err != nil {
		r.t.Error(err)
	}
}

// resolve has the judge answer name with the far addresses, and returns where its port is reached.
func (r *rig) resolve(name string, port uint16, far ...string) netip.AddrPort {
	lookup := r.opts.Judge.Lookup(policy.Name(name), dns.TypeA, func(name policy.Name) []policy.Name { return []policy.Name{name} })
	answer := lookup.ProxyAnswer()
	for _, addr := range far {
		answer.Add([]netip.Addr{netip.MustParseAddr(addr)}, nil)
	}
	addrs, decision, err := r.opts.Judge.Admit(answer)
	if err != nil || !decision.Allow {
		r.t.Fatalf("admit %s: %+v, %v", name, decision, err)
	}
	return netip.AddrPortFrom(addrs[0], port)
}

// serve relays a TCP port of name, and returns a function that connects to it.
func (r *rig) serve(name string, port uint16, far ...string) func() *net.TCPConn {
	addr := net.TCPAddrFromAddrPort(r.resolve(name, port, far...))
	l := must(net.ListenTCP("tcp", addr))
	r.t.Cleanup(func() { l.Close() })
	go r.ServeTCP(l)
	return func() *net.TCPConn {
		c, err := net.DialTCP("tcp", nil, addr)
		if errors.Is(err, syscall.ECONNRESET) {
			return nil // refused before connect had even returned
		}
		r.t.Cleanup(func() { c.Close() })
		_ = must(c, err).SetDeadline(time.Now().Add(lab.Patience))
		return c
	}
}

// event waits for an event that matches.
func (r *rig) event(what string, matches func(audit.Event) bool) (found audit.Event) {
	r.t.Helper()
	lab.Eventually(r.t, what, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		i := slices.IndexFunc(r.events, matches)
		if i >= 0 {
			found = r.events[i]
		}
		return i >= 0
	})
	return found
}

func (r *rig) refusal(reason string) audit.Event {
	r.t.Helper()
	return r.event("a refusal for "+reason, func(e audit.Event) bool { return e.Verdict == audit.Deny && strings.Contains(e.Reason, reason) })
}

func (r *rig) notice(part string) {
	r.t.Helper()
	lab.Eventually(r.t, "a notice of "+part, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return strings.Contains(strings.Join(r.notices, "\n"), part)
	})
}

func (r *rig) awaitIdle() {
	r.t.Helper()
	lab.Eventually(r.t, "every flow ends", func() bool { return len(r.snapshot()) == 0 })
}

func send(c net.Conn, text string) { _, _ = io.WriteString(c, text) } // a failure shows in the read that follows

func expect(t *testing.T, c io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(c, got); string(got) != want {
		t.Fatalf("read %.200q (%v), want %.200q", got[:n], err, want)
	}
}

func expectEcho(t *testing.T, c net.Conn) {
	t.Helper()
	send(c, "\x00echo")
	expect(t, c, "\x00echo")
}

func expectReset(t *testing.T, c *net.TCPConn) {
	t.Helper()
	if c == nil {
		return
	}
	// After a reset that a write has reported, reads just end. But no orderly close makes a first write fail.
	if _, err := io.Copy(io.Discard, c); !errors.Is(err, syscall.ECONNRESET) {
		if _, again := c.Write([]byte{0}); err != nil || !errors.Is(again, syscall.EPIPE) {
			t.Fatalf("read ended with %v, then write with %v; want a reset", err, again)
		}
	}
}
