package policy

import (
	"iter"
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
	// The host's addresses are read once, so that the edges and the answers agree on them.
	own := p.ownAddrs()
	p = p.WithOwnAddrs(func() []netip.Addr { return own })

	var spans []Span
	edges := p.edges()
	for i, first := range edges {
		// Nothing changes between two edges, so asking about the first address answers for them all.
		ports := p.Open(Dest{Addr: first})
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

// EachSpan is Spans, one at a time.
//
// Deprecated: Use Spans.
func (p *Policy) EachSpan() iter.Seq[Span] { return slices.Values(p.Spans()) }

// edges returns, sorted, every address at which the answer for a bare address can change.
func (p *Policy) edges() []netip.Addr {
	var edges []netip.Addr
	add := func(prefix netip.Prefix) {
		edges = append(edges, prefix.Addr())
		if next := lastAddr(prefix).Next(); next.IsValid() {
			edges = append(edges, next)
		}
	}
	// Guards and deny rules also cover the NAT64 and 6to4 forms of an IPv4 address.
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
	for prefix := range p.allow.prefix {
		add(prefix)
	}
	for prefix := range p.allowHTTP.prefix {
		add(prefix)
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
