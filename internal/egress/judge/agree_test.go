package judge

import (
	"flag"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/egressbox/egressbox/policy"
)

func TestMain(m *testing.M) {
	// Defaults that make a run repeatable; the command line overrides them.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "300", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// The pools are small so that rules, answers and destinations often meet. No packet is sent.
var (
	poolNames = []policy.Name{"a.site.test", "b.site.test", "x.a.site.test", "site.test", "api.internal"}
	poolAddrs = addrs(
		"203.0.113.0", "203.0.113.2", "203.0.113.10", "203.0.113.15", "203.0.113.16", "9.255.255.255", "10.0.0.0", "10.77.0.5", "11.0.0.0",
		"100.64.0.1", "100.100.100.200", "169.254.7.7", "0.0.0.0", "192.0.0.1", "224.0.0.1", "250.250.9.9", "255.255.255.254", "255.255.255.255",
		"::", "2001:db8::10", "2001:db8:1::", "fd00::5", "fd00:ec2::254", "fe80::1", "ff02::1", "3fff:ffff:ffff:ffff:ffff:ffff:ffff:ffff",
		"64:ff9b::203.0.113.2", "64:ff9b::203.0.113.10", "64:ff9b::203.0.113.16", "64:ff9b::10.77.0.5", "2002:cb00:710a::1", "2002:cb00:7110::", "2002:7f00:1::1",
	)
	poolHosts = strings.Fields(`a.site.test api.internal site.test *.site.test *.a.site.test * 0.0.0.0/0 [::]/0 203.0.113.0/28 203.0.113.10 10.0.0.0/8
		100.64.0.0/10 100.100.100.200 169.254.0.0/16 [2001:db8::]/48 [fd00::]/8 [2002::]/16 [64:ff9b::203.0.113.10]`)
	poolPorts = []uint16{1, 79, 80, 81, 443, 65535}
)

func drawPolicy(t *rapid.T) *policy.Policy {
	rule := rapid.Custom(func(t *rapid.T) string {
		return rapid.SampledFrom([]string{"", "", "", "tcp://", "udp://", "deny ", "deny udp://"}).Draw(t, "kind") +
			rapid.SampledFrom(poolHosts).Draw(t, "host") + rapid.SampledFrom([]string{":80", ":443", ":80-443", ":1,81-65535", ":*"}).Draw(t, "ports")
	})
	private := rapid.SliceOfN(rapid.SampledFrom([]netip.Prefix{netip.MustParsePrefix("10.77.0.0/16"), netip.MustParsePrefix("fd00::/8")}), 0, 2)
	p := compile(t, strings.Join(rapid.SliceOfN(rule, 1, 8).Draw(t, "rules"), "; "), private.Draw(t, "private")...)
	p = p.WithOwnAddrs(func() []netip.Addr { return addrs("203.0.113.2") })
	switch rapid.IntRange(0, 5).Draw(t, "mode") {
	case 4:
		return p.Learning()
	case 5:
		return p.GuardingOwnAddrs()
	}
	return p
}

func eachDest(visit func(netip.AddrPort, policy.Proto)) {
	for _, addr := range poolAddrs {
		for _, port := range poolPorts {
			visit(netip.AddrPortFrom(addr, port), policy.TCP)
			visit(netip.AddrPortFrom(addr, port), policy.UDP)
		}
	}
}

func TestSpansAgreeWithDecide(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := drawPolicy(t)
		fw := memoryFirewall{spans: p.Spans()}
		for i, s := range fw.spans {
			if s.Last.Less(s.First) || s.First.Is4() != s.Last.Is4() || s.First.IsLoopback() || i > 0 && !fw.spans[i-1].Last.Less(s.First) {
				t.Fatalf("span %d of %v is malformed", i, fw.spans)
			}
			if !p.Open(policy.Dest{Addr: s.Last}).Equal(s.Ports) {
				t.Fatalf("%v does not hold at its end", s)
			}
		}
		eachDest(func(dst netip.AddrPort, proto policy.Proto) {
			if d := p.Decide(policy.Dest{Addr: dst.Addr(), Port: dst.Port(), Proto: proto}); d.Allow != fw.spansPass(dst, proto) {
				t.Fatalf("%s %s: the spans disagree with %+v", proto, dst, d)
			}
		})
	})
}

func TestFirewallJudgeAndPolicyAgree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		j := start(t, drawPolicy(t))
		answered := make(map[netip.Addr][]policy.Name)
		for range rapid.IntRange(0, 12).Draw(t, "steps") {
			if rapid.IntRange(0, 7).Draw(t, "step") == 7 {
				if err := j.Reload(drawPolicy(t)); err != nil {
					t.Fatal(err)
				}
				continue
			}
			a := reply{Name: rapid.SampledFrom(poolNames).Draw(t, "name"), Addrs: rapid.SliceOfN(rapid.SampledFrom(poolAddrs), 1, 6).Draw(t, "addrs")}
			for _, addr := range j.admit(a) {
				answered[addr] = append(answered[addr], a.Name)
			}
		}
		eachDest(func(dst netip.AddrPort, proto policy.Proto) { checkAgreement(t, j, answered[dst.Addr()], dst, proto) })
	})
}

func checkAgreement(t *rapid.T, j fixture, names []policy.Name, dst netip.AddrPort, proto policy.Proto) {
	allowedAs := func(name policy.Name) bool {
		return j.Policy().Decide(policy.Dest{Name: name, Addr: dst.Addr(), Port: dst.Port(), Proto: proto}).Allow
	}
	want := slices.ContainsFunc(names, allowedAs) || names == nil && allowedAs("")
	v := j.Flow(dst, proto)
	if v.Allow != want || want && v.Dial[0] != dst.Addr() {
		t.Fatalf("%s %s, answered for %v: the judge says %+v", proto, dst, names, v)
	}
	// The spans know no names, so where a denied name lies inside one, only the judge refuses.
	if j.fw.passes(dst, proto) != (want || allowedAs("")) || names != nil && j.fw.entries[dst.Addr()].Contains(proto, dst.Port()) != want {
		t.Fatalf("%s %s, answered for %v: the firewall disagrees with %+v", proto, dst, names, v)
	}
	for _, addr := range v.Dial {
		if !j.Flow(netip.AddrPortFrom(addr, dst.Port()), proto).Allow {
			t.Fatalf("%s %s: would also dial %s, which is refused", proto, dst, addr)
		}
	}
	for _, name := range poolNames {
		if proto == policy.TCP && j.Named(dst, string(name)).Allow != (want && allowedAs(name)) {
			t.Fatalf("%s as %s: the judge says %+v", dst, name, j.Named(dst, string(name)))
		}
	}
}
