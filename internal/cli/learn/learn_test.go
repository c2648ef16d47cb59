package learn

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/config"
	"github.com/egressbox/egressbox/policy"
)

const site, other = "203.0.113.10", "203.0.113.11"

func lookup(name string, addrs ...string) audit.Event {
	detail := &audit.Detail{}
	for _, addr := range addrs {
		detail.Answer = append(detail.Answer, netip.MustParseAddr(addr))
	}
	return audit.Event{Event: audit.DNS, Verdict: audit.Allow, Host: name, Detail: detail}
}

// flow takes the protocol "opaque" for TCP that fails the name check.
func flow(proto, addr string, port uint16, names ...string) audit.Event {
	return audit.Event{
		Event: audit.Close, Host: "named.test", Addr: netip.MustParseAddr(addr), Port: port, Proto: proto,
		Detail: &audit.Detail{Names: names, Opaque: proto == "opaque"},
	}
}

// learnFrom returns the learnt file, and the rules that are in force in it.
func learnFrom(t *testing.T, given string, events ...audit.Event) (text string, rules []string) {
	t.Helper()
	cfg := &policy.Config{}
	if given != "" {
		rule, err := policy.ParseAllow(given)
		if err != nil {
			t.Fatal(err)
		}
		cfg.Allow = []policy.Rule{rule}
	}
	var l Learner
	for _, e := range events {
		l.Observe(e)
	}
	learnt, err := l.Policy(cfg, "127.0.1.1 MyHost # this machine\n")
	if err != nil {
		t.Fatal(err)
	}
	file, err := NewDraft(&config.Given{Config: *cfg}, samePath).Finish(learnt)
	if err != nil {
		t.Fatal(err)
	}
	text = file.Text
	values, err := policy.ParseFile("learnt", []byte(text))
	if err != nil {
		t.Fatalf("%v in\n%s", err, text)
	}
	for _, v := range values {
		if v.Key != "allow" {
			t.Fatalf("key %s in\n%s", v.Key, text)
		}
		rules = append(rules, v.Text)
	}
	return text, rules
}

func TestLearntRules(t *testing.T) {
	type events = []audit.Event
	a := lookup("a.test", site)
	early := flow("tcp", site, 22)
	early.Host = ""
	for _, c := range []struct {
		name, given string
		events      events
		want        string
	}{
		{"nothing", "", nil, ""},
		{"ports join", "", events{a, flow("tcp", site, 443, "A.test"), flow("tcp", site, 22), flow("tcp", site, 443, "a.test")}, "a.test:22,443"},
		{"udp", "", events{a, flow("udp", site, 123)}, "udp://a.test:123"},
		{"not TLS on 443", "", events{a, flow("opaque", site, 443), flow("tcp", site, 443, "a.test")}, "tcp://a.test:443"},
		{"bare addresses", "", events{flow("tcp", site, 443, "a.test"), flow("opaque", "2001:db8::1", 80)}, "203.0.113.10:443 [2001:db8::1]:80"},
		{"by address, and outlasting a lookup", "", events{a, early}, "203.0.113.10:22 a.test:9"},
		{"only looked up", "", events{a, lookup("txt.test")}, "a.test:9 txt.test:9"},
		{"no such name", "", events{{Event: audit.DNS, Host: "no.test", Detail: &audit.Detail{Missing: true}}}, ""},
		{"shared address", "", events{a, lookup("b.test", site), flow("tcp", site, 443, "a.test")}, "a.test:443 b.test:9"},
		{"other name presented", "", events{a, lookup("b.test", other), flow("tcp", site, 443, "b.test")}, "a.test:443 b.test:443"},
		{"published port", "", events{{Event: audit.Close, Addr: netip.MustParseAddr(site), Port: 80}}, ""},
		{"given rule covers it", "a.test", events{a, flow("tcp", site, 443, "a.test")}, "a.test"},
		{"given wildcard stops short", "*.x.test", events{lookup("a.x.test", "10.0.0.1"), flow("tcp", "10.0.0.1", 443)}, "*.x.test a.x.test:443"},
		{"given HTTP rule stays", "GET https://a.test/*", events{a, flow("tcp", site, 443, "a.test")}, "GET https://a.test/*"},
		{"presented names do not open loopback", "", events{a, flow("tcp", site, 22, "localhost", "myhost", "x.localhost"), lookup("myhost")}, "a.test:22"},
		{"presented text does not widen", "", events{a, flow("tcp", site, 80, "*.b.test", "b.test:*", "\"]\nrw=[\"/", "10.0.0.1")}, "a.test:80"},
	} {
		if text, rules := learnFrom(t, c.given, c.events...); strings.Join(rules, " ") != c.want {
			t.Errorf("%s: want %s in\n%s", c.name, c.want, text)
		}
	}
}

func TestRefusalsBecomeComments(t *testing.T) {
	text, rules := learnFrom(t, "",
		audit.Event{Event: audit.Connect, Verdict: audit.Deny, Detail: &audit.Detail{Wanted: "[fd00::1]:80"}},
		audit.Event{Event: audit.Connect, Verdict: audit.Deny, Rule: "denied.test", Host: "denied.test"})
	if len(rules) != 0 || !strings.Contains(text, `# "[fd00::1]:80",`) || strings.Contains(text, "denied.test") {
		t.Error(text)
	}
}

func TestFloodIsBoundedAndSaidSo(t *testing.T) {
	var events []audit.Event
	for i := range 2 * maxEntries {
		events = append(events, lookup(fmt.Sprintf("n%d.test", i)))
	}
	if text, rules := learnFrom(t, "", events...); len(rules) != maxEntries || !strings.Contains(text, "INCOMPLETE") {
		t.Errorf("%d rules", len(rules))
	}
}

func FuzzHostileNames(f *testing.F) {
	for _, seed := range []string{"a.test", "*", "a.test\"]\nrw = [\"/", "localhost", "0x7f.1", "ａ.test"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		_, rules := learnFrom(t, "", lookup(name), lookup("a.test", site), flow("tcp", site, 80, name),
			audit.Event{Verdict: audit.Deny, Detail: &audit.Detail{Wanted: name}})
		if len(rules) > 2 || slices.ContainsFunc(rules, func(rule string) bool {
			host, port, _ := strings.Cut(rule, ":")
			_, err := policy.ParseName(host)
			return err != nil || host == "localhost" || port != "80" && port != "9"
		}) {
			t.Errorf("%q gave %q", name, rules)
		}
	})
}

func TestOutputLosesNothingAndFollowsNoLink(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir, err := filepath.EvalSymlinks(t.TempDir())
	check(err)
	t.Chdir(dir)
	check(os.Mkdir("d", 0o700))
	check(os.WriteFile("victim", []byte("safe"), 0o600))
	out, err := OpenOutput(dir + "/d/p")
	check(err)
	defer out.Close()
	check(os.Symlink("../victim", "d/p")) // as the command might, while it runs
	for _, text := range []string{"first", "second"} {
		_, err := out.Write(text, 0o600)
		check(err)
	}
	for name, want := range map[string]string{"victim": "safe", "d/p": "second", "d/p.bak2": "first"} {
		if got, err := os.ReadFile(name); string(got) != want {
			t.Errorf("%s holds %q, %v", name, got, err)
		}
	}
	check(os.Rename("d", "moved"))
	check(os.Mkdir("d", 0o700))
	if _, err := out.Write("third", 0o600); err == nil {
		t.Error("wrote although another directory has taken the name")
	}
}
