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
func (p *Policy) Spans() []Span { return slices.Collect(p.EachSpan()) }

// EachSpan is Spans, one at a time.
func (p *Policy) EachSpan() iter.Seq[Span] {
	return func(yield func(Span) bool) {
		var last Span
		for span := range p.pieces {
			if last.Last.Next() == span.First && last.Ports.Equal(span.Ports) {
				last.Last = span.Last
				continue
			}
			if !last.Ports.Empty() && !yield(last) {
				return
			}
			last = span
		}
		if !last.Ports.Empty() {
			yield(last)
		}
	}
}

// pieces yields the addresses between each two edges that an allow rule covers, with their ports, if any.
func (p *Policy) pieces(yield func(Span) bool) {
	if len(p.allow.prefix.nodes)+len(p.allow.anyHost)+len(p.allowHTTP.prefix.nodes) == 0 && p.learnAny == nil {
		return
	}
	own := p.ownAddrs()
	p = p.WithOwnAddrs(func() []netip.Addr { return own })
	plain, http, limits := prefixCursor{prefixIndex: &p.allow.prefix}, prefixCursor{prefixIndex: &p.allowHTTP.prefix}, p.limits()
	anyHost := slices.Clone(p.allow.anyHost)
	if p.learnAny != nil {
		anyHost = append(anyHost, p.learnAny)
	}

	var rules []*rule
	// Nothing changes between two edges, so asking about the first address answers for them all.
	for _, start := range [...]netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		var edge netip.Addr
		var httpNode int
		httpEdge, limitEdge := start, start
		for first := start; first.IsValid(); first = edge {
			plainNode, plainEdge := plain.advance(first)
			if first == httpEdge {
				httpNode, httpEdge = http.advance(first)
			}
			if first == limitEdge {
				_, limitEdge = limits.advance(first)
			}
			edge = sooner(limitEdge, sooner(plainEdge, httpEdge))
			rules = http.appendAround(plain.appendAround(append(rules[:0], anyHost...), plainNode), httpNode)
			if len(rules) == 0 || first.IsLoopback() || first.Is4In6() {
				continue
			}
			span := Span{first, edge.Prev(), p.openBy(rules, Dest{Addr: first})}
			if !edge.IsValid() {
				span.Last = lastAddr(netip.PrefixFrom(first, 0))
			}
			if !yield(span) {
				return
			}
		}
	}
}

// limits returns every range, other than an allow rule's, at whose edges the answer for a bare address can change.
func (p *Policy) limits() prefixCursor {
	var x prefixIndex
	addEverySpelling := func(prefix netip.Prefix) {
		x.add(prefix, nil)
		if prefix.Addr().Is4() {
			for _, t := range translations() {
				x.add(translate(t, prefix), nil)
			}
		}
	}
	for _, r := range addrRanges() {
		addEverySpelling(r.prefix)
	}
	for _, node := range p.deny.prefix.nodes {
		addEverySpelling(node.prefix)
	}
	for _, own := range p.ownAddrs() {
		if own.IsValid() {
			addEverySpelling(singleAddr(own.Unmap()))
		}
	}
	for _, prefix := range p.allowPrivate {
		x.add(prefix, nil)
	}
	x.sort()
	return prefixCursor{prefixIndex: &x}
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
