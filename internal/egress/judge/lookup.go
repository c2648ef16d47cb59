package judge

import (
	"slices"
	"strings"
	"sync"

	"github.com/miekg/dns"

	"github.com/egressbox/egressbox/policy"
)

// sandboxHostname is the name of every sandbox, which programs look up unasked.
const sandboxHostname policy.Name = "egressbox"

// An Action is what the DNS proxy must do with a question. Only the Find actions let anything go upstream.
type Action uint8

// The actions.
const (
	Refuse         Action = iota
	RefuseQuietly         // ordinary programs ask this and shrug off the refusal
	AnswerLoopback        // the name is the sandbox's own
	AnswerEmpty           // the name is allowed, but records of this type are not looked up
	FindAddresses
	FindRecords
)

// A Lookup is the verdict on one DNS question.
type Lookup struct {
	Action Action
	// Name is the name whose rules apply. Service, such as "_sip._tcp.", is what the question has before it.
	Name    policy.Name
	Service string
	// Candidates are the only names that may go upstream, each with Service before it, in the host's order.
	Candidates []policy.Name
	// Ruling is that on Name itself. Where it refuses, a completion from the search list may still be a candidate.
	Ruling policy.Ruling
	// Deferrable says that a stand-in from Defer takes the place of a refusal by Ruling.
	Deferrable bool
	// Late says that no client has asked: the addresses are to go behind a stand-in, whatever their family.
	Late bool

	policy *policy.Policy
	once   policy.Rule
}

// Lookup judges a question (promise 1: default deny). searchOrder returns the names that the host would try for a name.
func (j *Judge) Lookup(name policy.Name, qtype uint16, searchOrder func(policy.Name) []policy.Name) Lookup {
	return view{Judge: j}.lookup(name, qtype, searchOrder)
}

func (j view) lookup(name policy.Name, qtype uint16, searchOrder func(policy.Name) []policy.Name) Lookup {
	l := Lookup{Name: name, policy: j.Policy(), once: j.once}
	l.Ruling = l.policy.RuleOnHost(policy.Dest{Name: name})
	switch {
	case name == policy.Localhost || name == sandboxHostname || isUnder(name, "localhost") && !l.Ruling.Exact:
		l.Action = AnswerLoopback
		return l
	case isUnder(name, "in-addr.arpa") || isUnder(name, "ip6.arpa"):
		l.Action, l.Ruling = RefuseQuietly, policy.Refuse("reverse lookups are never sent on", "")
		return l
	}
	if qtype == dns.TypeSRV {
		l.splitService()
	}
	completions := searchOrder(l.Name)
	l.chooseCandidates(completions)
	l.Deferrable = j.asking && l.mayDefer(qtype, completions)
	switch {
	case len(l.Candidates) == 0:
		l.Action = Refuse
	case l.Service != "" && !j.services.admit(l.Service):
		l.Action, l.Candidates = Refuse, nil
		l.Ruling = policy.Refuse("the run has asked for too many kinds of service", string(name))
	case qtype == dns.TypeA || qtype == dns.TypeAAAA:
		l.Action = FindAddresses
	case qtype == dns.TypeSRV || qtype == dns.TypeTXT || qtype == dns.TypeMX:
		l.Action = FindRecords
	default:
		// HTTPS and SVCB records above all: they would bring ECH, which hides the name from the relay.
		l.Action, l.Candidates = AnswerEmpty, nil
	}
	return l
}

func isUnder(name policy.Name, suffix string) bool {
	return strings.HasSuffix(string(name), "."+suffix)
}

// splitService has a service share the fate of its host, unless a rule covers its full name and none denies the host.
func (l *Lookup) splitService() {
	service, host, ok := cutService(l.Name)
	if !ok || l.Ruling.Denied() {
		return
	}
	onHost := l.policy.RuleOnHost(policy.Dest{Name: host})
	if !l.Ruling.Allow || onHost.Denied() {
		l.Name, l.Service, l.Ruling = host, service, onHost
	}
}

// chooseCandidates keeps the names that the policy allows. It may replace l.Ruling by a refusal
// that explains better why nothing will be found.
func (l *Lookup) chooseCandidates(names []policy.Name) {
	if l.Ruling.Denied() {
		return
	}
	allowed := l.Ruling.Allow
	oneLabel := !strings.Contains(string(l.Name), ".")
	for _, name := range names {
		r := l.policy.RuleOnHost(policy.Dest{Name: l.Name, Alias: name})
		// Under a wildcard over a search domain every name has an allowed completion. Only a single label is meant so.
		if r.Allow && (allowed || r.Exact || oneLabel) {
			l.Candidates = append(l.Candidates, name)
		} else if r.Denied() && allowed && oneLabel {
			l.Ruling = r
		}
	}
}

// RefusedIfEmpty reports whether the question counts as refused when no candidate has a record for it.
// exists says that one of them has records of another type.
func (l *Lookup) RefusedIfEmpty(exists bool) bool {
	return l.Ruling.Denied() || !l.Ruling.Allow && !exists
}

// MayLeaveToProxy reports whether an upstream proxy may resolve the name. It knows no search list,
// so an allowed completion is not enough.
func (l *Lookup) MayLeaveToProxy() bool { return l.Ruling.Allow }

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
