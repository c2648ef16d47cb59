package judge

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/egressbox/egressbox/firewall"
	"github.com/egressbox/egressbox/policy"
)

// memoryFirewall holds what the judge has sent.
type memoryFirewall struct {
	spans   []policy.Span
	entries map[netip.Addr]policy.Ports
	calls   int
	err     error
}

func (f *memoryFirewall) Admit(entries []firewall.Entry) error {
	if f.calls++; f.err != nil {
		return f.err
	}
	for _, e := range entries {
		if f.entries[e.Addr] = e.Ports; e.Ports.Empty() {
			delete(f.entries, e.Addr)
		}
	}
	return nil
}

func (f *memoryFirewall) Replace(spans []policy.Span, entries []firewall.Entry) error {
	if f.err == nil {
		f.spans, f.entries = spans, make(map[netip.Addr]policy.Ports)
	}
	return f.Admit(entries)
}

func (f *memoryFirewall) spansPass(dst netip.AddrPort, proto policy.Proto) bool {
	return slices.ContainsFunc(f.spans, func(s policy.Span) bool {
		return s.First.Compare(dst.Addr()) <= 0 && dst.Addr().Compare(s.Last) <= 0 && s.Ports.Contains(proto, dst.Port())
	})
}

func (f *memoryFirewall) passes(dst netip.AddrPort, proto policy.Proto) bool {
	return f.entries[dst.Addr()].Contains(proto, dst.Port()) || f.spansPass(dst, proto)
}

type failer interface {
	Helper()
	Fatal(...any)
}

