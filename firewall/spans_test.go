package firewall

import (
	"net/netip"
	"testing"

	"github.com/egressbox/egressbox/policy"
)

func TestPrefixLength(t *testing.T) {
	for _, c := range []struct {
		first, last string
		want        int
	}{
		{"10.0.0.7", "10.0.0.7", 32},
		{"10.0.0.6", "10.0.0.7", 31},
		{"10.0.2.0", "10.0.3.255", 23},
		{"0.0.0.0", "255.255.255.255", 0},
		{"2001:db8::", "2001:db8:0:ffff:ffff:ffff:ffff:ffff", 48},
		{"10.0.0.7", "10.0.0.8", anyLength},
		{"10.0.0.1", "10.0.0.2", anyLength},
		{"10.0.0.0", "10.0.0.2", anyLength},
		{"10.0.1.0", "10.0.2.255", anyLength},
		{"10.0.0.0", "10.0.1.127", anyLength},
		{"10.0.0.0", "10.1.0.255", anyLength},
	} {
		if got := prefixLength(policy.Span{First: netip.MustParseAddr(c.first), Last: netip.MustParseAddr(c.last)}); got != c.want {
			t.Errorf("%s to %s: got %d, want %d", c.first, c.last, got, c.want)
		}
	}
}
