package judge

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/internal/egress/namecheck"
	"github.com/egressbox/egressbox/policy"
)

var (
	direct       = Means{}
	intercepting = Means{HasSecret: func(host string) bool { return host == "secret.test" }}
	proxied      = Means{Proxied: func(host string) bool { return host != "b.test" && host != "203.0.113.9" }}
)

// shared returns a judge that has answered a.test, b.test and secret.test with one address, as far as the rules allow.
func shared(t *testing.T, rules string) fixture {
	j := start(t, compile(t, rules))
	for _, name := range []policy.Name{"secret.test", "b.test", "a.test"} {
		j.answer(name, "203.0.113.1")
	}
	return j
}

func (f fixture) open(port uint16, means Means) *Connection {
	f.t.Helper()
	c, refusal := f.Open(netip.AddrPortFrom(addrs("203.0.113.1")[0], port), policy.TCP, means)
	if refusal != nil {
		f.t.Fatal(refusal)
	}
	return c
}

func hello(name string) namecheck.Claim { return namecheck.Claim{Protocol: namecheck.TLS, Host: name} }
func get(name string) namecheck.Claim   { return namecheck.Claim{Protocol: namecheck.HTTP, Host: name} }
func tunnel(name string, port uint16) namecheck.Claim {
	return namecheck.Claim{Protocol: namecheck.HTTP, Host: name, Port: port}
}

// outcome is "pass", or the refusal's grounds.
func outcome(refusal *Refusal) string {
	if refusal == nil {
		return "pass"
	}
	return grounds(refusal.Ruling)
}

func TestOpen(t *testing.T) {
	modes := map[namecheck.Mode]string{namecheck.Strict: "strict", namecheck.Wary: "wary", namecheck.Lenient: "lenient"}
	for _, c := range []struct {
		rules string
		proto policy.Proto
		port  uint16
		means Means
		want  string
	}{
		{"a.test", policy.TCP, 443, direct, "strict"},
		{"a.test", policy.TCP, 22, direct, "--allow a.test:22"},
		{"a.test:22", policy.TCP, 22, direct, "lenient"},
		{"tcp://a.test:443", policy.TCP, 443, direct, "unread"},
		{"203.0.113.1", policy.TCP, 443, direct, "unread"},
		{"203.0.113.1; deny bad.test", policy.TCP, 443, direct, "wary"},
		{"203.0.113.1:22; deny bad.test", policy.TCP, 22, direct, "lenient"},
		{"203.0.113.1", policy.TCP, 443, intercepting, "wary"},
		{"TCP://203.0.113.1:443", policy.TCP, 443, intercepting, "unread"},
		{"GET https://a.test:8443/x", policy.TCP, 8443, intercepting, "strict"},
		{"tcp://a.test:443; GET https://b.test/x", policy.TCP, 443, intercepting, "lenient"},
		{"a.test:8443; GET https://b.test:8443/x", policy.TCP, 8443, intercepting, "wary"},
		{"udp://a.test:443", policy.UDP, 443, intercepting, "unread"},
		{"udp://a.test:443", policy.UDP, 443, proxied, "UDP cannot go through the proxy"},
		{"udp://b.test:443", policy.UDP, 443, proxied, "unread"},
	} {
		conn, refusal := shared(t, c.rules).Open(netip.AddrPortFrom(addrs("203.0.113.1")[0], c.port), c.proto, c.means)
		got := "unread"
		if mode, checked := conn.Scrutiny(); refusal != nil {
			got = outcome(refusal)
		} else if checked {
			got = modes[mode]
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("[%s] %s port %d: %s, want %s", c.rules, c.proto, c.port, got, c.want)
		}
	}
}