// compile builds a policy from allow rules and "deny RULE", joined by "; ".
func compile(t failer, rules string, private ...netip.Prefix) *policy.Policy {
	t.Helper()
	var allow, deny []policy.Rule
	for line := range strings.SplitSeq(rules, "; ") {
		list, parse := &allow, policy.ParseAllow
		if rest, ok := strings.CutPrefix(line, "deny "); ok {
			list, parse, line = &deny, policy.ParseDeny, rest
		}
		r, err := parse(line)
		if err != nil {
			t.Fatal(err)
		}
		*list = append(*list, r)
	}
	p, err := policy.New(allow, deny, private)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

type fixture struct {
	*Judge
	t  failer
	fw *memoryFirewall
}

func start(t failer, p *policy.Policy) fixture {
	fw := &memoryFirewall{spans: p.Spans(), entries: make(map[netip.Addr]policy.Ports)}
	return fixture{New(p, fw), t, fw}
}

func addrs(all ...string) (parsed []netip.Addr) {
	for _, s := range all {
		parsed = append(parsed, netip.MustParseAddr(s))
	}
	return parsed
}

func at(s string) netip.AddrPort { return netip.MustParseAddrPort(s) }

// A reply is what the host's resolver says about a name.
type reply struct {
	Name, Alias        policy.Name
	Addrs              []netip.Addr
	HostsFile, StandIn bool
}

func (f fixture) vet(r reply) *Answer {
	a := newAnswer(f.Policy(), policy.Dest{Name: r.Name, Alias: r.Alias, HostsFile: r.HostsFile})
	a.standIn = r.StandIn
	a.Add(r.Addrs, nil)
	return a
}

func (f fixture) admit(a reply) []netip.Addr {
	f.t.Helper()
	told, _, err := f.Admit(f.vet(a))
	if err != nil {
		f.t.Fatal(err)
	}
	return told
}

func (f fixture) answer(name policy.Name, to ...string) []netip.Addr {
	f.t.Helper()
	return f.admit(reply{Name: name, Addrs: addrs(to...)})
}

// expect checks that the firewall and the judge both pass, or both refuse, a TCP flow.
func (f fixture) expect(want bool, dst netip.AddrPort) Verdict {
	f.t.Helper()
	v := f.Flow(dst, policy.TCP)
	if passes := f.fw.passes(dst, policy.TCP); v.Allow != want || passes != want {
		f.t.Fatal(fmt.Sprintf("%s: want %v, but the firewall says %v and the judge %+v", dst, want, passes, v))
	}
	return v
}

func TestAnAnswerOpensOnlyItsPorts(t *testing.T) {
	j := start(t, compile(t, "api.internal:443; other.internal:22"))
	j.expect(false, at("10.77.0.5:443"))
	if told := j.answer("api.internal", "169.254.7.7", "10.77.0.5", "127.0.0.1"); !slices.Equal(told, addrs("10.77.0.5")) {
		t.Errorf("the client is told %v", told)
	}
	if v := j.expect(true, at("10.77.0.5:443")); v.Name != "api.internal" || v.Check != policy.CheckName {
		t.Errorf("%+v", v)
	}
	if v := j.expect(false, at("10.77.0.5:8080")); v.Fix != "--allow api.internal:8080" {
		t.Errorf("%+v", v)
	}
	j.expect(false, at("169.254.7.7:443"))
	j.answer("other.internal", "10.77.0.5")
	j.expect(true, at("10.77.0.5:22"))
	j.expect(true, at("10.77.0.5:443"))

	calls := j.fw.calls
	if j.answer("api.internal", "10.77.0.5"); j.fw.calls != calls {
		t.Error("an answer that changes nothing went to the firewall")
	}
}

func TestNamed(t *testing.T) {
	for _, c := range []struct {
		rules, dst       string
		allowed, refused []string
	}{
		{"www.site.test; b.test; c.test:22", "203.0.113.10:443", []string{"WWW.site.test.", "b.test"},
			[]string{"neighbour.test", "c.test", "", "203.0.113.10", "[::1]", "www.site.test\x00", "ｗww.site.test", "www.site.test:443", "localhost"}},
		{"api.internal:443; *:443", "10.77.0.5:443", []string{"api.internal"}, []string{"other.test", "10.77.0.5", ""}},
		{"*:443; deny bad.test", "203.0.113.10:443", []string{"good.test", "", "203.0.113.10"}, []string{"BAD.test.", "bad.test ", "bad.test.."}},
		{"198.51.100.0/24; deny *.bad.test", "198.51.100.1:80", []string{"good.test", "198.51.100.1"}, []string{"a.bad.test"}},
		{"b.test", "203.0.113.10:443", nil, []string{"b.test"}},
		{"GET https://api.internal/x; b.test; GET https://c.test/*", "10.77.0.5:443", []string{"api.internal"}, []string{"b.test", "c.test", ""}},
		{"*; deny POST https://www.site.test/", "203.0.113.10:443", []string{"www.site.test"}, []string{"b.test", "", "203.0.113.10"}},
		{"localhost:81", "127.0.0.1:81", []string{"localhost", "127.0.0.1", "app.test"}, nil},
	} {
		j := start(t, compile(t, c.rules))
		j.answer("www.site.test", "203.0.113.10")
		j.answer("api.internal", "10.77.0.5")
		for _, host := range slices.Concat(c.allowed, c.refused) {
			if v := j.Named(at(c.dst), host); v.Allow != slices.Contains(c.allowed, host) || v.Allow == (len(v.Dial) == 0) {
				t.Errorf("[%s] %q at %s: %+v", c.rules, host, c.dst, v)
			}
		}
	}
}

func TestADeniedPortStaysDeniedWithoutAName(t *testing.T) {
	j := start(t, compile(t, "*:22,443; deny git.test:22"))
	j.answer("git.test", "203.0.113.10")
	if v := j.Flow(at("203.0.113.10:22"), policy.TCP); v.Allow || v.Rule != "git.test:22" {
		t.Errorf("%+v", v)
	}
	j.expect(true, at("203.0.113.10:443"))
	j.expect(true, at("203.0.113.11:22"))
}

func TestHTTPRulesFollowTheAddress(t *testing.T) {
	j := start(t, compile(t, "GET https://db.corp.test/*; GET https://10.0.0.9/*; b.test; PUT https://c.test/*; GET https://*.site.test/*"))
	j.admit(reply{Name: "db", Alias: "db.corp.test", Addrs: addrs("10.0.0.5")})
	j.answer("a.site.test", "203.0.113.10")
	for _, c := range []struct {
		dst, host, method string
		want              bool
	}{
		{"10.0.0.5:443", "db", "GET", true},
		{"10.0.0.5:443", "db", "PUT", false},
		{"10.0.0.5:443", "c.test", "PUT", false},
		{"10.0.0.9:443", "10.0.0.9", "GET", true},
		{"10.0.0.9:443", "10.0.0.9", "PUT", false},
		{"10.0.0.9:443", "b.test", "PUT", false},
		{"10.0.0.9:443", "c.test", "PUT", false},
		{"203.0.113.10:443", "forgotten.site.test", "GET", true},
		{"203.0.113.10:443", "forgotten.site.test", "PUT", false},
	} {
		if got := j.byHTTPRules(at(c.dst), c.host, policy.Request{TLS: true, Method: c.method, Path: "/x"}); got.Allow != c.want {
			t.Errorf("%+v: %+v", c, got)
		}
	}
}

func TestOnlyLocalhostLeadsToAnotherAddress(t *testing.T) {
	j := start(t, compile(t, "a.test; b.test; localhost:81; 127.0.0.1:82; deny 203.0.113.3:443"))
	j.answer("a.test", "203.0.113.1", "203.0.113.2", "203.0.113.3")
	j.answer("a.test", "2001:db8::1")
	j.answer("b.test", "203.0.113.4")
	for dst, want := range map[string][]netip.Addr{
		"203.0.113.2:443": addrs("203.0.113.2"),
		"[::1]:81":        addrs("::1", "127.0.0.1"),
		"127.0.0.1:82":    addrs("127.0.0.1"),
	} {
		if got := j.Flow(at(dst), policy.TCP).Dial; !slices.Equal(got, want) {
			t.Errorf("%s: dial %v, want %v", dst, got, want)
		}
	}
}

func TestStandIns(t *testing.T) {
	j := start(t, compile(t, "dev.internal:81; *.site.test:81; 0.0.0.0/0:*"))
	local := reply{Name: "dev.internal", Addrs: addrs("127.0.0.1"), HostsFile: true, StandIn: true}
	dst := netip.AddrPortFrom(j.admit(local)[0], 81)
	if v := j.expect(true, dst); !slices.Equal(v.Dial, local.Addrs) || v.ViaProxy || j.admit(local)[0] != dst.Addr() {
		t.Errorf("%+v", v)
	}
	j.expect(false, netip.AddrPortFrom(dst.Addr(), 22))
	if !j.Named(dst, "dev.internal").Allow || j.Named(dst, "a.site.test").Allow || j.Named(dst, dst.Addr().String()).Allow {
		t.Error("a stand-in must work with its own name, and no other may follow it to loopback")
	}

	proxied := j.admit(reply{Name: "a.site.test", StandIn: true})[0]
	if v := j.expect(true, netip.AddrPortFrom(proxied, 81)); !v.ViaProxy || v.Name != "a.site.test" || v.Dial != nil {
		t.Errorf("%+v", v)
	}
	j.expect(false, netip.AddrPortFrom(proxied.Next(), 81))
	j.expect(false, at("192.0.0.1:81"))
	if local.Name = "b.site.test"; j.admit(local) != nil {
		t.Error("a wildcard got a stand-in for loopback")
	}
}

func TestReloadJudgesRememberedNames(t *testing.T) {
	j := start(t, compile(t, "a.test:1; b.test:2"))
	j.answer("a.test", "203.0.113.1")
	j.answer("b.test", "203.0.113.2")
	next := compile(t, "a.test:3; 198.51.100.0/24:4")

	j.fw.err = errors.New("no memory")
	if j.Reload(next) == nil {
		t.Fatal("the firewall's failure was dropped")
	}
	j.expect(true, at("203.0.113.2:2"))

	j.fw.err = nil
	if err := j.Reload(next); err != nil {
		t.Fatal(err)
	}
	j.expect(false, at("203.0.113.1:1"))
	j.expect(false, at("203.0.113.2:2"))
	j.expect(true, at("203.0.113.1:3"))
	j.expect(true, at("198.51.100.9:4"))
}

func TestNoAnswerWithoutTheFirewall(t *testing.T) {
	j := start(t, compile(t, "a.test"))
	j.fw.err = errors.New("no memory")
	if told, _, err := j.Admit(j.vet(reply{Name: "a.test", Addrs: addrs("203.0.113.1")})); err == nil || told != nil {
		t.Fatalf("told %v, error %v", told, err)
	}
	j.fw.err = nil
	j.answer("a.test", "203.0.113.1")
	j.expect(true, at("203.0.113.1:443"))
}

func nthAddr(i int) []netip.Addr {
	return []netip.Addr{netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, 12: 1, byte(i >> 16), byte(i >> 8), byte(i)})}
}

