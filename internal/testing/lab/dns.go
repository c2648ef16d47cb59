package lab

import (
	"net"
	"strings"
	"testing"

	"github.com/miekg/dns"
)

const standardZone = `
api.internal       60 A     ` + Private + `
site.test          60 A     ` + Site + `
*.site.test        60 A     ` + Site + `
neighbour.test     60 A     ` + Site + `
alias.test          1 CNAME cdn.edge.test
cdn.edge.test       1 A     ` + Edge + `
six.test           60 AAAA  ` + Site6 + `
dual.test          60 A     ` + Site + `
dual.test          60 AAAA  ` + Site6 + `
private.site.test  60 A     ` + Private + `
loop.site.test     60 A     127.0.0.1
own.site.test      60 A     ` + Host + `
link.site.test     60 A     ` + LinkLocal + `
forbidden.test     60 A     ` + Forbidden + `
forbidden.test     60 AAAA  ` + Forbidden6 + `
spare.test         60 A     ` + Spare + `
spare.test         60 AAAA  ` + Spare6 + `
`

// maxAliases ends the walk along a CNAME loop.
const maxAliases = 16

// zone holds records by their canonical owner name.
type zone map[string][]dns.RR

type dnsOverride struct {
	domain  string
	handler dns.HandlerFunc
}

var (
	baseZone     zone
	testZones    registry[zone]
	dnsOverrides registry[dnsOverride]
)

// AddRecords serves zone-file lines such as "db.test 60 A 203.0.113.10" until the
// test ends or remove is called. They hide all earlier records of the same names.
// "*.name" covers subdomains at any depth.
func AddRecords(t testing.TB, lines ...string) (remove func()) {
	t.Helper()
	z, err := parseZone(strings.Join(lines, "\n"))
	check(t, err)
	return testZones.add(t, z)
}

// HandleDNS hands the queries for domain and its subdomains ("." for all) to handler,
// until the test ends or remove is called. They are still logged. The handler may
// stay silent, write raw bytes, or call [AnswerDNS].
func HandleDNS(t testing.TB, domain string, handler dns.HandlerFunc) (remove func()) {
	return dnsOverrides.add(t, dnsOverride{dns.CanonicalName(domain), handler})
}

// AnswerDNS answers from the records, as a recursive resolver would: it follows
// CNAMEs, and truncates to the client's size over UDP.
func AnswerDNS(w dns.ResponseWriter, query *dns.Msg) {
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	reply.Answer, reply.Rcode = resolve(query.Question[0])
	size := dns.MinMsgSize
	if opt := query.IsEdns0(); opt != nil {
		size = int(opt.UDPSize())
		reply.SetEdns0(dns.DefaultMsgSize, false)
	}
	if w.LocalAddr().Network() == "tcp" {
		size = dns.MaxMsgSize
	}
	reply.Truncate(size)
	_ = w.WriteMsg(reply) // The client may have gone.
}

func resolve(q dns.Question) (answer []dns.RR, rcode int) {
	name := q.Name
	for range maxAliases {
		records := recordsOf(dns.CanonicalName(name))
		if records == nil {
			return answer, dns.RcodeNameError
		}
		alias, isAlias := records[0].(*dns.CNAME)
		for _, record := range records {
			if isAlias || record.Header().Rrtype == q.Qtype || q.Qtype == dns.TypeANY {
				record = dns.Copy(record)
				record.Header().Name = name
				answer = append(answer, record)
			}
		}
		if !isAlias || q.Qtype == dns.TypeCNAME {
			return answer, dns.RcodeSuccess
		}
		name = alias.Target
	}
	return nil, dns.RcodeServerFailure
}

func recordsOf(name string) []dns.RR {
	zones := append(testZones.newestFirst(), &baseZone)
	for _, start := range dns.Split(name) {
		owner := name
		if start > 0 {
			owner = "*." + name[start:]
		}
		for _, z := range zones {
			if records := (*z)[owner]; records != nil {
				return records
			}
		}
	}
	return nil
}

func parseZone(text string) (zone, error) {
	z := zone{}
	parser := dns.NewZoneParser(strings.NewReader(text+"\n"), ".", "")
	parser.SetDefaultTTL(60)
	for record, ok := parser.Next(); ok; record, ok = parser.Next() {
		owner := dns.CanonicalName(record.Header().Name)
		z[owner] = append(z[owner], record)
	}
	return z, parser.Err()
}

func handleQuery(w dns.ResponseWriter, query *dns.Msg) {
	q := query.Question[0] // The server rejects any other count.
	name := dns.CanonicalName(q.Name)
	record(dnsLog, Query{Name: strings.TrimSuffix(name, "."), Type: dns.Type(q.Qtype).String(), Proto: w.LocalAddr().Network()})
	for _, override := range dnsOverrides.newestFirst() {
		if dns.IsSubDomain(override.domain, name) {
			override.handler(w, query)
			return
		}
	}
	AnswerDNS(w, query)
}

func serveDNS() (err error) {
	if baseZone, err = parseZone(standardZone); err != nil {
		return err
	}
	addr := net.JoinHostPort(Resolver, "53")
	udp, err := listenPacket(addr)
	if err != nil {
		return err
	}
	tcp, err := listen(addr)
	if err != nil {
		return err
	}
	handler := dns.HandlerFunc(handleQuery)
	go serveForever((&dns.Server{PacketConn: udp, Handler: handler}).ActivateAndServe)
	go serveForever((&dns.Server{Listener: tcp, Handler: handler, MaxTCPQueries: -1}).ActivateAndServe)
	return nil
}
