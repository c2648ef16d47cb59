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
	v := &l.verdict
	// The hosts file is asked for the name as it is before any completion, whatever ndots says.
	for _, name := range slices.Concat([]policy.Name{v.Name}, v.Candidates) {
		if addrs := l.host.addrs(name); addrs != nil && slices.Contains(v.Candidates, name) {
			return l.admit(v.HostsFileAnswer(name, addrs, !l.opts.NoStandIns), localTTL)
		}
	}
	if l.opts.ViaProxy != nil && !l.opts.NoStandIns && v.MayLeaveToProxy() && l.opts.ViaProxy(v.Name) {
		return l.proxied()
	}
	f, err := l.search(l.findAddresses)
	if err != nil || f.empty() {
		return l.notFound(f.exists, err)
	}
	return l.admit(f.vetted, f.ttl())
}

// findAddresses returns the name's addresses of the family asked for and, if none of those will do, the other's too.
// That tells "none of this family" from "no such name" and from "refused", which clients treat very differently.
func (l *lookup) findAddresses(name policy.Name) (finding, error) {
	qtype, otherType := dns.TypeA, dns.TypeAAAA
	if l.question.Qtype == dns.TypeAAAA && !l.opts.NoIPv6 {
		qtype, otherType = otherType, qtype
	}
	f, err := l.find(l.ctx, name, qtype)
	if err != nil && qtype == dns.TypeA {
		return f, err
	}
	if f.vetted.Has(l.usable) && !l.verdict.Late {
		return f, nil
	}
	other, otherErr := l.upstream.ask(l.ctx, l.conf, name, otherType)
	f.vetted.Add(other.addrs, other.targets)
	f.addrs = slices.Concat(f.addrs, other.addrs)
	f.exists = f.exists || other.exists
	if !f.empty() {
		return f, nil // a resolver that fails on AAAA must not hide a good A record
	}
	if err == nil && otherType == dns.TypeA {
		err = otherErr
	}
	return f, err
}

// usable is false for an IPv6 address that the host has no route to. The sandbox has such a
// route in any case, so its clients would put that address first.
func (l *lookup) usable(addr netip.Addr) bool {
	return addr.Is4() || !l.opts.NoIPv6 && l.routable(addr)
}

// proxied prefers the host's own answer, whose addresses can be vetted, to leaving the name to the upstream proxy.
func (l *lookup) proxied() response {
	if silentAt := l.conf.silentAt.Load(); silentAt == nil || time.Since(*silentAt) > proxiedRetry {
		ctx, cancel := context.WithTimeout(l.ctx, proxiedTimeout)
		defer cancel()
		f, err := l.search(func(name policy.Name) (finding, error) { return l.find(ctx, name, dns.TypeA) })
		if err == nil && !f.empty() {
			return l.admit(f.vetted, f.ttl())
		}
		if errors.Is(err, errNoAnswer) {
			l.conf.silentAt.Store(new(time.Now()))
		}
	}
	return l.admit(l.verdict.ProxyAnswer(), localTTL)
}

// admit has the judge open the firewall for the addresses that answer the question, and only then makes the response.
func (l *lookup) admit(a *judge.Answer, ttl uint32) response {
	ruling, refused := a.Ruling()
	if !ruling.Allow {
		return l.refuse(ruling, refused)
	}
	if found, problem := l.narrow(a); !found {
		if problem != "" {
			l.notice(problem)
		}
		l.allow(ruling, nil, problem)
		return response{}
	}
	addrs, ruling, err := l.judge.Admit(a)
	if err != nil {
		return l.fail(err)
	}
	if !ruling.Allow { // the policy was reloaded meanwhile
		return l.refuse(ruling, netip.Addr{})
	}
	l.admitted = true
	l.allow(ruling, addrs, "")
	return l.addressResponse(addrs, ttl)
}

// narrow keeps the usable addresses of the family asked for, and reports whether there are any.
// problem is set if the other family has none either.
func (l *lookup) narrow(a *judge.Answer) (found bool, problem string) {
	wantsIPv4 := l.question.Qtype == dns.TypeA
	if a.StandIn() {
		return wantsIPv4, ""
	}
	if a.Keep(l.usable) == 0 {
		return false, "it has only IPv6 addresses, and there is no route to them"
	}
	return a.Keep(func(addr netip.Addr) bool { return addr.Is4() == wantsIPv4 || l.verdict.Late }) > 0, ""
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
