package firewall

import (
	"math/bits"
	"slices"

	"github.com/egressbox/egressbox/policy"
)

// Any span fits in the kernel's interval tree, but a hash loads five times as fast. A hash holds
// prefixes of one length, so each length that a long list is full of gets its own.

const (
	// minHashed spans repay the making of a set.
	minHashed = 64
	// anyLength is one more than the longest prefix has.
	anyLength = 129
)

// A shape is what the spans in one set have in common.
type shape struct {
	family int
	bits   int // each is a prefix of this length, unless it is anyLength
}

type spanGroup struct {
	shape
	members []int // indexes of spans, ascending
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
				groups = append(groups, spanGroup{shape{family, bits}, list})
			} else {
				rest = append(rest, list...)
			}
		}
		if slices.Sort(rest); len(rest) > 0 {
			groups = append(groups, spanGroup{shape{family, anyLength}, rest})
		}
	}
	return groups
}

// prefixLength returns anyLength for a span that is not exactly one prefix.
func prefixLength(span policy.Span) int {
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
