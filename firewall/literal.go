package firewall

import (
	"errors"
	"math"

	"github.com/google/nftables"

	"github.com/egressbox/egressbox/policy"
)

// A list of addresses that each have a port of their own would need tens of thousands of profiles, which
// take longer to load than the addresses. So past manyProfiles, one port gets a literal profile: a
// number that spells the port out. nftables cannot compare two variables, so a small set does it, a
// byte of the port at a time. It pairs each port that has a zero byte with that port's literal.

const (
	// manyProfiles take as long to load as that set.
	manyProfiles = 256
	// literalBit is above every other profile, so none of those is ever found in that set.
	literalBit = 1 << 24
)

// portHalves are the masks of a port's two bytes.
var portHalves = [...]uint16{0xff00, 0x00ff}

func literal(proto policy.Proto, port uint16) uint32 {
	return literalBit | uint32(proto)<<16 | uint32(port)
}

// spanProfile is profile for a span. An Entry has no literal, because only Replace adds the rule that reads one.
func (g *generation) spanProfile(l *loader, ports policy.Ports) uint32 {
	proto, ranges := policy.TCP, ports.TCP
	if len(ranges) == 0 {
		proto, ranges = policy.UDP, ports.UDP
	}
	if len(g.profiles) < manyProfiles || len(ports.TCP)+len(ports.UDP) != 1 || ranges[0].First != ranges[0].Last {
		return g.profile(l, ports)
	}
	if g.halves == nil {
		g.addHalves(l)
	}
	return literal(proto, ranges[0].First)
}

func (g *generation) addHalves(l *loader) {
	g.halves = &nftables.Set{KeyType: portKeyType()}
	l.err = errors.Join(l.err, g.addSet("halves", g.halves), g.conn.flush())
	for _, proto := range [...]policy.Proto{policy.TCP, policy.UDP} {
		add := func(port uint16) {
			l.add(g.halves, portKey(literal(proto, port), proto, port, 0), nil)
			l.mayCommit()
		}
		add(0)
		for b := uint16(1); b <= math.MaxUint8; b++ {
			add(b)
			add(b << 8)
		}
	}
}

// isLiteralOf matches if the profile in the portKey that load loads is the literal of the port in it.
func (g *generation) isLiteralOf(load clause) (match clause) {
	for _, half := range portHalves {
		mask := portKey(0xffff0000|uint32(half), 0xff, half, 0)
		match = rule(match, load, clause{and(mask)}, isIn(g.halves))
	}
	return match
}
