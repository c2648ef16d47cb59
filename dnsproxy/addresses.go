package dnsproxy

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/miekg/dns"

	"github.com/egressbox/egressbox/internal/egress/judge"
	"github.com/egressbox/egressbox/policy"
)

const (
	// proxiedTimeout bounds the host's lookup of a name that the upstream proxy can resolve in its place.
	proxiedTimeout = time.Second
	// proxiedRetry is how long such lookups are skipped after one fails: those networks often have no resolver.
	proxiedRetry = 30 * time.Second
)

// addresses answers an A or AAAA question.
func (l *lookup) addresses() response {
	candidates := l.candidates()
	if len(candidates) == 0 {
		return l.refuse(l.decision, netip.Addr{})
	}
	for _, name := range slices.Concat([]policy.Name{l.name}, candidates) {
		if addrs := l.host.addrs(name); addrs != nil && slices.Contains(candidates, name) {
			return l.fromHostsFile(name, addrs)
		}
	}
	if l.opts.ViaProxy != nil && !l.opts.NoStandIns && l.decision.Allow && l.opts.ViaProxy(l.name) {
		return l.proxied(candidates)
	}
	found, r, err := l.search(candidates, l.askAddresses)
	if err != nil || r.empty() {
		return l.notFound(r, err)
	}
	return l.fromUpstream(found, r)
}

// askAddresses returns the name's addresses of the family asked for and, if none of those will do, the other's too.
// That tells "none of this family" from "no such name" and from "refused", which clients treat very differently.
func (l *lookup) askAddresses(name policy.Name) (result, error) {
	qtype, otherType := dns.TypeA, dns.TypeAAAA
	if l.question.Qtype == dns.TypeAAAA && !l.opts.NoIPv6 {
		qtype, otherType = otherType, qtype
	}
	r, err := l.upstream.ask(l.ctx, l.conf, name, qtype)
	if err != nil && qtype == dns.TypeA {
		return r, err
	}
	if vetted, _ := l.gateAnswer(name, r.addrs).Vet(l.policy); len(r.addrs) > 0 && slices.ContainsFunc(vetted, l.usable) {
		return r, nil
	}
	other, otherErr := l.upstream.ask(l.ctx, l.conf, name, otherType)
	r.addrs, r.targets = slices.Concat(r.addrs, other.addrs), slices.Concat(r.targets, other.targets)
	r.exists = r.exists || other.exists
	if !r.empty() {
		return r, nil // a resolver that fails on AAAA must not hide a good A record
	}
	if err == nil && otherType == dns.TypeA {
		err = otherErr
	}
	return r, err
}

// usable is false for an IPv6 address that the host has no route to. The sandbox has such a
// route in any case, so its clients would put that address first.
func (l *lookup) usable(addr netip.Addr) bool {
	return addr.Is4() || !l.opts.NoIPv6 && l.routable(addr)
}

func (l *lookup) gateAnswer(found policy.Name, addrs []netip.Addr) judge.Answer {
	a := judge.Answer{Name: l.name, Addrs: addrs}
	if found != l.name {
		a.Alias = found
	}
	return a
}

func (l *lookup) fromUpstream(found policy.Name, r result) response {
	if d, denied := l.deniedTarget(found, r); denied {
		return l.refuse(d, netip.Addr{})
	}
	return l.admit(l.gateAnswer(found, r.addrs), r.ttl())
}

// fromHostsFile gives a stand-in for a name on the host's loopback, since that address inside is the sandbox's own.
func (l *lookup) fromHostsFile(found policy.Name, addrs []netip.Addr) response {
	a := l.gateAnswer(found, addrs)
	a.HostsFile = true
	remote := slices.DeleteFunc(slices.Clone(addrs), netip.Addr.IsLoopback)
	switch {
	case len(remote) > 0:
		a.Addrs = remote
	case l.opts.NoStandIns:
		return l.refuse(policy.Decision{Reason: "it is on the host's loopback, which routed mode cannot reach", Fix: "--net relay"}, addrs[0])
	default:
		a.StandIn = true
	}
	return l.admit(a, localTTL)
}

// proxied prefers the host's own answer, whose addresses can be vetted, to leaving the name to the upstream proxy.
func (l *lookup) proxied(candidates []policy.Name) response {
	if silentAt := l.conf.silentAt.Load(); silentAt == nil || time.Since(*silentAt) > proxiedRetry {
		ctx, cancel := context.WithTimeout(l.ctx, proxiedTimeout)
		defer cancel()
		found, r, err := l.search(candidates, func(name policy.Name) (result, error) { return l.upstream.ask(ctx, l.conf, name, dns.TypeA) })
		if err == nil && !r.empty() {
			return l.fromUpstream(found, r)
		}
		if errors.Is(err, errNoAnswer) {
			l.conf.silentAt.Store(new(time.Now()))
		}
	}
	if deniedByRule(l.decision) {
		return l.refuse(l.decision, netip.Addr{})
	}
	return l.admit(judge.Answer{Name: l.name, StandIn: true}, localTTL)
}

// admit has the gate open the firewall, and only then makes the answer.
func (l *lookup) admit(a judge.Answer, ttl uint32) response {
	vetted, decision := a.Vet(l.policy)
	if !decision.Allow {
		var first netip.Addr
		if len(a.Addrs) > 0 {
			first = a.Addrs[0]
		}
		return l.refuse(decision, first)
	}
	wantsA, reason := l.question.Qtype == dns.TypeA, ""
	if !a.StandIn {
		a.Addrs = slices.DeleteFunc(vetted, func(addr netip.Addr) bool { return !l.usable(addr) })
		if len(a.Addrs) == 0 {
			reason = "it has only IPv6 addresses, and there is no route to them"
			l.notice(reason)
		}
		a.Addrs = slices.DeleteFunc(a.Addrs, func(addr netip.Addr) bool { return addr.Is4() != wantsA })
	}
	if a.StandIn && !wantsA || !a.StandIn && len(a.Addrs) == 0 {
		l.allow(decision, nil, reason)
		return response{}
	}
	addrs, decision, err := l.opts.Gate.Admit(a)
	if err != nil {
		return l.fail(err)
	}
	if !decision.Allow { // the policy was reloaded meanwhile
		return l.refuse(decision, netip.Addr{})
	}
	l.allow(decision, addrs, "")
	return l.addressResponse(addrs, ttl)
}

func (l *lookup) addressResponse(addrs []netip.Addr, ttl uint32) response {
	var r response
	for _, addr := range addrs {
		if addr.Is4() && l.question.Qtype == dns.TypeA {
			r.records = append(r.records, &dns.A{Hdr: l.header(ttl), A: addr.AsSlice()})
		} else if addr.Is6() && l.question.Qtype == dns.TypeAAAA {
			r.records = append(r.records, &dns.AAAA{Hdr: l.header(ttl), AAAA: addr.AsSlice()})
		}
	}
	return r
}

// hostCanRoute asks the kernel for a route and a source address. Connecting a UDP socket sends nothing.
func hostCanRoute(addr netip.Addr) bool {
	const anyPort = 9
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, anyPort)))
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close() }()
	source, _ := conn.LocalAddr().(*net.UDPAddr)
	return source != nil && !source.IP.IsLinkLocalUnicast()
}
