package gateway

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/egressbox/egressbox/policy"
)

func FuzzUnpackSpans(f *testing.F) {
	ports := policy.Ports{TCP: []policy.PortRange{{First: 80, Last: 80}, {First: 443, Last: 65535}}, UDP: []policy.PortRange{{First: 1, Last: 2}}}
	valid := packSpans([]policy.Span{
		{First: netip.MustParseAddr("10.0.0.0"), Last: netip.MustParseAddr("10.0.0.9"), Ports: ports},
		{First: netip.MustParseAddr("2001:db8::"), Last: netip.MustParseAddr("2001:db8::")},
	})
	if spans, err := unpackSpans(nil, valid); err != nil || len(spans) != 2 {
		f.Fatalf("got %v, %v", spans, err)
	}
	for n := range len(valid) + 1 {
		f.Add(valid[:n])
	}
	f.Fuzz(func(t *testing.T, packed []byte) {
		spans, err := unpackSpans(nil, packed)
		if err != nil {
			return
		}
		again, err := unpackSpans(nil, packSpans(spans))
		same := func(a, b policy.Span) bool { return a.First == b.First && a.Last == b.Last && a.Ports.Equal(b.Ports) }
		if err != nil || !slices.EqualFunc(spans, again, same) {
			t.Errorf("%v came back as %v, %v", spans, again, err)
		}
	})
}
