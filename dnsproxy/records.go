package dnsproxy

import (
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/miekg/dns"

	"github.com/egressbox/egressbox/policy"
)

// The labels before an allowed name in _SERVICE._PROTO.NAME are the client's choice, and go upstream.
// These caps keep what they can carry in a whole run to a few hundred bytes.
const (
	maxServiceLength = 15 // as in the registry of service names
	maxServices      = 32
)

// serviceLabels is the set of "_service._proto" prefixes that the run has asked for.
type serviceLabels struct {
	mu   sync.Mutex
	seen []string
}

func (s *serviceLabels) admit(prefix string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Contains(s.seen, prefix) {
		return true
	}
	if len(s.seen) == maxServices {
		return false
	}
	s.seen = append(s.seen, prefix)
	return true
}

// cutService splits _SERVICE._PROTO.NAME into "_SERVICE._PROTO." and NAME.
func cutService(name policy.Name) (prefix string, base policy.Name, ok bool) {
	labels := strings.SplitN(string(name), ".", 3)
	if len(labels) < 3 || !slices.Contains([]string{"_tcp", "_udp", "_tls"}, labels[1]) {
		return "", "", false
	}
	service, ok := strings.CutPrefix(labels[0], "_")
	if !ok || service == "" || len(service) > maxServiceLength || strings.Contains(service, "_") {
		return "", "", false
	}
	return labels[0] + "." + labels[1] + ".", policy.Name(labels[2]), true
}

// records answers an SRV, TXT or MX question. The names in the records are not allowed thereby.
func (l *lookup) records() response {
	prefix, base, isService := cutService(l.name)
	// A service shares the fate of its host, unless a rule covers its full name and none denies the host.
	host := l.policy.Lookup(base)
	if isService && l.question.Qtype == dns.TypeSRV && !deniedByRule(l.decision) && (!l.decision.Allow || deniedByRule(host)) {
		l.name, l.decision = base, host
	} else {
		prefix = ""
	}
	candidates := l.candidates()
	if len(candidates) == 0 {
		return l.refuse(l.decision, netip.Addr{})
	}
	if prefix != "" && !l.services.admit(prefix) {
		full := prefix + string(base)
		return l.refuse(policy.Decision{Reason: "the run has asked for too many kinds of service", Fix: "--allow " + full}, netip.Addr{})
	}
	found, r, err := l.search(candidates, func(name policy.Name) (result, error) {
		return l.upstream.ask(l.ctx, l.conf, policy.Name(prefix)+name, l.question.Qtype)
	})
	if err != nil || r.empty() {
		r.exists = r.exists || prefix == "" && l.decision.Allow && l.host.addrs(l.name) != nil
		return l.notFound(r, err)
	}
	if d, denied := l.deniedTarget(found, r); denied {
		return l.refuse(d, netip.Addr{})
	}
	var answer response
	for _, cached := range r.records {
		record := dns.Copy(cached)
		*record.Header() = l.header(r.ttl())
		answer.records = append(answer.records, record)
	}
	l.allow(l.policy.DecideHost(policy.Dest{Name: l.name, Alias: found}), nil, "")
	return answer
}
