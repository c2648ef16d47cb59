package policy

import (
	"cmp"
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// The addresses are few and near both ends of each family, so that prefixes nest, touch and repeat.
func crowdedAddr(t *rapid.T) netip.Addr {
	b := make([]byte, rapid.SampledFrom([]int{4, 16}).Draw(t, "size"))
	fill := rapid.SampledFrom([]byte{0, 0x20, 0xff}).Draw(t, "fill")
	for i := range b {
		b[i] = fill
	}
	b[len(b)-1] ^= rapid.ByteMax(15).Draw(t, "last")
	addr, _ := netip.AddrFromSlice(b)
	return addr
}

func TestPrefixIndexAgreesWithASearchOfEveryRule(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var x ruleIndex
		var rules []*rule
		for range rapid.IntRange(0, 30).Draw(t, "rules") {
			addr := crowdedAddr(t)
			free := rapid.SampledFrom([]int{0, 1, 2, 3, 4, 24, addr.BitLen()}).Draw(t, "free bits")
			r := &rule{kind: hostAddress, prefix: netip.PrefixFrom(addr, addr.BitLen()-free).Masked()}
			x.add(r)
			rules = append(rules, r)
		}
		slices.SortStableFunc(rules, func(a, b *rule) int { return cmp.Compare(b.prefix.Bits(), a.prefix.Bits()) })
		for _, addr := range []netip.Addr{crowdedAddr(t), crowdedAddr(t), {}} {
			want := slices.DeleteFunc(slices.Clone(rules), func(r *rule) bool { return !r.prefix.Contains(addr) })
			if got := x.appendPrefixes(nil, addr); !slices.Equal(got, want) {
				t.Fatalf("%s: got %d rules, want %d, or in another order", addr, len(got), len(want))
			}
		}
	})
}
