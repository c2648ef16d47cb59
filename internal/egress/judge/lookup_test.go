package judge

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/egressbox/egressbox/policy"
)

// ask judges "TYPE NAME" on a host whose search list is corp.test.
func (f fixture) ask(question string) Lookup {
	qtype, name, _ := strings.Cut(question, " ")
	return f.Lookup(policy.Name(name), dns.StringToType[qtype], func(name policy.Name) []policy.Name {
		return []policy.Name{name, name + ".corp.test"}
	})
}

// grounds is a ruling in a few words: "by RULE" if it allows, and otherwise its fix or, failing that, its reason.
func grounds(r policy.Ruling) string {
	switch {
	case r.Allow:
		return "by " + r.By.String()
	case r.Fix != "":
		return r.Fix
	}
	return r.Reason
}

func TestLookup(t *testing.T) {
	for _, c := range []struct {
		rules, question   string
		action            Action
		upstream, grounds string
	}{
		{"a.test", "A a.test", FindAddresses, "a.test a.test.corp.test", "by a.test"},
		{"a.test", "AAAA b.test", Refuse, "", "--allow b.test"},
		{"203.0.113.0/24", "A b.test", Refuse, "", "--allow b.test"},
		{"*; deny a.test", "A a.test", Refuse, "", "denied by rule a.test"},
		{"a.test", "TXT a.test", FindRecords, "a.test a.test.corp.test", "by a.test"},
		{"a.test", "HTTPS a.test", AnswerEmpty, "", "by a.test"},
		{"a.test", "HTTPS b.test", Refuse, "", "--allow b.test"},

		{"*", "A localhost", AnswerLoopback, "", ""},
		{"a.test", "A egressbox", AnswerLoopback, "", ""},
		{"*", "A app.localhost", AnswerLoopback, "", ""},
		{"app.localhost", "A app.localhost", FindAddresses, "app.localhost app.localhost.corp.test", "by app.localhost"},
		{"*", "PTR 1.113.0.203.in-addr.arpa", RefuseQuietly, "", "reverse lookups are never sent on"},
		{"*", "TXT data.ip6.arpa", RefuseQuietly, "", "reverse lookups are never sent on"},

		{"*.corp.test", "A db", FindAddresses, "db.corp.test", "--allow db"},
		{"*.corp.test", "A data.example", Refuse, "", "--allow data.example"},
		{"svc.ns.corp.test", "A svc.ns", FindAddresses, "svc.ns.corp.test", "--allow svc.ns"},
		{"db; deny *.corp.test", "A db", FindAddresses, "db", "denied by rule *.corp.test"},
		{"db.corp.test; deny db", "A db", Refuse, "", "denied by rule db"},

		{"a.test", "SRV _sip._tcp.a.test", FindRecords, "_sip._tcp.a.test _sip._tcp.a.test.corp.test", "by a.test"},
		{"a.test", "TXT _sip._tcp.a.test", Refuse, "", "--allow _sip._tcp.a.test"},
		{"a.test", "SRV _sip._data.a.test", Refuse, "", "--allow _sip._data.a.test"},
		{"*.site.test; deny a.site.test", "SRV _sip._tcp.a.site.test", Refuse, "", "denied by rule a.site.test"},
		{"a.test; deny *.a.test", "SRV _sip._tcp.a.test", Refuse, "", "denied by rule *.a.test"},
	} {
		l := start(t, compile(t, c.rules)).ask(c.question)
		var upstream []string
		for _, name := range l.Candidates {
			upstream = append(upstream, l.Service+string(name))
		}
		if l.Action != c.action || strings.Join(upstream, " ") != c.upstream || c.grounds != "" && grounds(l.Ruling) != c.grounds {
			t.Errorf("[%s] %s: action %d, upstream %q, %s", c.rules, c.question, l.Action, upstream, grounds(l.Ruling))
		}
	}
}

func TestServicesAreFew(t *testing.T) {
	j := start(t, compile(t, "a.test"))
	for i := range maxServices + 1 {
		l := j.ask(fmt.Sprintf("SRV _s%d._tcp.a.test", i))
		if want := i < maxServices; (l.Action == FindRecords) != want || (len(l.Candidates) > 0) != want {
			t.Errorf("service %d: %+v", i, l)
		}
	}
	if l := j.ask("SRV _s0._tcp.a.test"); l.Action != FindRecords {
		t.Errorf("a service that was asked for before: %+v", l)
	}
}

