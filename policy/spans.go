package policy

import (
	"net/netip"
	"slices"
)

// maxLoopbackPorts caps the loopback ports of a policy, since each takes a listening socket for each address.
const maxLoopbackPorts = 256

// Span is a run of addresses of one family, from First to Last, with the ports that are open to each.
type Span struct {
	First, Last netip.Addr
	Ports       Ports
}

// Spans returns what address and * rules admit with no lookup, less what is denied or guarded.
// The spans are sorted and disjoint, and leave out loopback.
func (p *Policy) Spans() []Span {
	if len(p.allow.prefix)+len(p.allow.anyHost)+len(p.allowHTTP.prefix) == 0 && p.learnAny == nil {
		return nil
	}
	own := p.ownAddrs()
	fixed := p.WithOwnAddrs(func() []netip.Addr { return own })
	edges := fixed.edges()
	spans := make([]Span, 0, len(edges)/2)
	for i, first := range edges {
		// Nothing changes between two edges, so asking about the first address answers for them all.
		ports := fixed.Open(Dest{Addr: first})
		if ports.Empty() || first.IsLoopback() || first.Is4In6() {
			continue
		}
		last := lastAddr(netip.PrefixFrom(first, 0))
		if i+1 < len(edges) && edges[i+1].Is4() == first.Is4() {
			last = edges[i+1].Prev()
		}
		if n := len(spans) - 1; n >= 0 && spans[n].Last.Next() == first && spans[n].Ports.Equal(ports) {
			spans[n].Last = last
		} else {
			spans = append(spans, Span{first, last, ports})
		}
	}
	return spans
}

// edges returns, sorted, every address at which the answer for a bare address can change.
func (p *Policy) edges() []netip.Addr {
	edges := make([]netip.Addr, 0, 2*(len(p.allow.prefix)+3*(len(p.deny.prefix)+len(addrRanges()))))
	add := func(prefix netip.Prefix) {
		edges = append(edges, prefix.Addr())
		if next := lastAddr(prefix).Next(); next.IsValid() {
			edges = append(edges, next)
		}
	}
	addEverySpelling := func(prefix netip.Prefix) {
		add(prefix)
		if prefix.Addr().Is4() {
			for _, t := range translations() {
				add(translate(t, prefix))
			}
		}
	}
	for _, r := range addrRanges() {
		addEverySpelling(r.prefix)
	}
	for prefix := range p.deny.prefix {
		addEverySpelling(prefix)
	}
	for _, own := range p.ownAddrs() {
		if own.IsValid() {
			addEverySpelling(singleAddr(own.Unmap()))
		}
	}
	for _, x := range []*ruleIndex{&p.allow, &p.allowHTTP} {
		for prefix := range x.prefix {
			add(prefix)
		}
	}
	for _, prefix := range p.allowPrivate {
		add(prefix)
	}
	slices.SortFunc(edges, netip.Addr.Compare)
	return slices.Compact(edges)
}

// LoopbackPort is a socket to open inside the sandbox, whose flows go to the same address and port of the host.
type LoopbackPort struct {
	Addr  netip.Addr // unspecified for a range of loopback addresses
	Port  uint16
	Proto Proto
}

// Loopback returns the sockets that localhost and loopback address rules call for. No two of them clash.
func (p *Policy) Loopback() []LoopbackPort {
	var sockets []LoopbackPort
	seen := make(map[LoopbackPort]bool)
	for _, r := range p.loopback {
		for _, prefix := range r.prefixes() {
			addr, ports := netip.IPv4Unspecified(), r.ports
			if prefix.IsSingleIP() {
				addr = prefix.Addr()
				ports = ports.minus(portsOfRules(p.deny.match(Dest{Addr: addr})))
			}
			add := func(proto Proto, ranges []PortRange) {
				for _, span := range ranges {
					for port := int(span.First); port <= int(span.Last); port++ {
						if s := (LoopbackPort{addr, uint16(port), proto}); !seen[s] {
							seen[s] = true
							sockets = append(sockets, s)
						}
					}
				}
			}
			add(TCP, ports.TCP)
			add(UDP, ports.UDP)
		}
	}
	return slices.DeleteFunc(sockets, func(s LoopbackPort) bool {
		return s.Addr.Is4() && s.Addr.IsLoopback() && seen[LoopbackPort{netip.IPv4Unspecified(), s.Port, s.Proto}]
	})
}
