package dnsproxy

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/policy"
)

func TestARefusedNameNeverGoesUpstream(t *testing.T) {
	f := start(t, "api.internal; 203.0.113.0/24; *.site.test; deny www.site.test")
	f.setResolvConf("search site.test")
	for _, qtype := range []string{"A", "AAAA", "TXT", "MX", "SRV", "NS", "CNAME", "ANY", "HTTPS", "AXFR", "PTR"} {
		f.expect(qtype+" forbidden.test", "NXDOMAIN")
		f.expect(qtype+" www.site.test", "NXDOMAIN")
	}
	f.expect("SRV _sip._tcp.forbidden.test", "NXDOMAIN")
	f.expect("SRV _sip._tcp.www.site.test", "NXDOMAIN")
	f.expect(`A api\.internal`, "NXDOMAIN")
	f.expect(`A a\000.site.test`, "NXDOMAIN")
	f.expect("A API.Internal", "10.77.0.5")
	f.expectUpstream("api.internal")
	f.expectRefusals("--allow forbidden.test", "denied by rule www.site.test", "not a valid host name")
}

func TestOnlyTheCanonicalQuestionGoesUpstream(t *testing.T) {
	f := start(t, "www.site.test")
	query := question("A wWw.SiTe.test").SetEdns0(4096, true)
	query.CheckingDisabled = true
	query.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_LOCAL{Code: 65001, Data: []byte("secret")}}
	query.Ns = []dns.RR{must(dns.NewRR(`secret.test. TXT "secret"`))}
	f.send("udp", query)
	for _, qtype := range []string{"HTTPS", "SVCB", "ANY", "NULL", "NS"} {
		f.expect(qtype+" www.site.test", "NOERROR")
	}
	query.Question[0].Qclass = dns.ClassCHAOS
	if reply := f.send("udp", query); reply.Rcode != dns.RcodeNotImplemented {
		t.Errorf("class CHAOS: %v", reply)
	}
	f.locked(func() {
		want := question("A www.site.test").SetEdns0(udpSize, false)
		for _, got := range f.asked {
			if want.Id = got.Id; got.String() != want.String() {
				t.Errorf("the nameserver saw %v", got)
			}
		}
	})
	f.expectUpstream("www.site.test")
}

func TestAnAliasIsFlattenedAndItsTargetNotAllowed(t *testing.T) {
	f := start(t, "alias.test")
	f.expect("A alias.test", "203.0.113.11")
	f.expect("A cdn.edge.test", "NXDOMAIN")
	if ttl := f.send("udp", question("A alias.test")).Answer[0].Header().Ttl; ttl > 1 {
		t.Errorf("TTL %d outlasts the CNAME's", ttl)
	}
	f = start(t, "alias.test; deny *.edge.test")
	f.expect("A alias.test", "NXDOMAIN")
	f.expectRefusals("it is an alias of cdn.edge.test, which is denied by rule *.edge.test")
}

func TestAMissingFamilyIsAnEmptyAnswer(t *testing.T) {
	for name, breakAAAA := range map[string]int{"sound": dns.RcodeSuccess, "NXDOMAIN": dns.RcodeNameError, "SERVFAIL": dns.RcodeServerFailure} {
		t.Run(name, func(t *testing.T) {
			f := start(t, "*.site.test")
			f.setTamper(func(_ dns.ResponseWriter, reply *dns.Msg) bool {
				if reply.Question[0].Qtype == dns.TypeAAAA && len(reply.Answer) == 0 && reply.Rcode == dns.RcodeSuccess {
					reply.Rcode = breakAAAA
				}
				return true
			})
			f.expect("AAAA www.site.test", "NOERROR")
			f.expect("A www.site.test", "203.0.113.10")
			f.expect("A mixed.site.test", "NOERROR")
			f.expect("AAAA mixed.site.test", "2001:db8::11")
			f.expect("A none.site.test", "NXDOMAIN")
			f.expect("AAAA none.site.test", "NXDOMAIN")
			f.expectRefusals()
		})
	}
}

func TestAAAAOnlyIfTheHostCanRouteIt(t *testing.T) {
	start(t, "six.test").expect("AAAA six.test", "2001:db8::10")
	start(t, "six.test", func(p *Proxy) { p.routable = func(netip.Addr) bool { return false } }).expect("AAAA six.test", "NOERROR")
	start(t, "six.test", func(p *Proxy) { p.opts.NoIPv6 = true }).expect("AAAA six.test", "NOERROR")
}

func TestANameThatPointsInwardIsRefusedWithItsFix(t *testing.T) {
	f := start(t, "*.site.test:8123; api.internal; deny 203.0.113.10")
	for _, name := range []string{"private.site.test", "loop.site.test", "www.site.test"} {
		f.expect("A "+name, "NXDOMAIN")
		f.expect("AAAA "+name, "NXDOMAIN")
	}
	f.expectRefusals("--allow-private 10.77.0.5/32", "--allow localhost:8123", "denied by rule 203.0.113.10")
	f.expect("A api.internal", "10.77.0.5")
}

