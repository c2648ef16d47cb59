package dnsproxy

import (
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/policy"
)

func TestLargeAnswers(t *testing.T) {
	f := start(t, "*.site.test")
	for i := range 200 {
		f.addRecords(fmt.Sprintf("large.site.test. 60 A 198.51.100.%d", i))
		if i < 25 {
			f.addRecords(fmt.Sprintf("medium.site.test. 60 A 198.51.100.%d", i))
		}
	}
	for _, c := range []struct {
		name, network string
		size          uint16
		records       int // 0: truncated
	}{{"medium", "udp", 0, 25}, {"large", "udp", 0, 0}, {"large", "udp", 1232, 0}, {"large", "udp", 4096, 200}, {"large", "tcp", 0, 200}} {
		query := question("A " + c.name + ".site.test")
		if c.size > 0 {
			query.SetEdns0(c.size, false)
		}
		reply := f.send(c.network, query)
		if reply.Truncated != (c.records == 0) || c.records > 0 && len(reply.Answer) != c.records {
			t.Errorf("%+v: %d records, truncated %v", c, len(reply.Answer), reply.Truncated)
		}
	}
}

func TestABrokenResolverGivesServfailAndAReason(t *testing.T) {
	for name, tamper := range map[string]func(dns.ResponseWriter, *dns.Msg) bool{
		"silent":         func(dns.ResponseWriter, *dns.Msg) bool { return false },
		"refusing":       func(_ dns.ResponseWriter, m *dns.Msg) bool { m.Rcode = dns.RcodeRefused; return true },
		"wrong id":       func(_ dns.ResponseWriter, m *dns.Msg) bool { m.Id++; return true },
		"wrong question": func(_ dns.ResponseWriter, m *dns.Msg) bool { m.Question[0].Name = "other.test."; return true },
		"noise":          func(w dns.ResponseWriter, _ *dns.Msg) bool { _, _ = w.Write([]byte("noise")); return false },
		"alias loop": func(_ dns.ResponseWriter, m *dns.Msg) bool {
			m.Answer = []dns.RR{must(dns.NewRR("www.site.test. CNAME www.site.test."))}
			return true
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var notices atomic.Int32
			f := start(t, "www.site.test", func(p *Proxy) { p.opts.Notice = func(string, string) { notices.Add(1) } })
			f.setTamper(tamper)
			if reply := f.send("udp", question("A www.site.test")); reply.Rcode != dns.RcodeServerFailure {
				t.Errorf("%v", reply)
			}
			if events := f.recorded(audit.Allow); len(events) != 1 || !strings.Contains(events[0].Reason, "resolver") || notices.Load() != 1 {
				t.Errorf("events %+v, %d notices", events, notices.Load())
			}
			f.setTamper(nil)
			f.expect("A www.site.test", "203.0.113.10")
		})
	}
}

func TestRecordsOffTheChainAreIgnored(t *testing.T) {
	f := start(t, "www.site.test")
	f.setTamper(func(_ dns.ResponseWriter, m *dns.Msg) bool {
		m.Answer = append(m.Answer, must(dns.NewRR("forbidden.test. A 203.0.113.20")))
		m.Extra = append(m.Extra, must(dns.NewRR("www.site.test. A 203.0.113.20")))
		return true
	})
	f.expect("A www.site.test", "203.0.113.10")
}

func TestALostPacketIsSentAgain(t *testing.T) {
	f := start(t, "www.site.test")
	var queries atomic.Int32
	f.setTamper(func(dns.ResponseWriter, *dns.Msg) bool { return queries.Add(1) > 1 })
	f.expect("A www.site.test", "203.0.113.10")
}

func TestTheNextNameserverTakesOverAndResolvConfIsFollowed(t *testing.T) {
	f := start(t, "www.site.test")
	silent := must(net.ListenPacket("udp", fmt.Sprintf("127.0.0.2:%d", f.host.port)))
	f.setResolvConf("nameserver 127.0.0.2")
	f.expect("A www.site.test", "203.0.113.10")

	_ = silent.Close()
	f.write(f.host.resolvConf.path, "search .\nnameserver 127.0.0.2\n")
	f.expect("A www.site.test", "SERVFAIL")
	f.setResolvConf("options use-vc")
	f.setTamper(func(w dns.ResponseWriter, _ *dns.Msg) bool { return w.LocalAddr().Network() == "tcp" })
	f.expect("A www.site.test", "203.0.113.10")
}

