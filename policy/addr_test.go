package policy

import (
	"net/netip"
	"slices"
	"testing"
)

func TestRangeOfAgreesWithTheTable(t *testing.T) {
	var addrs []netip.Addr
	for first := range 256 {
		addrs = append(addrs, netip.AddrFrom4([4]byte{byte(first), 1, 2, 3}), netip.AddrFrom16([16]byte{byte(first), 9, 15: 1}))
	}
	table := addrRanges()
	for _, r := range table {
		addrs = append(addrs, r.prefix.Addr(), lastAddr(r.prefix))
	}
	for _, addr := range addrs {
		want := table[slices.IndexFunc(table, func(r addrRange) bool { return r.prefix.Contains(addr) })]
		if got := rangeOf(addr); got != want {
			t.Errorf("%s is in %v, want %v", addr, got, want)
		}
	}
}