func TestCacheHitsAreJudgedAndAdmittedAfresh(t *testing.T) {
	f := start(t, "www.site.test")
	f.locked(func() { f.admitErr = errors.New("no memory") })
	f.expect("A www.site.test", "SERVFAIL")
	f.locked(func() { f.admitErr, f.zone = nil, nil })
	f.expect("A www.site.test", "203.0.113.10")
	if err := f.judge.Reload(compile(t, "api.internal")); err != nil {
		t.Fatal(err)
	}
	f.expect("A www.site.test", "NXDOMAIN")
}

func TestAnAddressOutlivesItsTTL(t *testing.T) {
	f := start(t, "moving.test")
	for _, addr := range []string{"203.0.113.1", "203.0.113.2"} {
		f.locked(func() { f.zone = nil })
		f.addRecords("moving.test. 0 A " + addr)
		f.expect("A moving.test", addr)
	}
	if v := f.judge.Flow(netip.MustParseAddrPort("203.0.113.1:443"), policy.TCP); !v.Allow {
		t.Errorf("%+v", v)
	}
}

func TestServiceTextAndMailRecords(t *testing.T) {
	const maxServices = 32
	f := start(t, "www.site.test")
	f.expect("TXT www.site.test", `"hello"`)
	f.expect("MX www.site.test", "10 mail.other.test.")
	f.expect("SRV _sip._tcp.www.site.test", "1 2 5060 sip.other.test.")
	for _, q := range []string{
		"A sip.other.test", "TXT _sip._tcp.www.site.test", "A _sip._tcp.www.site.test", "SRV _sip._data.www.site.test",
		"SRV _a._sip._tcp.www.site.test", "SRV _0123456789abcdef._tcp.www.site.test",
	} {
		f.expect(q, "NXDOMAIN")
	}
	f.expectUpstream("www.site.test", "_sip._tcp.www.site.test")
	for i := range 2 * maxServices {
		f.expect(fmt.Sprintf("SRV _s%d._tcp.www.site.test", i), "NXDOMAIN")
	}
	if saw := f.upstreamSaw(); len(saw) != 1+maxServices {
		t.Errorf("%d names went upstream", len(saw))
	}
	f.expect("SRV _sip._tcp.www.site.test", "1 2 5060 sip.other.test.")
}

func TestShortNames(t *testing.T) {
	for _, c := range []struct {
		rules, options, name, want string
		upstream, refusals         []string
	}{
		{"db:5432", "", "db", "10.0.0.7", []string{"db.lab.test", "db.corp.test"}, nil},
		{"db.corp.test:5432", "", "db", "10.0.0.7", []string{"db.corp.test"}, nil},
		{"db:5432", "", "db.corp.test", "NXDOMAIN", nil, []string{"--allow db.corp.test"}},
		{"db.corp.test", "", "other", "NXDOMAIN", nil, []string{"--allow other"}},
		{"*.corp.test", "", "db", "NXDOMAIN", []string{"db.corp.test"}, []string{"--allow-private 10.0.0.7/32"}},
		{"*.corp.test", "", "other", "NXDOMAIN", []string{"other.corp.test"}, []string{"--allow other"}},
		{"db; deny *.corp.test", "", "db", "NXDOMAIN", []string{"db.lab.test", "db"}, []string{"denied by rule *.corp.test"}},
		{"db.corp.test; deny db", "", "db", "NXDOMAIN", nil, []string{"denied by rule db"}},
		{"svc.ns", "", "svc.ns", "203.0.113.99", []string{"svc.ns"}, nil},
		{"svc.ns", "options ndots:5", "svc.ns", "10.0.0.8", []string{"svc.ns.lab.test", "svc.ns.corp.test"}, nil},
		{"*.corp.test", "options ndots:5", "forbidden.test", "NXDOMAIN", nil, []string{"--allow forbidden.test"}},
	} {
		t.Run(c.rules+" asks "+c.name, func(t *testing.T) {
			f := start(t, c.rules)
			f.setResolvConf("search lab.test corp.test\n" + c.options)
			f.expect("A "+c.name, c.want)
			f.expectUpstream(c.upstream...)
			f.expectRefusals(c.refusals...)
		})
	}
}

func TestAShortNameKeepsTheRulesOfItsCompletion(t *testing.T) {
	f := start(t, "db:*; deny db.corp.test:22")
	f.setResolvConf("search corp.test")
	f.expect("A db", "10.0.0.7")
	for dst, want := range map[string]bool{"10.0.0.7:80": true, "10.0.0.7:22": false} {
		if v := f.judge.Named(netip.MustParseAddrPort(dst), "db"); v.Allow != want {
			t.Errorf("%s: %+v", dst, v)
		}
	}
}

