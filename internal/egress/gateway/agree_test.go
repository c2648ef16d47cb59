package gateway_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/miekg/dns"

	"github.com/egressbox/egressbox/internal/egress/judge"
	"github.com/egressbox/egressbox/policy"
)

// A world draws rules, answers and destinations from a few small clusters, so that they overlap and abut.
type world struct{ *rand.Rand }

func pick[T any](w world, from ...T) T { return from[w.IntN(len(from))] }

func (w world) addr() netip.Addr {
	b := netip.MustParseAddr(pick(w,
		"203.0.113.0", "203.0.113.0", "10.77.0.0", "100.64.0.0", "169.254.77.0", "223.255.255.240",
		"2001:db8::", "fd00:1::", "64:ff9b::a4d:0", "64:ff9b::cb00:7100")).AsSlice()
	b[len(b)-1] += byte(w.IntN(16))
	addr, _ := netip.AddrFromSlice(b)
	return addr
}

func (w world) prefix() netip.Prefix {
	addr := w.addr()
	return netip.PrefixFrom(addr, max(0, addr.BitLen()-pick(w, 0, 0, 1, 2, 3, 4, 8, 24, 128))).Masked()
}

func (w world) name() string {
	return pick(w, "a", "b", "c") + pick(w, ".site.test", ".other.test")
}

func (w world) port() uint16 { return pick[uint16](w, 1, 79, 80, 81, 255, 256, 443, 65534, 65535) }

func (w world) rule() string {
	prefix := w.prefix()
	host := prefix.String()
	if prefix.Addr().Is6() {
		host = "[" + host + "]"
	}
	a, b := w.port(), w.port()
	return pick(w, "", "", "udp://", "tcp://") + pick(w, host, host, host, w.name(), w.name(), "*.site.test", "*") + ":" +
		pick(w, "*", fmt.Sprint(a), fmt.Sprint(a, ",", b), fmt.Sprint(min(a, b), "-", max(a, b)))
}

func (w world) policy(t *testing.T) (*policy.Policy, string) {
	rules := func(n int, parse func(string) (policy.Rule, error)) (rules []policy.Rule) {
		for range n {
			if rule, err := parse(w.rule()); err == nil {
				rules = append(rules, rule)
			}
		}
		return rules
	}
	allow, deny := rules(3+w.IntN(12), policy.ParseAllow), rules(w.IntN(4), policy.ParseDeny)
	private := pick(w, nil, []netip.Prefix{netip.MustParsePrefix("10.77.0.8/29")})
	p, err := policy.New(allow, deny, private)
	must(t, err)
	own := []netip.Addr{w.addr()}
	return p.WithOwnAddrs(func() []netip.Addr { return own }), fmt.Sprintf("allow %v, deny %v, private %v, own %v", allow, deny, private, own)
}

// The kernel's sets, the judge that the relay asks and the policy that "why" asks give one answer.
func TestKernelAgreesWithTheJudge(t *testing.T) {
	r := newRig(t)
	outcomes := map[bool]int{}
	for seed := range uint64(25) {
		w := world{rand.New(rand.NewPCG(seed, 0))}
		p, described := w.policy(t)
		must(t, r.client.Replace(p.Spans(), nil))
		j := judge.New(p, r.client)
		answered := map[netip.Addr]bool{}
		compare := func(when string) {
			for range 100 {
				to, proto := netip.AddrPortFrom(w.addr(), w.port()), pick(w, policy.TCP, policy.TCP, policy.UDP)
				admitted := r.admits(proto, to)
				outcomes[admitted]++
				if verdict := j.Flow(to, proto); admitted != verdict.Allow {
					t.Fatalf("seed %d, %s: %s %s: the kernel admits: %v, but the judge says %+v\n%s", seed, when, proto, to, admitted, verdict, described)
				}
				if d := p.Decide(policy.Dest{Addr: to.Addr(), Port: to.Port(), Proto: proto}); !answered[to.Addr()] && admitted != d.Allow {
					t.Fatalf("seed %d, %s: %s %s: the kernel admits: %v, but the policy says %+v\n%s", seed, when, proto, to, admitted, d, described)
				}
			}
		}
		compare("at the start")

		for range 40 {
			lookup := j.Lookup(policy.Name(w.name()), dns.TypeA, func(name policy.Name) []policy.Name { return []policy.Name{name} })
			answer := lookup.Answer(lookup.Name)
			answer.Add([]netip.Addr{w.addr(), w.addr(), w.addr()}, nil)
			addrs, _, err := j.Admit(answer)
			must(t, err)
			for _, addr := range addrs {
				answered[addr] = true
			}
		}
		compare("after lookups")

		p, described = w.policy(t)
		must(t, j.Reload(p))
		compare("after a reload")
	}
	if outcomes[true] < 500 || outcomes[false] < 500 {
		t.Errorf("the samples are too one-sided to show agreement: %v", outcomes)
	}
}