func TestPresent(t *testing.T) {
	type claims = []namecheck.Claim
	for _, c := range []struct {
		rules  string
		port   uint16
		means  Means
		claims claims // all but the last must pass
		want   string
	}{
		{"a.test", 443, direct, claims{hello("A.test.")}, "pass"},
		{"a.test", 443, direct, claims{hello("c.test")}, "--allow c.test:443"},
		{"a.test", 80, direct, claims{get("a.test"), get("c.test")}, "--allow c.test:80"},
		{"a.test", 443, direct, claims{hello("")}, "--allow tcp://a.test:443"},
		{"a.test", 80, direct, claims{get("")}, "--allow tcp://a.test:80"},
		{"a.test:5432", 5432, direct, claims{hello("")}, "pass"},
		{"*; deny bad.test", 443, direct, claims{hello("bad.test")}, "denied by rule bad.test"},

		{"a.test:80,22", 80, direct, claims{tunnel("a.test", 22)}, "pass"},
		{"a.test", 80, direct, claims{tunnel("a.test", 22)}, "--allow a.test:22"},
		{"*; deny bad.test", 80, direct, claims{tunnel("c.test", 22)}, "pass"},
		{"*; deny c.test:22", 80, direct, claims{tunnel("c.test", 22)}, "denied by rule c.test:22"},
		{"*; deny bad.test; deny 198.51.100.1", 80, direct, claims{tunnel("::ffff:198.51.100.1", 22)}, "denied by rule 198.51.100.1"},
		{"*; deny bad.test", 80, direct, claims{tunnel("2001:db8::1%eth0", 22)}, "--allow tcp://a.test:80"},
		{"a.test:80; GET https://a.test/x", 80, intercepting, claims{tunnel("a.test", 443)}, "HTTP rules cannot be applied inside"},

		{"GET https://a.test/x", 443, intercepting, claims{hello("a.test")}, "hand over a.test"},
		{"GET https://a.test/x", 443, intercepting, claims{hello("")}, "HTTP rules apply to this host, and its TLS hello"},
		{"GET https://a.test/x", 443, direct, claims{hello("a.test")}, "HTTP rules that were added by a reload"},
		{"GET https://203.0.113.1/x", 443, intercepting, claims{hello("")}, "hand over 203.0.113.1"},
		{"a.test; GET http://b.test/x", 80, intercepting, claims{get("a.test"), get("b.test")}, "requests to this host are inspected"},
		{"a.test; GET https://b.test/x", 443, intercepting, claims{hello("a.test")}, "fronts b.test"},
		{"tcp://a.test:443; GET https://b.test/x", 443, intercepting, claims{hello("b.test")}, "hand over b.test"},
		{"tcp://a.test:80; GET http://b.test/x", 80, intercepting, claims{get("c.test")}, "pass"},
		{"secret.test", 443, intercepting, claims{hello("Secret.test")}, "hand over secret.test"},
		{"secret.test", 80, intercepting, claims{get("secret.test")}, "pass"},
	} {
		conn := shared(t, c.rules).open(c.port, c.means)
		for i, claim := range c.claims {
			p, refusal := conn.Present(claim)
			got, want := outcome(refusal), "pass"
			if p.HandOver {
				got = "hand over " + p.Host
			} else if p.Fronted != "" {
				got = "fronts " + string(p.Fronted)
			}
			if i == len(c.claims)-1 {
				want = c.want
			}
			if !strings.HasPrefix(got, want) {
				t.Errorf("[%s] %+v on port %d: %s, want %s", c.rules, claim, c.port, got, want)
			}
		}
	}
}

