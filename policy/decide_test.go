package policy

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

// destOf reads "DEST [ADDRESS [hosts]]": a destination, what its name resolved to, and whether by the hosts file.
func destOf(tb testing.TB, s string) Dest {
	tb.Helper()
	fields := strings.Fields(s)
	d, err := ParseDest(fields[0])
	if err != nil {
		tb.Fatal(err)
	}
	if len(fields) > 1 {
		d.Addr, d.HostsFile = netip.MustParseAddr(fields[1]), len(fields) > 2
	}
	return d
}

type twins struct {
	rules            string
	allowed, refused string // destinations, joined by ", "
}

func checkTwins(t *testing.T, adapt func(*Policy) *Policy, cases []twins) {
	t.Helper()
	for _, c := range cases {
		p := policyOf(t, c.rules)
		if adapt != nil {
			p = adapt(p)
		}
		for want, dests := range map[bool]string{true: c.allowed, false: c.refused} {
			for dest := range strings.SplitSeq(dests, ", ") {
				if dest == "" {
					continue
				}
				if got := p.Decide(destOf(t, dest)); got.Allow != want || want == (got.Reason != "") {
					t.Errorf("[%s] %s: %+v", c.rules, dest, got)
				}
			}
		}
	}
}

func TestRuleForms(t *testing.T) {
	checkTwins(t, nil, []twins{
		{"", "", "a.test:443, 203.0.113.10:80, localhost:80"},
		{"api.internal:443", "API.internal.:443", "api.internal:80, udp://api.internal:443, x.api.internal:443, xapi.internal:443"},
		{"db:5432,6000-6010", "db:5432, db:6000, db:6010", "db:5433, db:5999, db:6011"},
		{"host:*", "host:1, host:65535", "udp://host:53"},
		{" www.site.test ", "www.site.test:80, www.site.test:443", "www.site.test:8080"},
		{"*.site.test", "a.site.test:80, a.b.site.test:443", "site.test:443, asite.test:443, a.site.test.evil.test:443"},
		{"*:443", "a.test:443, 203.0.113.10:443, [2001:db8::1]:443", "a.test:80, udp://a.test:443"},
		{"10.1.0.0/16:5432", "10.1.255.255:5432, db:5432 10.1.0.9", "10.2.0.0:5432, 10.1.0.1:80, db:5432"},
		{"[2001:db8::1]:443", "[2001:db8::1]:443", "[2001:db8::2]:443"},
		{"[2001:db8::]/64:1; [2001:db8::/64]:2; 2001:db8::/64:3; 2001:db8::a", "[2001:db8::5]:1, [2001:db8::5]:2, [2001:db8::5]:3, [2001:db8::a]:80", "[2001:db8:0:1::5]:1"},
		{"localhost:5432", "localhost:5432, 127.0.0.1:5432, [::1]:5432", "localhost:5433, 127.0.0.2:5432"},
		{"udp://ntp.test:123", "udp://ntp.test:123", "ntp.test:123"},
		{"HTTPS://www.site.test/", "www.site.test:443", "www.site.test:80"},
		{"http://www.site.test; https://a.test:8443", "www.site.test:80, a.test:8443", "www.site.test:443, a.test:443"},
		{"bücher.test", "xn--bcher-kva.test:443", "bucher.test:443"},
	})
}

func TestDenyWins(t *testing.T) {
	checkTwins(t, nil, []twins{
		{"*.site.test:*; udp://*:*; deny a.site.test", "b.site.test:22, udp://b.site.test:53", "a.site.test:22, udp://a.site.test:53"},
		{"a.test:*; udp://a.test:*; deny a.test:443", "a.test:80", "a.test:443, udp://a.test:443"},
		{"a.test:*; udp://a.test:*; deny udp://a.test", "a.test:443", "udp://a.test:443"},
		{"a.test:*; udp://a.test:*; deny tcp://a.test:443", "udp://a.test:443", "a.test:443"},
		{"a.test; deny 203.0.113.0/28", "a.test:443 203.0.113.16", "a.test:443 203.0.113.15"},
		{"203.0.113.0/24; deny *.test", "203.0.113.1:80", "a.test:80 203.0.113.1"},
		{"*:*; deny *.com", "a.test:1", "a.com:1"},
		{"10.0.0.0/8:*; a.test:*; deny *:25", "10.0.0.1:26", "10.0.0.1:25, a.test:25"},
		{"dev.test:1,2; deny localhost:1", "dev.test:2 127.0.1.1 hosts", "dev.test:1 127.0.1.1 hosts"},
	})
}

