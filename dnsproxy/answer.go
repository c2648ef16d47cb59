package dnsproxy

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/policy"
)

const (
	// lookupTimeout is under the 5 s after which stub resolvers give up, so they hear of a failure.
	lookupTimeout = 4 * time.Second
	// localTTL, in seconds, is for answers that no nameserver gave.
	localTTL = 5
	// sandboxHostname is the name of every sandbox, which programs look up unasked.
	sandboxHostname policy.Name = "egressbox"
)

// lookup is the work on one question.
type lookup struct {
	*Proxy
	ctx      context.Context
	question dns.Question
	name     policy.Name
	policy   *policy.Policy
	conf     *resolvConf
	// decision is the policy's on name itself. Where it refuses, a completion from the search list may still be allowed.
	decision policy.Decision
}

// answer refuses with NXDOMAIN, since REFUSED would end the search-list walk of musl and c-ares.
func (p *Proxy) answer(q dns.Question) response {
	name, err := policy.ParseName(q.Name)
	if err != nil {
		if q.Name != "." {
			p.opts.Record(audit.Event{Event: audit.DNS, Verdict: audit.Deny, Host: strings.TrimSuffix(q.Name, "."), Reason: "not a valid host name"})
		}
		return response{rcode: dns.RcodeNameError}
	}
	ctx, cancel := context.WithTimeout(p.ctx, lookupTimeout)
	defer cancel()
	l := &lookup{Proxy: p, ctx: ctx, question: q, name: name, policy: p.opts.Gate.Policy()}
	l.decision = l.policy.Lookup(name)
	switch {
	case name == policy.Localhost || name == sandboxHostname || under(name, "localhost") && !l.decision.Exact:
		return l.addressResponse(policy.LocalhostAddrs(), localTTL)
	case under(name, "in-addr.arpa") || under(name, "ip6.arpa"):
		p.opts.Record(audit.Event{Event: audit.DNS, Verdict: audit.Deny, Host: string(name), Reason: "reverse lookups are never sent on", Routine: true})
		return response{rcode: dns.RcodeNameError}
	}
	l.conf = p.host.resolver()
	switch q.Qtype {
	case dns.TypeA, dns.TypeAAAA:
		return l.addresses()
	case dns.TypeSRV, dns.TypeTXT, dns.TypeMX:
		return l.records()
	}
	// No other type goes upstream. HTTPS and SVCB records would bring ECH, which hides the name from the relay.
	if len(l.candidates()) == 0 {
		return l.refuse(l.decision, netip.Addr{})
	}
	l.allow(l.decision, nil, "records of type "+dns.Type(q.Qtype).String()+" are not looked up")
	return response{}
}

func under(name policy.Name, suffix string) bool { return strings.HasSuffix(string(name), "."+suffix) }

// candidates returns the names to try upstream, in the host's order, leaving out those that the policy refuses.
// It may replace l.decision by a refusal that explains better why nothing will be found.
func (l *lookup) candidates() []policy.Name {
	if deniedByRule(l.decision) {
		return nil
	}
	var names []policy.Name
	allowed := l.decision.Allow
	for _, name := range l.conf.searchOrder(l.name) {
		d := l.policy.DecideHost(policy.Dest{Name: l.name, Alias: name})
		// Under a wildcard over a search domain every name has an allowed completion. Only a single label is meant so.
		if d.Allow && (allowed || d.Exact || !strings.Contains(string(l.name), ".")) {
			names = append(names, name)
		} else if deniedByRule(d) && allowed && !strings.Contains(string(l.name), ".") {
			l.decision = d
		}
	}
	return names
}

func deniedByRule(d policy.Decision) bool { return !d.Allow && d.Rule != "" }

// search asks for each candidate in turn, and returns the first that has something. It stops when the resolver is
// silent, since a later candidate would be another host. If none has anything, the result exists if any candidate does.
func (l *lookup) search(candidates []policy.Name, ask func(policy.Name) (result, error)) (policy.Name, result, error) {
	var nothing result
	var refused error
	for _, name := range candidates {
		r, err := ask(name)
		if errors.Is(err, errServerRefused) {
			refused = err // as in glibc: resolvers fail for search domains that they do not serve
			continue
		}
		if err != nil || !r.empty() {
			return name, r, err
		}
		nothing.exists = nothing.exists || r.exists
	}
	if nothing.exists {
		refused = nil
	}
	return l.name, nothing, refused
}

// deniedTarget finds a deny rule for a name that a CNAME led through.
func (l *lookup) deniedTarget(found policy.Name, r result) (policy.Decision, bool) {
	for _, target := range r.targets {
		if d := l.policy.DecideHost(policy.Dest{Name: found, Alias: target}); deniedByRule(d) {
			d.Reason = "it is an alias of " + string(target) + ", which is " + d.Reason
			return d, true
		}
	}
	return policy.Decision{}, false
}

// notFound answers when no candidate has anything.
func (l *lookup) notFound(r result, err error) response {
	switch {
	case !l.decision.Allow && (!r.exists || deniedByRule(l.decision)):
		return l.refuse(l.decision, netip.Addr{})
	case err != nil:
		return l.fail(err)
	case r.exists:
		l.allow(l.decision, nil, "")
		return response{}
	}
	l.allow(l.decision, nil, "no such name")
	return response{rcode: dns.RcodeNameError}
}

func (l *lookup) refuse(d policy.Decision, addr netip.Addr) response {
	l.opts.Record(audit.Event{Event: audit.DNS, Verdict: audit.Deny, Host: string(l.name), Addr: addr, Rule: d.Rule, Reason: d.Reason, Fix: d.Fix})
	return response{rcode: dns.RcodeNameError}
}

// allow records an allowed lookup with the addresses given or, if the name is of no use, the problem.
func (l *lookup) allow(d policy.Decision, addrs []netip.Addr, problem string) {
	e := audit.Event{Event: audit.DNS, Verdict: audit.Allow, Host: string(l.name), Rule: d.Rule, Reason: problem}
	e.Detail = &audit.Detail{Answer: addrs, Missing: problem != ""}
	if len(addrs) > 0 {
		e.Addr = addrs[0]
	}
	l.opts.Record(e)
}

func (l *lookup) fail(err error) response {
	reason := "lookup failed: " + err.Error()
	l.allow(l.decision, nil, reason)
	l.notice("its " + reason)
	return response{rcode: dns.RcodeServerFailure}
}

func (l *lookup) notice(problem string) {
	if l.opts.Notice != nil && !errors.Is(l.ctx.Err(), context.Canceled) {
		l.opts.Notice("dns "+string(l.name), string(l.name)+" is allowed, but "+problem)
	}
}

// header puts a record on the name as the client spelled it, whatever CNAMEs led to it.
func (l *lookup) header(ttl uint32) dns.RR_Header {
	return dns.RR_Header{Name: l.question.Name, Rrtype: l.question.Qtype, Class: dns.ClassINET, Ttl: ttl}
}