func (f fixture) checkBounded() {
	f.t.Helper()
	const limit = 2*maxQueued + 1 // one address may be held
	bindings := 0
	for _, h := range f.table.hosts {
		bindings += len(h.bindings)
	}
	if n := max(bindings, len(f.table.standIns)); n > limit || len(f.fw.entries) != len(f.table.hosts) {
		f.t.Fatal(fmt.Sprintf("%d names, %d addresses and %d firewall entries", n, len(f.table.hosts), len(f.fw.entries)))
	}
}

func TestFloodsOfNamesAreBoundedAndSpareWhatIsUsed(t *testing.T) {
	for kind, answer := range map[string]func(int) reply{
		"one address":    func(int) reply { return reply{Addrs: addrs("203.0.113.1")} },
		"many addresses": func(i int) reply { return reply{Addrs: nthAddr(i)} },
		"stand-ins":      func(int) reply { return reply{StandIn: true} },
	} {
		t.Run(kind, func(t *testing.T) {
			j := start(t, compile(t, "*.site.test; git.test:22; idle.test"))
			j.answer("git.test", "203.0.113.1")
			j.answer("used.site.test", "203.0.113.1", "203.0.113.2")
			j.answer("idle.test", "203.0.113.3")
			j.expect(true, at("203.0.113.2:443"))
			var last []netip.Addr
			for i := range 100_000 {
				a := answer(i)
				a.Name = policy.Name(fmt.Sprintf("n%d.site.test", i))
				last = j.admit(a)
			}
			j.checkBounded()
			j.expect(true, netip.AddrPortFrom(last[0], 443))
			for _, dst := range []string{"203.0.113.1:22", "203.0.113.2:443", "203.0.113.3:443"} {
				j.expect(true, at(dst))
			}
			if v := j.Named(at("203.0.113.1:443"), "used.site.test"); !v.Allow {
				t.Errorf("%+v", v)
			}
		})
	}
}