func TestNamesDoNotLeadInward(t *testing.T) {
	checkTwins(t, nil, []twins{
		{"a.test; own 203.0.113.2", "a.test:80 10.0.0.5, a.test:80 fd00::5, a.test:80 203.0.113.2, a.test:80 127.0.0.1 hosts",
			"a.test:80 127.0.0.1, a.test:80 ::1, a.test:80 169.254.7.7, a.test:80 169.254.7.7 hosts, a.test:80 fe80::1, a.test:80 0.0.0.0 hosts"},
		{"*.site.test; *; own 203.0.113.2", "a.site.test:80 203.0.113.10, a.site.test:80 192.0.2.1, a.site.test:80 198.18.0.1, 172.32.0.0:80",
			"a.site.test:80 10.0.0.5, a.site.test:80 172.31.0.1, a.site.test:80 192.168.0.1, a.site.test:80 100.64.0.1, a.site.test:80 fd00::5, " +
				"a.site.test:80 203.0.113.2, a.site.test:80 127.0.0.1 hosts, 10.0.0.5:80, 203.0.113.2:80, localhost:80, 240.0.0.1:80"},
		{"*.site.test; private 10.1.0.0/16; own 10.1.0.2", "a.site.test:80 10.1.0.5", "a.site.test:80 10.2.0.5, a.site.test:80 10.1.0.2, 10.1.0.5:80"},
		{"*; private 0.0.0.0/0", "10.0.0.1:80", "127.0.0.1:80, 169.254.7.7:80, 100.100.100.200:80"},
		{"0.0.0.0/0; ::/0; 100.64.0.0/10; fd00::/8; 169.0.0.0/8; a.test", "10.0.0.1:80, 100.100.100.201:80, [fd00::1]:80",
			"127.0.0.1:80, [::1]:80, 169.254.7.7:80, [fe80::1]:80, 100.100.100.200:80, 168.63.129.16:80, 192.0.0.192:80, [fd00:ec2::254]:80, " +
				"[fd20:ce::254]:80, a.test:80 100.100.100.200, 0.0.0.0:80, 0.1.2.3:80, [::]:80, 224.0.0.1:80, 255.255.255.255:80, [ff02::1]:80, " +
				"192.0.0.1:80, [fd65:6772:6573::1]:80, 250.250.0.1:80, [::10.0.0.1]:80, [2001::1]:80"},
		{"169.254.0.0/16; 100.100.100.200; [fd00:ec2::254]; 127.0.0.0/8:81", "169.254.7.7:80, 100.100.100.200:80, [fd00:ec2::254]:80, 127.9.9.9:81", "[::1]:81"},
	})
	checkTwins(t, (*Policy).GuardingOwnAddrs, []twins{
		{"10.0.0.0/8:80; 10.0.0.2:81; a.test:82; own 10.0.0.2", "10.0.0.3:80, 10.0.0.2:81, a.test:82 10.0.0.2", "10.0.0.2:80"},
	})
}

