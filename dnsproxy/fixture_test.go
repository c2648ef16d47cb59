package dnsproxy

import (
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/egressbox/egressbox/firewall"
	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/egress/judge"
	"github.com/egressbox/egressbox/policy"
)

const zone = `
api.internal.            60 A     10.77.0.5
www.site.test.           60 A     203.0.113.10
www.site.test.           60 TXT   "hello"
www.site.test.           60 MX    10 mail.other.test.
_sip._tcp.www.site.test. 60 SRV   1 2 5060 sip.other.test.
alias.test.               1 CNAME cdn.edge.test.
cdn.edge.test.           60 A     203.0.113.11
six.test.                60 AAAA  2001:db8::10
private.site.test.       60 A     10.77.0.5
loop.site.test.          60 A     127.0.0.1
mixed.site.test.         60 A     10.77.0.5
mixed.site.test.         60 AAAA  2001:db8::11
forbidden.test.          60 A     203.0.113.20
db.corp.test.            60 A     10.0.0.7
svc.ns.corp.test.        60 A     10.0.0.8
svc.ns.                  60 A     203.0.113.99
`

// fixture is a proxy whose host files are temporary, and whose nameserver is on loopback.
// It is also the judge's firewall.
type fixture struct {
	*Proxy
	t        testing.TB
	udp, tcp string // where the proxy listens

	mu       sync.Mutex
	zone     []dns.RR
	tamper   func(w dns.ResponseWriter, reply *dns.Msg) (send bool)
	asked    []*dns.Msg
	events   []audit.Event
	admitted map[netip.Addr]policy.Ports
	admitErr error
}

// start takes allow rules and "deny RULE", joined by "; ".
func start(t testing.TB, rules string, adjust ...func(*Proxy)) *fixture {
	t.Helper()
	return startWith(t, func(f *fixture) Options {
		return Options{Gate: judge.New(compile(t, rules), f), Record: func(e audit.Event) {
			f.locked(func() { f.events = append(f.events, e) })
		}}
	}, adjust...)
}

func startWith(t testing.TB, options func(*fixture) Options, adjust ...func(*Proxy)) *fixture {
	t.Helper()
	f := &fixture{t: t, admitted: make(map[netip.Addr]policy.Ports)}
	f.addRecords(zone)
	f.Proxy = New(options(f))
	f.routable = func(netip.Addr) bool { return true }
	dir := t.TempDir()
	f.host.hosts.path, f.host.resolvConf.path = filepath.Join(dir, "hosts"), filepath.Join(dir, "resolv.conf")
	f.setResolvConf("")
	for _, change := range adjust {
		change(f.Proxy)
	}

	udp, tcp := listen(t)
	f.host.port = netip.MustParseAddrPort(tcp.Addr().String()).Port()
	for _, server := range []*dns.Server{{PacketConn: udp, Handler: f}, {Listener: tcp, Handler: f}} {
		go func() { _ = server.ActivateAndServe() }()
	}
	udp, tcp = listen(t)
	f.udp, f.tcp = udp.LocalAddr().String(), tcp.Addr().String()
	go f.Serve(udp, tcp)
	t.Cleanup(f.Close)
	return f
}

func compile(t testing.TB, rules string) *policy.Policy {
	t.Helper()
	var allow, deny []policy.Rule
	for line := range strings.SplitSeq(rules, "; ") {
		if rest, ok := strings.CutPrefix(line, "deny "); ok {
			deny = append(deny, must(policy.ParseDeny(rest)))
		} else if line != "" {
			allow = append(allow, must(policy.ParseAllow(line)))
		}
	}
	return must(policy.New(allow, deny, nil))
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// listen opens one loopback port for both UDP and TCP.
func listen(t testing.TB) (net.PacketConn, net.Listener) {
	t.Helper()
	for range 20 {
		tcp := must(net.Listen("tcp", "127.0.0.1:0"))
		t.Cleanup(func() { _ = tcp.Close() })
		if udp, err := net.ListenPacket("udp", tcp.Addr().String()); err == nil {
			t.Cleanup(func() { _ = udp.Close() })
			return udp, tcp
		}
	}
	t.Fatal("no port is free for both UDP and TCP")
	return nil, nil
}

func (f *fixture) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

func (f *fixture) write(path, text string) {
	f.t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		f.t.Fatal(err)
	}
}

// setResolvConf writes lines before the one that names the fixture's nameserver.
func (f *fixture) setResolvConf(lines string) {
	f.write(f.host.resolvConf.path, "search .\n"+lines+"\nnameserver 127.0.0.1\n")
}

