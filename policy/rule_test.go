package policy

import (
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"
)

// compileRules builds a policy from lines: "deny RULE", "private CIDR", "own ADDR", or else an allow rule.
func compileRules(lines ...string) (*Policy, error) {
	var allow, deny []Rule
	var private []netip.Prefix
	var own []netip.Addr
	for _, line := range lines {
		var r Rule
		var err error
		switch word, rest, _ := strings.Cut(line, " "); word {
		case "private":
			private = append(private, netip.MustParsePrefix(rest))
		case "own":
			own = append(own, netip.MustParseAddr(rest))
		case "deny":
			r, err = ParseDeny(rest)
			deny = append(deny, r)
		default:
			r, err = ParseAllow(line)
			allow = append(allow, r)
		}
		if err != nil {
			return nil, err
		}
	}
	p, err := New(allow, deny, private)
	if err != nil {
		return nil, err
	}
	return p.WithOwnAddrs(func() []netip.Addr { return own }), nil
}

// policyOf is compileRules for lines joined by "; ".
func policyOf(tb testing.TB, rules string) *Policy {
	tb.Helper()
	var lines []string
	if rules != "" {
		lines = strings.Split(rules, "; ")
	}
	p, err := compileRules(lines...)
	if err != nil {
		tb.Fatal(err)
	}
	return p
}

func TestNamesAreMadeCanonical(t *testing.T) {
	for in, want := range map[string]Name{
		"WWW.Site.Test.":     "www.site.test",
		"db":                 "db",
		"bücher.test":        "xn--bcher-kva.test",
		"XN--BCHER-KVA.test": "xn--bcher-kva.test",
		"faß.test":           "xn--fa-hia.test",
		"ｗww。site.test":      "www.site.test",
		"_sip._tcp.a.test":   "_sip._tcp.a.test",
		"r3---sn-a.test":     "r3---sn-a.test",
		"1.2.3.4.test":       "1.2.3.4.test",
		"0xygen":             "0xygen",
	} {
		if got, err := ParseName(in); got != want {
			t.Errorf("ParseName(%q) = %q, %v; want %q", in, got, err, want)
		}
	}
}

func TestOddNamesAreRefused(t *testing.T) {
	for _, in := range []string{
		"", ".", "a..test", ".a.test", "a.test..", "-a.test", "a b.test", "a.test\x00.b.test", "a.test\n", "a/b", "a.test:80",
		"[a.test]", "a%2etest", `a\.test`, "*.a.test", "u@a.test", "a\xff.test", "xn--a.test", "xn--abc-.test", "a／b.test",
		"0x7f.1", "2130706433", "010.0.0.1", "127.1", "0x7f000001", "1.2.3.0X4", "1.2.3.4", "1.2.3.4.", "１.２.３.４",
		strings.Repeat("a", 64) + ".test", strings.Repeat("a.", 127) + "a",
	} {
		if got, err := ParseName(in); err == nil {
			t.Errorf("ParseName(%q) = %q, want an error", in, got)
		}
	}
}

func TestBadRulesNameTheValueAndTheFix(t *testing.T) {
	for rule, fix := range map[string]string{
		"":                            "host is missing",
		":443":                        "host is missing",
		"api.internal:99999":          "1 to 65535",
		"api.internal:0":              "1 to 65535",
		"api.internal:0443":           "1 to 65535",
		"api.internal:+443":           "1 to 65535",
		"api.internal:":               "1 to 65535",
		"api.internal:https":          "1 to 65535",
		"api.internal:90-80":          "80-90",
		"api.internal:80:443":         "HOST:PORT,PORT",
		"a.test b.test":               "a rule of its own",
		"GET a.test":                  "GET,HEAD https://",
		"a.test/v1":                   "https://HOST/PATH",
		"a.test\x00":                  "control character",
		"ftp://a.test":                "HOST:PORT",
		"udp://a.test":                "udp://HOST:PORT",
		"tcp://a.test":                "tcp://HOST:PORT",
		"https://a.test@b.test/":      "up to the @",
		`https://a.test\.b.test/`:     "cannot be part of a name",
		"*.com":                       "*.example.com",
		"*.co.uk":                     "*.example.co.uk",
		"*.ck":                        "*.example.ck",
		"*.za":                        "*.example.za",
		"*.рф":                        "anyone can register",
		"a*b.test":                    "*.example.com",
		"*.*.test":                    "*.example.com",
		"10.0.0.*":                    "10.1.0.0/16",
		".site.test":                  "*.NAME",
		"0x7f.1:80":                   "four numbers",
		"2130706433":                  "four numbers",
		"010.0.0.1":                   "leading zeros",
		"10.1.2.3/16:80":              "10.1.0.0/16 for the range or 10.1.2.3",
		"10.0.0.0/33":                 "ADDRESS/LENGTH",
		"https://10.0.0.0/8":          "without the scheme",
		"[fe80::1%eth0]:80":           "zone",
		"[a.test]:80":                 "IPv6",
		"[::1]x:80":                   "IPv6",
		"2001:db8::1:443":             "[2001:db8::1]:443",
		"0.0.0.0:80":                  "never dialled",
		"[::]:80":                     "never dialled",
		"udp://224.0.0.251:5353":      "never dialled",
		"192.0.0.1:53":                "never dialled",
		"[64:ff9b::127.0.0.1]:80":     "never dialled",
		"localhost:*":                 "localhost:5432",
		"127.0.0.1:1-2000":            "localhost:5432",
		"GET https://*/x":             "needs a host",
		"https://a.test/?q=1":         "query",
		"https://a.test/x#y":          "query",
		"https://a.test/v1/../x":      "dot segment",
		"https://a.test/a%252Fb":      "encoded twice",
		"https://a.test/**":           "single stars",
		"CONNECT https://a.test/*":    "HOST:PORT",
		"GET,,HEAD https://a.test/x*": "GET,HEAD https://",
	} {
		_, err := ParseAllow(rule)
		if err == nil || !strings.Contains(err.Error(), fmt.Sprintf("%q", rule)) || !strings.Contains(err.Error(), fix) {
			t.Errorf("ParseAllow(%q): %v; want an error that quotes it and says %q", rule, err, fix)
		}
	}
}

