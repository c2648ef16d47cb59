package dnsproxy

import (
	"context"
	"errors"
	"net/netip"

	"github.com/miekg/dns"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/egress/judge"
)

// uncovered answers for a name that the rules do not allow. Nothing goes upstream for it.
func (l *lookup) uncovered() response {
	if !l.verdict.Deferrable {
		return l.refuse(l.verdict.Ruling, netip.Addr{})
	}
	if l.question.Qtype != dns.TypeA {
		return response{}
	}
	standIn, err := l.judge.Defer(l.verdict.Name)
	if err != nil {
		return l.refuse(l.verdict.Ruling, netip.Addr{})
	}
	l.record(audit.Event{Event: audit.StandIn, Host: string(l.verdict.Name), Addr: standIn, Reason: "not looked up"})
	return l.addressResponse([]netip.Addr{standIn}, localTTL)
}

// Resolve is for package sandbox. It makes a lookup that the Gate has deferred, and records it like any other.
func (p *Proxy) Resolve(ctx context.Context, name judge.Deferred) error {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	l := &lookup{Proxy: p, ctx: ctx, question: dns.Question{Qtype: dns.TypeA}, conf: p.host.resolver()}
	l.verdict = name.Lookup(l.conf.searchOrder)
	reply := l.addresses()
	switch {
	case l.refused:
		return judge.ErrRefused
	case l.admitted:
		return nil
	case reply.rcode != dns.RcodeServerFailure && !name.Resolved:
		l.notice("it has no address") // the client only sees its connection refused
	}
	return errors.New("it has no address")
}