func TestRecheck(t *testing.T) {
	const stricter = "the new policy checks this connection more closely"
	present := func(claims ...namecheck.Claim) func(*Connection) {
		return func(c *Connection) {
			for _, claim := range claims {
				if _, refusal := c.Present(claim); refusal != nil {
					t.Fatal(refusal)
				}
			}
		}
	}
	glance := func(first string) func(*Connection) { return func(c *Connection) { c.Glance([]byte(first)) } }
	detour := func(c *Connection) {
		if refusal := c.Reached(addrs("203.0.113.2")[0]); refusal != nil {
			t.Fatal(refusal)
		}
	}
	var many []namecheck.Claim
	for i := range maxClaims {
		many = append(many, get(fmt.Sprintf("n%d.test", i)))
	}
	for _, c := range []struct {
		before, after string
		port          uint16
		did           func(*Connection)
		want          string
	}{
		{"a.test", "a.test; c.test", 443, present(hello("a.test")), "pass"},
		{"a.test", "c.test", 443, present(), "--allow a.test:443"},
		{"a.test; c.test", "a.test", 80, present(get("a.test"), get("c.test")), "--allow c.test:80"},
		{"a.test", "GET https://a.test/x", 443, present(hello("a.test")), stricter},
		{"GET https://a.test/x", "GET https://a.test/y", 443, present(hello("a.test")), "pass"},
		{"*; deny bad.test", "*; deny worse.test", 80, present(many[1:]...), "pass"},
		{"*; deny bad.test", "*; deny worse.test", 80, present(many...), stricter},
		{"tcp://a.test:22", "a.test:22", 22, glance("\x00\x01binary\r\n"), "pass"},
		{"tcp://a.test:22", "a.test:22", 22, present(), stricter},
		{"tcp://a.test:80", "a.test:80", 80, glance("GET / HTTP/1.1\r\nHost: a.test\r\n\r\n"), stricter},
		{"tcp://a.test:80", "a.test:80", 80, glance("\x00\x01binary\r\n"), stricter},
		{"tcp://203.0.113.0/24:22", "tcp://203.0.113.0/30:22", 22, detour, "pass"},
		{"tcp://203.0.113.0/24:22", "tcp://203.0.113.1:22", 22, detour, "--allow 203.0.113.2:22"},
	} {
		j := shared(t, c.before)
		conn := j.open(c.port, intercepting)
		c.did(conn)
		if err := j.Reload(compile(t, c.after)); err != nil {
			t.Fatal(err)
		}
		if got := outcome(conn.Recheck()); !strings.HasPrefix(got, c.want) {
			t.Errorf("[%s] then [%s]: %s, want %s", c.before, c.after, got, c.want)
		}
	}
}

func TestCloseLetsTheAddressesBeForgotten(t *testing.T) {
	j := shared(t, "a.test")
	j.answer("a.test", "203.0.113.2")
	conn := j.open(443, direct)
	held := func() (flows int) {
		_ = conn.Reached(addrs("203.0.113.2")[0])
		for _, h := range j.table.hosts {
			flows += h.flows
		}
		return flows
	}
	open := held()
	conn.Close()
	if closed := held(); open != 2 || closed != 0 {
		t.Errorf("%d addresses held while open, and %d once closed", open, closed)
	}
}

func TestRoute(t *testing.T) {
	for _, c := range []struct {
		rules  string
		answer reply
		means  Means
		want   string
	}{
		{"a.test", reply{Name: "a.test", Addrs: addrs("203.0.113.1")}, direct, "{ [{203.0.113.1 false}]}"},
		{"a.test", reply{Name: "a.test", Addrs: addrs("203.0.113.1")}, proxied, "{a.test [{203.0.113.1 true}]}"},
		{"a.test", reply{Name: "a.test", Addrs: addrs("203.0.113.9")}, proxied, "{ [{203.0.113.9 false}]}"},
		{"b.test", reply{Name: "b.test", Addrs: addrs("203.0.113.1")}, proxied, "{ [{203.0.113.1 false}]}"},
		{"a.test", reply{Name: "a.test", StandIn: true}, proxied, "{a.test []}"},
		{"a.test", reply{Name: "a.test", StandIn: true}, direct, "{ []}"},
		// Only the address is allowed on this port, so the proxy must not resolve the name.
		{"a.test:22; 203.0.113.1", reply{Name: "a.test", Addrs: addrs("203.0.113.1")}, proxied, "{ [{203.0.113.1 true}]}"},
	} {
		j := start(t, compile(t, c.rules))
		conn, refusal := j.Open(netip.AddrPortFrom(j.admit(c.answer)[0], 443), policy.TCP, c.means)
		if got := fmt.Sprint(conn.Route(conn.Verdict())); refusal != nil || got != c.want {
			t.Errorf("[%s] %+v: %s, %v; want %s", c.rules, c.answer, got, refusal, c.want)
		}
	}
}