func TestEmbeddedAddressesAreJudgedAsIPv4(t *testing.T) {
	checkTwins(t, nil, []twins{
		{"a.test; *; ::/0; own 203.0.113.2; deny 203.0.113.20", "[::ffff:203.0.113.10]:80, [64:ff9b::203.0.113.10]:80, [2002:cb00:710a::1]:80",
			"[::ffff:203.0.113.20]:80, [64:ff9b::203.0.113.20]:80, [2002:cb00:7114::1]:80, a.test:80 ::ffff:127.0.0.1, " +
				"a.test:80 64:ff9b::127.0.0.1, a.test:80 2002:a9fe:707::1, [64:ff9b::10.0.0.1]:80, [::ffff:10.0.0.1]:80"},
		{"*; own 203.0.113.2", "", "[64:ff9b::203.0.113.2]:80"},
		{"*; deny [64:ff9b::203.0.113.20]; deny [::ffff:198.51.100.0]/120; deny 2002::/16", "203.0.113.10:80", "203.0.113.20:80, 198.51.100.7:80, [2002:cb00:710a::1]:80"},
		{"[::ffff:203.0.113.10]", "203.0.113.10:80", "[2002:cb00:710a::1]:80"},
	})
}

func TestLearning(t *testing.T) {
	checkTwins(t, (*Policy).Learning, []twins{
		{"localhost:81; deny b.test; private 10.0.0.0/8", "a.test:22, udp://a.test:1 10.0.0.5, 203.0.113.10:9, localhost:81",
			"b.test:443, 10.0.0.5:80, localhost:80, a.test:80 127.0.0.1 hosts, a.test:80 169.254.7.7"},
	})
	if got := policyOf(t, "").Learning().Decide(destOf(t, "a.test:443 10.0.0.5")); got.Check != CheckDenied {
		t.Errorf("learning must read names without demanding one: %+v", got)
	}
}

func TestFixIsTheFlagThatAllows(t *testing.T) {
	for _, c := range []struct{ rules, dest, fix string }{
		{"api.internal:443", "api.internal:8080 10.77.0.5", "--allow api.internal:8080"},
		{"", "udp://ntp.test:123", "--allow udp://ntp.test:123"},
		{"", "[2001:db8::20]:80", "--allow '[2001:db8::20]:80'"},
		{"", "127.0.0.1:8123", "--allow localhost:8123"},
		{"*.site.test", "a.site.test:80 10.77.0.5", "--allow-private 10.77.0.5/32"},
		{"*.site.test; own 10.0.0.2", "a.site.test:80 10.0.0.2", "--allow a.site.test:80"},
		{"*.site.test", "a.site.test:80 127.0.0.1 hosts", "--allow a.site.test:80"},
		{"a.test", "a.test:80 169.254.7.7", "--allow 169.254.7.7:80"},
		{"a.test", "a.test:80 0.0.0.0", ""},
		{"a.test; deny a.test:80", "a.test:80", ""},
	} {
		d := destOf(t, c.dest)
		if got := policyOf(t, c.rules).Decide(d); got.Allow || got.Fix != c.fix {
			t.Errorf("[%s] %s: %+v; want the fix %q", c.rules, c.dest, got, c.fix)
		}
		if c.fix != "" && !policyOf(t, strings.TrimPrefix(c.rules+"; "+fixAsLine(c.fix), "; ")).Decide(d).Allow {
			t.Errorf("[%s] %s: still refused with %s", c.rules, c.dest, c.fix)
		}
	}
}

func fixAsLine(fix string) string {
	return strings.NewReplacer("--allow-private", "private", "--allow ", "", "'", "").Replace(fix)
}

func TestLookup(t *testing.T) {
	p := policyOf(t, "*.site.test; udp://ntp.test:123; GET https://api.test/x; 10.0.0.0/8; deny a.site.test:80; deny b.site.test:80,443; deny c.test; deny d.test:22")
	for name, want := range map[Name]Decision{
		"a.site.test": {Allow: true, Rule: "*.site.test"},
		"ntp.test":    {Allow: true, Rule: "udp://ntp.test:123", Exact: true},
		"api.test":    {Allow: true, Rule: "GET https://api.test/x", Exact: true},
		"b.site.test": {Rule: "b.site.test:80,443", Reason: "denied by rule b.site.test:80,443"},
		"c.test":      {Rule: "c.test", Reason: "denied by rule c.test"},
		"d.test":      {Reason: "no rule allows it", Fix: "--allow d.test"},
	} {
		if got := p.Lookup(name); got != want {
			t.Errorf("%s: %+v, want %+v", name, got, want)
		}
	}
}