func TestBadPoliciesAreRefused(t *testing.T) {
	for rules, want := range map[string]string{
		"GET https://a.site.test/v1/*; a.site.test":         "pointless",
		"GET https://a.site.test/v1/*; *.site.test:400-500": "pointless",
		"GET https://a.site.test/v1/*; tcp://*:443":         "pointless",
		"GET https://*.a.site.test/*; *.site.test":          "pointless",
		"GET https://*.site.test/*; *.site.test":            "pointless",
		"GET http://10.0.0.5/x; 10.0.0.0/8":                 "pointless",
		"GET http://localhost:81/x; 127.0.0.1:81":           "pointless",
		"GET https://a.site.test/v1/*; 0.0.0.0/0:443":       "pointless",
		"GET https://a.site.test/v1/*; udp://*:443":         "pointless",
		"a.test; deny DELTE https://a.test/*":               "DELTE is not a known HTTP method",
		"block https://a.test/":                             "BLOCK is not a known HTTP method",
		"localhost:1-200; localhost:201-400":                "loopback ports",
		"private 127.0.0.0/8":                               "loopback",
		"private 169.254.0.0/16":                            "link-local",
		"private 203.0.113.0/24":                            "public",
		"private 10.1.2.3/16":                               "start of a range",
	} {
		if _, err := compileRules(strings.Split(rules, "; ")...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v; want an error that says %q", rules, err, want)
		}
	}
	rule, _ := ParseAllow("a.test")
	if _, err := New(nil, []Rule{rule}, nil); err == nil {
		t.Error("an allow rule, which covers two ports, was taken as a deny rule")
	}
	if _, err := New(make([]Rule, MaxRules+1), nil, nil); err == nil || !strings.Contains(err.Error(), "250000") {
		t.Errorf("past the cap: %v", err)
	}
}

func TestWarnings(t *testing.T) {
	for rule, want := range map[string]string{
		"api.internal:443":       "",
		"*.site.test":            "",
		"*.example.co.uk":        "",
		"*.home.arpa":            "",
		"GET https://a.test/*":   "",
		"*.github.io":            "anyone can get a name",
		"*.amazonaws.com":        "anyone can get a name",
		"*.internal":             "top-level domain",
		"*:443":                  "every public host",
		"0.0.0.0/0":              "private",
		"a.test:*":               "every port",
		"udp://203.0.113.53:53":  "DNS",
		"proxy.internal:3128":    "proxy",
		"udp://a.test:443":       "QUIC",
		"GET https://site.test/": "only the path /",
	} {
		r, err := ParseAllow(rule)
		got := strings.Join(r.Warnings(), "\n")
		if err != nil || !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s: warnings %q, error %v; want %q", rule, got, err, want)
		}
	}
}

func TestNeedsRelay(t *testing.T) {
	for rule, want := range map[string]bool{
		"a.test": false, "tcp://a.test:22": false, "https://a.test/": false, "10.0.0.0/8": false,
		"https://a.test/x": true, "localhost:80": true, "127.0.0.2:80": true,
	} {
		if r, err := ParseAllow(rule); err != nil || r.NeedsRelay() != want {
			t.Errorf("%s: NeedsRelay = %v, error %v", rule, r.NeedsRelay(), err)
		}
	}
}

func manyRules(n int) []string {
	lines := make([]string, n)
	for i := range lines {
		lines[i] = fmt.Sprintf("host%d.site%d.test:443", i, i%1000)
	}
	return lines
}

func BenchmarkCompile100000(b *testing.B) {
	lines := manyRules(100_000)
	for b.Loop() {
		if _, err := compileRules(lines...); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkSpans100000(b *testing.B) {
	lines := make([]string, 100_000)
	for i := range lines {
		lines[i] = fmt.Sprintf("11.%d.%d.%d:443", i>>15, i>>7&255, i%128*2)
	}
	for b.Loop() {
		p, err := compileRules(lines...)
		if err != nil || len(p.Spans()) != len(lines) {
			b.Fatal("not one span for each rule:", err)
		}
	}
}

func BenchmarkDecide(b *testing.B) {
	for _, n := range []int{1, 100_000} {
		p := policyOf(b, strings.Join(manyRules(n), "; "))
		d := destOf(b, "host0.site0.test:443 203.0.113.10")
		b.Run(fmt.Sprint(n, " rules"), func(b *testing.B) {
			for b.Loop() {
				p.Decide(d)
			}
		})
	}
}

func TestZeroRuleIsHarmlessAndRefused(t *testing.T) {
	zero := reflect.ValueOf(Rule{})
	for i := range zero.NumMethod() {
		var arguments []reflect.Value
		for argument := range zero.Method(i).Type().Ins() {
			arguments = append(arguments, reflect.Zero(argument))
		}
		if got := zero.Method(i).Call(arguments)[0]; !got.IsZero() {
			t.Errorf("%s gives %v", zero.Type().Method(i).Name, got)
		}
	}
	for _, lists := range [][2][]Rule{{{{}}, nil}, {nil, {{}}}} {
		if _, err := New(lists[0], lists[1], nil); err == nil || !strings.Contains(err.Error(), "zero Rule") {
			t.Errorf("New: %v", err)
		}
	}
}