func TestRotatingAddressesAreForgottenUnlessHeld(t *testing.T) {
	j := start(t, compile(t, "a.test"))
	rotate := func(from int) {
		for i := range maxQueued + 1 {
			j.admit(reply{Name: "a.test", Addrs: nthAddr(from + i)})
		}
		j.checkBounded()
	}
	j.answer("a.test", "203.0.113.1", "203.0.113.2")
	first, second := j.hold(addrs("203.0.113.1")[0]), j.hold(addrs("203.0.113.1")[0])
	first()
	first()
	rotate(0)
	j.expect(true, at("203.0.113.1:443"))
	j.expect(false, at("203.0.113.2:443"))
	second()
	rotate(1 << 20)
	j.expect(false, at("203.0.113.1:443"))
}

func TestAnswersFlowsAndReloadsAtOnce(t *testing.T) {
	p := compile(t, "*.site.test")
	j := start(t, p)
	var all sync.WaitGroup
	for worker := range 4 {
		all.Go(func() {
			for i := range 300 {
				name := fmt.Sprintf("n%d.site.test", worker)
				dst := netip.AddrPortFrom(nthAddr(i % 20)[0], 443)
				_, _, err := j.Admit(j.vet(reply{Name: policy.Name(name), Addrs: nthAddr(i % 20)}))
				release := j.hold(dst.Addr())
				if v := j.Named(dst, name); errors.Join(err, j.Reload(p)) != nil || !v.Allow {
					t.Errorf("%+v, %v", v, err)
				}
				release()
			}
		})
	}
	all.Wait()
}