func TestCheck(t *testing.T) {
	for _, c := range []struct {
		rules string
		want  Check
	}{
		{"a.test", CheckName},
		{"*.test", CheckName},
		{"tcp://a.test:443; deny b.test", CheckNone},
		{"a.test; 203.0.113.0/24", CheckNone},
		{"*; deny 198.51.100.0/24", CheckNone},
		{"*; deny b.test", CheckDenied},
		{"203.0.113.0/24; deny POST https://b.test/", CheckDenied},
		{"tcp://a.test:443; deny POST https://a.test/", CheckName},
	} {
		if got := policyOf(t, c.rules).Decide(destOf(t, "a.test:443 203.0.113.10")); !got.Allow || got.Check != c.want {
			t.Errorf("[%s]: %+v, want check %d", c.rules, got, c.want)
		}
	}
}

func TestSpans(t *testing.T) {
	p := policyOf(t, "a.test; localhost:80; 10.0.0.0/8:1-9; udp://10.0.0.0/9:5; deny 10.0.0.7; deny 10.200.0.0/16:5")
	want := "[{10.0.0.0 10.0.0.6 {[{1 9}] [{5 5}]}} {10.0.0.8 10.127.255.255 {[{1 9}] [{5 5}]}} {10.128.0.0 10.199.255.255 {[{1 9}] []}} " +
		"{10.200.0.0 10.200.255.255 {[{1 4} {6 9}] []}} {10.201.0.0 10.255.255.255 {[{1 9}] []}}]"
	if got := fmt.Sprint(p.Spans()); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestLoopbackSockets(t *testing.T) {
	p := policyOf(t, "localhost:1-3; 127.0.0.1:1; udp://127.0.0.2:4; 127.0.0.0/8:3; 0.0.0.0/0:9; deny localhost:2")
	want := "[{127.0.0.1 1 tcp} {::1 1 tcp} {::1 3 tcp} {127.0.0.2 4 udp} {0.0.0.0 3 tcp}]"
	if got := fmt.Sprint(p.Loopback()); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestRulingsHaveTheirRulesTyped(t *testing.T) {
	p := policyOf(t, "*.site.test; tcp://db.test:5432; GET https://api.test/x; GET https://api.test/y; deny a.site.test")
	request := func(path string) Ruling {
		return p.RuleOnRequest(Request{Name: "api.test", Port: 443, TLS: true, Method: "GET", Path: path})
	}
	for _, c := range []struct {
		got                 Ruling
		by, wanted, fix     string
		denied, uninspected bool
	}{
		{got: p.RuleOn(destOf(t, "b.site.test:443")), by: "*.site.test"},
		{got: p.RuleOn(destOf(t, "db.test:5432")), by: "tcp://db.test:5432", uninspected: true},
		{got: p.RuleOnHost(Dest{Name: "a.site.test"}), by: "a.site.test", denied: true},
		{got: p.RuleOn(destOf(t, "[2001:db8::1]:22")), wanted: "[2001:db8::1]:22", fix: "--allow '[2001:db8::1]:22'"},
		{got: p.RuleOnHost(Dest{Name: "b.site.test", Addr: destOf(t, "10.0.0.1:1").Addr}), fix: "--allow-private 10.0.0.1/32"},
		{got: request("/y"), by: "GET https://api.test/y"},
		{got: request("/z"), wanted: "GET https://api.test/z", fix: "--allow 'GET https://api.test/z'"},
	} {
		r := c.got
		if r.By.String() != c.by || r.Rule != c.by || r.Wanted != c.wanted || r.Fix != c.fix || r.Denied() != c.denied || r.By.Uninspected() != c.uninspected {
			t.Errorf("%+v", c)
		}
	}
}
