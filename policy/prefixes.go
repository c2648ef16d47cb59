package policy

import (
	"cmp"
	"encoding/binary"
	"net/netip"
	"slices"
	"sort"
)

// A prefixIndex finds the rules that cover an address by one binary search. Call add for each
// rule, and then sort, before anything else.
//
// Two prefixes either nest or lie apart. So those that contain an address are the last one to
// start at or before it, and those around that one.
type prefixIndex struct {
	added []prefixRule
	nodes []prefixNode // by first address, and the wider first
}

type prefixRule struct {
	prefix netip.Prefix
	rule   *rule
}

type prefixNode struct {
	prefix netip.Prefix
	rules  []*rule // in the order written
	around int     // the narrowest node that contains this one, or -1
}

func (x *prefixIndex) add(prefix netip.Prefix, r *rule) {
	x.added = append(x.added, prefixRule{prefix, r})
}

func (x *prefixIndex) sort() {
	// Plain numbers sort three times as fast as prefixes do. Each is the family, as much of the
	// address as fits, and the place in added; the few that tie in the first two are sorted again.
	const placeBits = 24
	keys := make([]uint64, len(x.added))
	for i, a := range x.added {
		b := a.prefix.Addr().As16()
		start := 1<<63 | binary.BigEndian.Uint64(b[:])>>1
		if a.prefix.Addr().Is4() {
			start = binary.BigEndian.Uint64(b[8:]) << 32 >> 1
		}
		keys[i] = start>>placeBits<<placeBits | uint64(i)
	}
	slices.Sort(keys)
	at := func(key uint64) prefixRule { return x.added[key&(1<<placeBits-1)] }
	for first, end := 0, 1; first < len(keys); end++ {
		if end == len(keys) || keys[end]>>placeBits != keys[first]>>placeBits {
			slices.SortFunc(keys[first:end], func(j, k uint64) int {
				a, b := at(j).prefix, at(k).prefix
				return cmp.Or(a.Addr().Compare(b.Addr()), cmp.Compare(a.Bits(), b.Bits()), cmp.Compare(j, k))
			})
			first = end
		}
	}

	// A pass of its own, in which no read waits for the one before: nearly every one misses the cache.
	rules, sorted := make([]*rule, len(keys)), make([]prefixNode, len(keys))
	for i, key := range keys {
		sorted[i].prefix, rules[i] = at(key).prefix, at(key).rule
	}
	x.nodes = sorted[:0]
	for i := range sorted {
		prefix, last := sorted[i].prefix, len(x.nodes)-1
		if last >= 0 && x.nodes[last].prefix == prefix {
			x.nodes[last].rules = rules[i-len(x.nodes[last].rules) : i+1]
		} else {
			x.nodes = append(x.nodes, prefixNode{prefix, rules[i : i+1], x.outward(last, prefix.Addr())})
		}
	}
	x.added = nil
}

// outward returns the first node that contains addr, from node i outwards, or -1.
func (x *prefixIndex) outward(i int, addr netip.Addr) int {
	for i >= 0 && !x.nodes[i].prefix.Contains(addr) {
		i = x.nodes[i].around
	}
	return i
}

// appendRules appends the rules that cover addr, the narrowest first.
func (x *prefixIndex) appendRules(found []*rule, addr netip.Addr) []*rule {
	addr = addr.WithZone("") // which no prefix would contain
	started := sort.Search(len(x.nodes), func(i int) bool { return addr.Less(x.nodes[i].prefix.Addr()) })
	return x.appendAround(found, x.outward(started-1, addr))
}

// appendAround appends the rules of node i and of those around it.
func (x *prefixIndex) appendAround(found []*rule, i int) []*rule {
	for ; i >= 0; i = x.nodes[i].around {
		found = append(found, x.nodes[i].rules...)
	}
	return found
}

// A prefixCursor finds nodes without a search, for addresses that only rise.
type prefixCursor struct {
	*prefixIndex
	started int // nodes that start at or before the last address
}

// advance returns the narrowest node that contains addr, or -1, and the next address for which
// that differs. There is none if it stays the same to the end of addr's family.
func (c *prefixCursor) advance(addr netip.Addr) (node int, edge netip.Addr) {
	for c.started < len(c.nodes) && !addr.Less(c.nodes[c.started].prefix.Addr()) {
		c.started++
	}
	if c.started < len(c.nodes) && c.nodes[c.started].prefix.Addr().Is4() == addr.Is4() {
		edge = c.nodes[c.started].prefix.Addr()
	}
	if node = c.outward(c.started-1, addr); node >= 0 {
		edge = sooner(edge, lastAddr(c.nodes[node].prefix).Next())
	}
	return node, edge
}

// sooner returns the lower of two edges, where the zero Addr comes last.
func sooner(a, b netip.Addr) netip.Addr {
	if !a.IsValid() || b.IsValid() && b.Less(a) {
		return b
	}
	return a
}