func TestAnswer(t *testing.T) {
	upstream := func(targets []policy.Name, to ...string) func(*Lookup) *Answer {
		return func(l *Lookup) *Answer {
			a := l.Answer(l.Name)
			a.Add(addrs(to...), targets)
			return a
		}
	}
	hostsFile := func(haveStandIns bool, to ...string) func(*Lookup) *Answer {
		return func(l *Lookup) *Answer { return l.HostsFileAnswer(l.Name, addrs(to...), haveStandIns) }
	}
	for _, c := range []struct {
		rules   string
		answer  func(*Lookup) *Answer
		told    []netip.Addr
		grounds string
	}{
		{"a.site.test", upstream(nil, "10.0.0.1", "::ffff:203.0.113.1"), addrs("10.0.0.1", "203.0.113.1"), "by a.site.test"},
		{"*.site.test", upstream(nil, "10.0.0.1", "203.0.113.1"), addrs("203.0.113.1"), "by *.site.test"},
		{"*.site.test", upstream(nil, "10.0.0.1", "10.0.0.2"), nil, "--allow-private 10.0.0.1/32"},
		{"a.site.test:81", upstream(nil, "127.0.0.1"), nil, "--allow localhost:81"},
		{"a.site.test; deny 203.0.113.1", upstream(nil, "203.0.113.1"), nil, "denied by rule 203.0.113.1"},
		{"a.site.test", upstream([]policy.Name{"cdn.test"}, "203.0.113.1"), addrs("203.0.113.1"), "by a.site.test"},
		{"a.site.test; deny cdn.test", upstream([]policy.Name{"b.test", "cdn.test"}, "203.0.113.1"), nil,
			"it is an alias of cdn.test, which is denied by rule cdn.test"},
		{"a.site.test", hostsFile(true, "127.0.0.1", "10.0.0.1"), addrs("10.0.0.1"), "by a.site.test"},
		{"a.site.test", hostsFile(true, "127.0.0.1"), addrs("250.250.0.1"), "by a.site.test"},
		{"a.site.test", hostsFile(false, "127.0.0.1"), nil, "--net relay"},
		{"*.site.test", hostsFile(true, "127.0.0.1"), nil, "--allow a.site.test"},
		{"*.site.test", (*Lookup).ProxyAnswer, addrs("250.250.0.1"), "by *.site.test"},
		{"b.test", (*Lookup).ProxyAnswer, nil, "--allow a.site.test"},
	} {
		j := start(t, compile(t, c.rules))
		l := j.ask("A a.site.test")
		told, ruling, err := j.Admit(c.answer(&l))
		if err != nil || !slices.Equal(told, c.told) || grounds(ruling) != c.grounds || len(j.fw.entries) != len(c.told) {
			t.Errorf("[%s] told %v, %s, %v; the firewall has %v; want %v, %s", c.rules, told, grounds(ruling), err, j.fw.entries, c.told, c.grounds)
		}
	}
}

func TestAnAnswerIsVettedAgainOnlyAfterAReload(t *testing.T) {
	j := start(t, compile(t, "a.test"))
	vet := func() *Answer {
		l := j.ask("A a.test")
		a := l.Answer(l.Name)
		a.Add(addrs("203.0.113.1", "203.0.113.2"), []policy.Name{"cdn.test"})
		return a
	}
	first, second := vet(), vet()
	for _, c := range []struct {
		answer *Answer
		rules  string
		told   []netip.Addr
	}{
		{first, "a.test; deny cdn.test", nil},
		{second, "a.test; deny 203.0.113.1", addrs("203.0.113.2")},
	} {
		if err := j.Reload(compile(t, c.rules)); err != nil {
			t.Fatal(err)
		}
		if told, _, err := j.Admit(c.answer); err != nil || !slices.Equal(told, c.told) {
			t.Errorf("after a reload to %s: told %v, %v", c.rules, told, err)
		}
	}
	j.expect(false, at("203.0.113.1:443"))
	j.expect(true, at("203.0.113.2:443"))

	// A wildcard reads the host's addresses whenever it judges an address. This one is refused, so nothing else does.
	reads := 0
	j = start(t, compile(t, "*.site.test").WithOwnAddrs(func() []netip.Addr { reads++; return nil }))
	l := j.ask("A a.site.test")
	a := l.Answer(l.Name)
	a.Add(addrs("10.0.0.1"), nil)
	vetting := reads
	if told, _, _ := j.Admit(a); told != nil || vetting == 0 || reads != vetting {
		t.Errorf("told %v, with %d reads to vet and %d to admit", told, vetting, reads-vetting)
	}
}