func (f *fixture) addRecords(text string) {
	for line := range strings.Lines(strings.TrimSpace(text)) {
		f.locked(func() { f.zone = append(f.zone, must(dns.NewRR(line))) })
	}
}

func (f *fixture) setTamper(tamper func(dns.ResponseWriter, *dns.Msg) bool) {
	f.locked(func() { f.tamper = tamper })
}

func (f *fixture) Admit(entries []firewall.Entry) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, e := range entries {
		if f.admitErr == nil {
			f.admitted[e.Addr] = e.Ports
		}
	}
	return f.admitErr
}

func (f *fixture) Replace(_ []policy.Span, entries []firewall.Entry) error {
	f.locked(func() { clear(f.admitted) })
	return f.Admit(entries)
}

// ServeDNS is the host's nameserver.
func (f *fixture) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	f.mu.Lock()
	f.asked = append(f.asked, query)
	records, tamper := f.zone, f.tamper
	f.mu.Unlock()
	reply, name := new(dns.Msg).SetRcode(query, dns.RcodeNameError), query.Question[0].Name
	for _, rr := range records {
		if rr.Header().Name != name {
			continue
		}
		cname, isAlias := rr.(*dns.CNAME)
		if reply.Rcode = dns.RcodeSuccess; isAlias || rr.Header().Rrtype == query.Question[0].Qtype {
			reply.Answer = append(reply.Answer, dns.Copy(rr))
		}
		if isAlias {
			name = cname.Target
		}
	}
	if w.LocalAddr().Network() == "udp" {
		reply.Truncate(udpSize)
	}
	if tamper == nil || tamper(w, reply) {
		_ = w.WriteMsg(reply)
	}
}

// upstreamSaw lists the names that reached the nameserver, each once.
func (f *fixture) upstreamSaw() (names []string) {
	f.locked(func() {
		for _, query := range f.asked {
			if name := strings.TrimSuffix(query.Question[0].Name, "."); !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	})
	return names
}

func (f *fixture) recorded(verdict string) (events []audit.Event) {
	f.locked(func() {
		events = slices.DeleteFunc(slices.Clone(f.events), func(e audit.Event) bool { return e.Verdict != verdict })
	})
	return events
}

func (f *fixture) send(network string, query *dns.Msg) *dns.Msg {
	f.t.Helper()
	client := dns.Client{Net: network, Timeout: 30 * time.Second}
	reply, _, err := client.Exchange(query, map[string]string{"udp": f.udp, "tcp": f.tcp}[network])
	if err != nil {
		f.t.Fatal(err)
	}
	return reply
}

func question(s string) *dns.Msg {
	qtype, name, _ := strings.Cut(s, " ")
	return new(dns.Msg).SetQuestion(dns.Fqdn(name), dns.StringToType[qtype])
}

// expect asks "TYPE NAME" over both transports, and compares the records' data or, with none, the response code.
// It also checks that each record is on the name asked for, and that each address is admitted by then.
func (f *fixture) expect(q, want string) {
	f.t.Helper()
	for _, network := range []string{"udp", "tcp"} {
		query := question(q)
		reply := f.send(network, query)
		var data []string
		for _, rr := range reply.Answer {
			text := strings.TrimPrefix(rr.String(), rr.Header().String())
			data = append(data, text)
			var open policy.Ports
			addr, err := netip.ParseAddr(text)
			f.locked(func() { open = f.admitted[addr] })
			if rr.Header().Name != query.Question[0].Name || err == nil && !addr.IsLoopback() && open.Empty() {
				f.t.Errorf("%s: %v is on another name, or not admitted", q, rr)
			}
		}
		if data == nil {
			data = []string{dns.RcodeToString[reply.Rcode]}
		}
		if got := strings.Join(data, ", "); got != want {
			f.t.Errorf("%s over %s: got %s, want %s", q, network, got, want)
		}
	}
}

func (f *fixture) expectUpstream(names ...string) {
	f.t.Helper()
	if got := f.upstreamSaw(); !slices.Equal(got, names) {
		f.t.Errorf("the nameserver saw %q, want %q", got, names)
	}
}

// expectRefusals compares the fixes, or failing that the reasons, of the refusals shown so far, each once.
func (f *fixture) expectRefusals(want ...string) {
	f.t.Helper()
	var got []string
	for _, e := range f.recorded(audit.Deny) {
		if e.Fix == "" {
			e.Fix = e.Reason
		}
		if !e.Routine && !slices.Contains(got, e.Fix) {
			got = append(got, e.Fix)
		}
	}
	if !slices.Equal(got, want) {
		f.t.Errorf("refusals %q, want %q", got, want)
	}
}