func TestHostsFile(t *testing.T) {
	f := start(t, "only.test; dev.internal:81; *.site.test; api.internal")
	f.write(f.host.hosts.path, "10.0.0.1 first Only.test # api.internal\n127.0.0.1 dev.internal a.site.test\n::1 dev.internal\n10.0.0.9 secret.test\n")
	f.expect("A only.test", "10.0.0.1")
	f.expect("AAAA only.test", "NOERROR")
	f.expect("A dev.internal", "250.250.0.1")
	f.expect("AAAA dev.internal", "NOERROR")
	f.expect("A a.site.test", "NXDOMAIN")
	f.expect("A secret.test", "NXDOMAIN")
	f.expectUpstream()
	if v := f.judge.Flow(netip.MustParseAddrPort("250.250.0.1:81"), policy.TCP); !slices.Equal(v.Dial, policy.LocalhostAddrs()) {
		t.Errorf("%+v", v)
	}
	f.write(f.host.hosts.path, "10.0.0.2 only.test\n")
	f.expect("A only.test", "10.0.0.2")

	f = start(t, "dev.internal", func(p *Proxy) { p.opts.NoStandIns = true })
	f.write(f.host.hosts.path, "127.0.0.1 dev.internal\n")
	f.expect("A dev.internal", "NXDOMAIN")
	f.expectRefusals("--net relay")
}

func TestRoutineLookupsMakeNoNoise(t *testing.T) {
	f := start(t, "*:443")
	f.expect("PTR 10.113.0.203.in-addr.arpa", "NXDOMAIN")
	f.expect("A egressbox", "127.0.0.1")
	f.expect("AAAA localhost", "::1")
	f.expect("A app.localhost", "127.0.0.1")
	f.expectUpstream()
	f.expectRefusals()
}

func TestLookupsThatStayHereAreRecorded(t *testing.T) {
	f := start(t, "a.test")
	f.expect("PTR data.in-addr.arpa", "NXDOMAIN")
	f.expect("NS a.test", "NOERROR")
	f.expectUpstream()
	f.locked(func() {
		if len(f.events) != 4 || f.events[0].Host != "data.in-addr.arpa" || !f.events[0].Routine || f.events[2].Host != "a.test" {
			t.Errorf("recorded %+v", f.events)
		}
	})
}

func TestNamesThatOnlyTheProxyResolves(t *testing.T) {
	viaProxy := func(p *Proxy) {
		p.opts.ViaProxy = func(name policy.Name) bool { return !strings.HasPrefix(string(name), "direct") }
	}
	f := start(t, "*.site.test", viaProxy)
	f.expect("A www.site.test", "203.0.113.10")
	f.expect("A private.site.test", "NXDOMAIN")
	f.expect("A direct.site.test", "NXDOMAIN")
	f.expect("A forbidden.test", "NXDOMAIN")
	f.expect("A far.site.test", "250.250.0.1")
	f.expect("AAAA far.site.test", "NOERROR")

	f = start(t, "*.site.test", viaProxy)
	f.setTamper(func(dns.ResponseWriter, *dns.Msg) bool { return false })
	f.expect("A a.site.test", "250.250.0.1")
	f.expect("A b.site.test", "250.250.0.2")
	f.expectUpstream("a.site.test")
	if events := f.recorded(audit.Allow); events[0].Rule != "*.site.test" || len(events[0].Detail.Answer) != 1 {
		t.Errorf("%+v", events[0])
	}
}

func TestAProxyNeedsOnlyPublicTypes(t *testing.T) {
	var reports []string
	f := startWith(t, func(f *fixture) Options {
		return Options{Policy: compile(t, "*.site.test; dev.internal"), Admit: f.Admit, Report: func(r Report) {
			f.locked(func() { reports = append(reports, fmt.Sprint(r.Name, " ", r.Allowed, r.Addrs, r.Rule, r.Fix)) })
		}}
	})
	f.write(f.host.hosts.path, "127.0.0.1 dev.internal\n")
	f.expect("A www.site.test", "203.0.113.10")
	f.expect("A private.site.test", "NXDOMAIN")
	f.expect("A forbidden.test", "NXDOMAIN")
	f.expect("A dev.internal", "NXDOMAIN") // no relay would serve a stand-in
	f.expectUpstream("www.site.test", "private.site.test")
	f.locked(func() {
		want := []string{"www.site.test true [203.0.113.10]*.site.test", "private.site.test false []--allow-private 10.77.0.5/32"}
		if got := slices.Compact(reports); len(got) != 4 || !slices.Equal(got[:2], want) {
			t.Errorf("reports %q", got)
		}
	})

	f = startWith(t, func(*fixture) Options { return Options{} })
	f.expect("A www.site.test", "NXDOMAIN")
	f.expectUpstream()
}
