package dnsproxy

import (
	"net/netip"

	"github.com/miekg/dns"

	"github.com/egressbox/egressbox/policy"
)

// records answers an SRV, TXT or MX question. The names in the records are not allowed thereby.
func (l *lookup) records() response {
	f, err := l.search(func(name policy.Name) (finding, error) { return l.find(l.ctx, name, l.question.Qtype) })
	if err != nil || f.empty() {
		inHostsFile := l.verdict.Service == "" && l.verdict.Ruling.Allow && l.host.addrs(l.verdict.Name) != nil
		return l.notFound(f.exists || inHostsFile, err)
	}
	ruling, _ := f.vetted.Ruling()
	if !ruling.Allow {
		return l.refuse(ruling, netip.Addr{})
	}
	var answer response
	for _, cached := range f.records {
		record := dns.Copy(cached)
		*record.Header() = l.header(f.ttl())
		answer.records = append(answer.records, record)
	}
	l.allow(ruling, nil, "")
	return answer
}