func TestPastTheCapsComesALoggedRefusal(t *testing.T) {
	f := start(t, "www.site.test")
	for range maxQueries {
		f.queries.take()
	}
	f.expect("A www.site.test", "SERVFAIL")
	f.queries.release()
	if reply := f.send("udp", question("A www.site.test")); len(reply.Answer) != 1 {
		t.Errorf("with a slot free: %v", reply)
	}
	f.expectRefusals("too many lookups are waiting for the host's resolver; new ones fail")

	f = start(t, "www.site.test")
	var last net.Conn
	for range maxConns + 1 {
		conn := must(net.Dial("tcp", f.tcp))
		t.Cleanup(func() { _ = conn.Close() })
		last = conn
	}
	_ = last.SetReadDeadline(time.Now().Add(connIdle))
	_, _ = last.Read(make([]byte, 1))
	f.expectRefusals("too many DNS connections are open; new ones are closed")
	if reply := f.send("udp", question("A www.site.test")); len(reply.Answer) != 1 {
		t.Errorf("over UDP meanwhile: %v", reply)
	}
}

func TestTheCacheIsBounded(t *testing.T) {
	f := start(t, "*.site.test")
	const fits = maxCacheCost / entryCost
	for i := range fits + 100 {
		f.send("udp", question(fmt.Sprintf("TXT n%d.site.test", i)))
	}
	f.Close()
	if n := len(f.upstream.entries); n == 0 || n > fits {
		t.Errorf("%d answers are cached", n)
	}
}

func TestParseResolvConf(t *testing.T) {
	for text, want := range map[string]string{
		"": "[127.0.0.1:53] [corp.test] 1",
		"nameserver 127.0.0.53\r\noptions edns0 trust-ad\r\nsearch .\r\n":     "[127.0.0.53:53] [] 1",
		"domain a.test\nsearch B.test. c.test # d.test\noptions ndots:99":     "[127.0.0.1:53] [b.test c.test] 15",
		"; x\nnameserver bad\nnameserver fe80::1%eth0\nnameserver 10.0.0.1;x": "[[fe80::1%eth0]:53 10.0.0.1:53] [corp.test] 1",
	} {
		c := parseResolvConf(text, "box.corp.test", 53)
		if got := fmt.Sprint(c.servers, c.search, c.ndots); got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func FuzzQuery(f *testing.F) {
	for _, q := range []string{"A www.site.test", "AAAA WWW.site.test", "SRV _sip._tcp.www.site.test", "TXT forbidden.test", `A www\.site.test`, "NS ."} {
		f.Add(must(question(q).Pack()))
		f.Add(must(question(q).SetEdns0(4096, true).Pack()))
	}
	fix := start(f, "www.site.test")
	mayGoUpstream := regexp.MustCompile(`^(_[a-z0-9-]{1,15}\._(tcp|udp|tls)\.)?www\.site\.test$`)
	f.Fuzz(func(t *testing.T, packet []byte) {
		if packed := respond(packet, false, fix.answer); packed != nil {
			var reply dns.Msg
			if err := reply.Unpack(packed); err != nil || !reply.Response || !slices.Equal(packed[:2], packet[:2]) {
				t.Fatalf("bad reply %x: %v", packed, err)
			}
		}
		for _, name := range fix.upstreamSaw() {
			if !mayGoUpstream.MatchString(name) {
				t.Fatalf("%q went upstream", name)
			}
		}
		fix.locked(func() { fix.asked, fix.events = nil, nil })
	})
}

func FuzzReply(f *testing.F) {
	query := question("A alias.test")
	query.Id = 1
	seed := new(dns.Msg).SetReply(query)
	seed.Answer = []dns.RR{must(dns.NewRR("alias.test. CNAME cdn.test.")), must(dns.NewRR("cdn.test. A 203.0.113.11"))}
	f.Add(must(seed.Pack()))
	f.Fuzz(func(t *testing.T, packet []byte) {
		reply := matchReply(packet, query, true)
		if reply == nil || !isAnswer(reply) {
			return
		}
		r, _ := flatten(reply)
		if r.ttl() > uint32(maxTTL/time.Second) || len(r.records) > 0 || len(r.addrs) > len(reply.Answer) || len(r.targets) > maxAliases {
			t.Fatalf("%v became %+v", reply, r)
		}
	})
}

func FuzzHostFiles(f *testing.F) {
	f.Add("nameserver ::1\nsearch a.test b\noptions ndots:2\n")
	f.Add("127.0.0.1 localhost A.test # b\n::ffff:10.0.0.1 c\n")
	f.Fuzz(func(t *testing.T, text string) {
		conf := parseResolvConf(text, "box", 53)
		if n := len(conf.servers); n == 0 || n > maxNameservers || !slices.Contains(conf.searchOrder("db"), "db") {
			t.Fatalf("%+v", conf)
		}
		for name, addrs := range parseHosts(text) {
			if again, _ := policy.ParseName(string(name)); again != name || addrs[0].Is4In6() {
				t.Fatalf("%q: %v", name, addrs)
			}
		}
	})
}
