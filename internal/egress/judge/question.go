package judge

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/egressbox/egressbox/policy"
)

// Under --ask, a name that no rule covers gets a stand-in address, and its lookup is deferred. The
// question comes at the first connection, whose port is then known. Only after the answer does the
// name go upstream (promise 1: default deny). A client may keep the stand-in for as long as it likes,
// so the name is resolved anew for each connection to it.

// maxUnused keeps the names that were only looked up to a few lines.
const maxUnused = 5

// StartAsking has lookups deferred in place of refused. It must be called before the judge is used.
func (j *Judge) StartAsking() { j.asking = true }

// mayDefer reports whether a lookup that finds nothing allowed may be given a stand-in.
func (l *Lookup) mayDefer(qtype uint16, completions []policy.Name) bool {
	if l.Ruling.Allow || l.Ruling.Denied() || qtype == dns.TypeSRV || qtype == dns.TypeTXT || qtype == dns.TypeMX {
		return false
	}
	denied := func(name policy.Name) bool { return l.policy.RuleOnHost(l.dest(name)).Denied() }
	return strings.Contains(string(l.Name), ".") || !slices.ContainsFunc(completions, denied)
}

// Defer returns the stand-in for a name whose Lookup is Deferrable. It opens nothing.
func (j *Judge) Defer(name policy.Name) (netip.Addr, error) {
	j.update.Lock()
	defer j.update.Unlock()
	addr, ok := j.bindStandIn(name)
	if !ok {
		return addr, errNoStandIn
	}
	return addr, j.flush()
}

func (j *Judge) bindStandIn(name policy.Name) (netip.Addr, bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	addr, ok := j.table.standIn(name)
	if !ok {
		return addr, false
	}
	b := binding{name: name, unresolved: true}
	if h := j.table.hosts[addr]; h != nil {
		b = h.bindings[0] // a flow that was allowed once may depend on it
	} else if len(j.unused) < maxUnused {
		j.unused[name] = true
	}
	b.deferred = true
	j.bind(addr, b)
	j.evict()
	return addr, true
}

var errNoStandIn = errors.New("every stand-in address is in use")

// TakeUnused returns, once, some names that were given a stand-in to which nothing has been sent.
func (j *Judge) TakeUnused() []policy.Name {
	j.mu.Lock()
	defer j.mu.Unlock()
	names := slices.Sorted(maps.Keys(j.unused))
	clear(j.unused)
	return names
}

// A Question is a connection that the owner may allow.
type Question struct {
	Dest policy.Dest // without an address if the name has not been looked up
	Rule policy.Rule // what allows it
}

// Refusal returns the verdict on a connection that was not allowed, for that reason.
func (q Question) Refusal(reason string) *Refusal {
	return &Refusal{Ruling: policy.Refuse(reason, q.Rule.String()), Host: string(q.Dest.Name)}
}

// Question reports whether a TCP connection should wait for the owner's answer. If an address has several
// names, the question is about the latest. The name that the client then presents is checked as usual.
func (j *Judge) Question(dst netip.AddrPort, means Means) (Question, bool) {
	f := view{Judge: j}.flow(dst, policy.TCP)
	if f.unnamed().Allow {
		return Question{}, false
	}
	bindings := f.bindings
	if len(bindings) == 0 {
		if isStandIn(f.addr) {
			return Question{}, false
		}
		bindings = []binding{{}}
	}
	// A name's deny rules, HTTP rules and secret also bind the others on its address.
	var latest Question
	for i, b := range bindings {
		d := b.dests(f.addr)[0]
		if b.deferred {
			d = policy.Dest{Name: b.name}
		}
		d.Port, d.Proto = f.port, policy.TCP
		rule, ok := f.policy.Question(d)
		if !ok || means.HasSecret != nil && (means.HasSecret(string(b.name)) || means.HasSecret(f.addr.String())) {
			return Question{}, false
		}
		if i == 0 {
			latest = Question{d, rule}
		}
	}
	return latest, true
}

// A Deferred is a name that must be resolved before an allowed flow to its stand-in is opened.
type Deferred struct {
	Name policy.Name
	// Resolved says that it has been before, so there are addresses to fall back on.
	Resolved bool

	judge view
}

// Deferred reports whether dst is the stand-in of a deferred name, and the flow is allowed by a rule or by once.
func (j *Judge) Deferred(dst netip.AddrPort, proto policy.Proto, once policy.Rule) (Deferred, bool) {
	if !isStandIn(dst.Addr()) {
		return Deferred{}, false
	}
	v := view{j, once}
	f := v.flow(dst, proto)
	if len(f.bindings) == 0 || !f.bindings[0].deferred {
		return Deferred{}, false
	}
	b := f.bindings[0]
	allowed := f.policy.RuleOn(policy.Dest{Name: b.name, Port: f.port, Proto: proto}).Allow
	return Deferred{Name: b.name, Resolved: !b.unresolved, judge: v}, allowed
}

// Lookup judges the name's lookup at last. What is admitted for it is put behind the stand-in.
func (d Deferred) Lookup(searchOrder func(policy.Name) []policy.Name) Lookup {
	l := d.judge.lookup(d.Name, dns.TypeA, searchOrder)
	l.Late, l.Deferrable = true, false
	return l
}

// A view is the judge as one connection meets it: with the rule that allows only that one, if there is any.
type view struct {
	*Judge
	once policy.Rule
}

func (j view) Policy() *policy.Policy { return j.Judge.Policy().With(j.once) }
