package firewall

import (
	"errors"
	"math/bits"
	"slices"
	"strconv"

	"github.com/google/nftables"

	"github.com/egressbox/egressbox/policy"
)

// Any span fits in the kernel's interval tree, but a hash loads five times as fast. A hash holds
// prefixes of one length, so each length that a long list is full of gets its own.

const (
	// minHashed spans repay the making of a set.
	minHashed = 64
	// hashGrowth gives the longest list three or four hashes for a length. Empty buckets cost time too.
	hashGrowth = 4
	// anyLength is one more than the longest prefix has.
	anyLength = 129
)

// A shape is what the spans in one set have in common.
type shape struct {
	family int
	bits   int // each is a prefix of this length, unless it is anyLength
	// profile, unless it is 0, is that of them all. The set then has no values, and loads faster still.
	profile uint32
}

type spanGroup struct {
	shape
	members []int // indexes of spans, ascending
}

// A spanSet maps spans of one shape to their profiles.
type spanSet struct {
	shape
	set  *nftables.Set
	used int
}

// addSpans adds spans that lie after all those it was given before. more says that others will follow.
func (g *generation) addSpans(spans []policy.Span, more bool) error {
	const usualElement = 28 // bytes, for IPv4
	l := &loader{conn: g.conn, buf: make([]byte, 0, min(len(spans)*usualElement+slack, maxTransaction))}
	profiles := make([]uint32, len(spans))
	for n, span := range spans {
		if n > 0 && span.Ports.Equal(spans[n-1].Ports) {
			profiles[n] = profiles[n-1]
		} else {
			profiles[n] = g.spanProfile(l, span.Ports)
		}
	}
	// One set at a time, so that each message holds many elements.
	for _, group := range groupSpans(spans) {
		first := profiles[group.members[0]]
		if group.bits != anyLength && !slices.ContainsFunc(group.members, func(n int) bool { return profiles[n] != first }) {
			group.profile = first
		}
		set, err := g.setFor(group, more)
		if err != nil {
			return err
		}
		for _, n := range group.members {
			if set.IsMap {
				l.add(set, spans[n].First.AsSlice(), native32(profiles[n]))
			} else {
				l.add(set, spans[n].First.AsSlice(), nil)
			}
			if end := spans[n].Last.Next(); set.Interval && end.IsValid() { // an interval with no end runs to the last address
				l.end(set, end.AsSlice())
			}
			l.mayCommit()
		}
	}
	if more {
		return l.finishBy(g.conn.commitBehind) // the next spans are encoded meanwhile
	}
	return l.finish()
}

// setFor returns a set with room for group. A hash loads fastest with a fixed size, so one that
// is full is followed by a larger.
func (g *generation) setFor(group spanGroup, more bool) (*nftables.Set, error) {
	size := len(group.members)
	for _, s := range g.spans {
		if s.shape != group.shape {
			continue
		}
		if s.set.Interval || s.used+len(group.members) <= int(s.set.Size) {
			s.used += len(group.members)
			return s.set, nil
		}
		size += s.used
	}
	s := &spanSet{group.shape, profileMap(group.family), len(group.members)}
	if group.profile != 0 {
		s.set = &nftables.Set{KeyType: addressType(group.family)}
	}
	if more {
		size *= hashGrowth
	}
	if s.set.Interval = group.bits == anyLength; !s.set.Interval {
		s.set.Size = uint32(size)
	}
	g.spans = append(g.spans, s)
	return s.set, errors.Join(g.addSet("spans"+strconv.Itoa(len(g.spans)), s.set), g.conn.flush())
}

// groupSpans puts each span in one group.
func groupSpans(spans []policy.Span) (groups []spanGroup) {
	var members [len(families)][anyLength + 1][]int
	for n, span := range spans {
		list := &members[familyOf(span.First)][prefixLength(span)]
		*list = append(*list, n)
	}
	for family := range members {
		rest := members[family][anyLength]
		for bits, list := range members[family][:anyLength] {
			if len(list) >= minHashed {
				groups = append(groups, spanGroup{shape{family: family, bits: bits}, list})
			} else {
				rest = append(rest, list...)
			}
		}
		if slices.Sort(rest); len(rest) > 0 {
			groups = append(groups, spanGroup{shape{family: family, bits: anyLength}, rest})
		}
	}
	return groups
}

// prefixLength returns anyLength for a span that is not exactly one prefix.
func prefixLength(span policy.Span) int {
	if span.First == span.Last {
		return span.First.BitLen()
	}
	first, last := span.First.As16(), span.Last.As16()
	free := 0 // the low bits that run from all zeros to all ones
	for i := len(first) - 1; i >= 0; i-- {
		differ := first[i] ^ last[i]
		if differ != 0 && (free != 8*(len(first)-1-i) || differ&(differ+1) != 0 || first[i]&differ != 0) {
			return anyLength
		}
		free += bits.OnesCount8(differ)
	}
	return span.First.BitLen() - free
}
