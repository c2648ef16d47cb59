package gateway_test

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/egressbox/egressbox/firewall"
	"github.com/egressbox/egressbox/policy"
)

// A long list reaches the kernel in many messages, and in several transactions.
func TestLongListLosesAndAddsNothing(t *testing.T) {
	r := newRig(t)
	spans := make([]policy.Span, 60_000)
	for i := range spans {
		at := func(last int) netip.Addr {
			return netip.AddrFrom4([4]byte{11, byte(i >> 8), byte(i), byte(last)})
		}
		port := uint16(1000 + i/25_000)
		if i%5 == 0 {
			port = uint16(2000 + i%7)
		}
		spans[i] = policy.Span{First: at(16), Last: at(16 + []int{0, 15, 3, 3, 9}[i%5]), Ports: policy.Ports{TCP: ports(port, port)}}
	}
	must(t, r.client.Replace(spans, nil))
	for i, span := range spans {
		if i%199 != 0 && i != len(spans)-1 { // a sample
			continue
		}
		port := span.Ports.TCP[0].First
		to := func(addr netip.Addr, port uint16) string { return "tcp " + netip.AddrPortFrom(addr, port).String() }
		r.expect(true, to(span.First, port), to(span.Last, port))
		r.expect(false, to(span.First.Prev(), port), to(span.Last.Next(), port), to(span.First, port+1), to(span.First, port-1))
	}
}

func TestEachOfManyPortsOpensOnlyItself(t *testing.T) {
	r := newRig(t)
	numbers := []uint16{1, 255, 256, 257, 0x1200, 0x0034, 0x1234, 0xff00, 65535}
	for port := range uint16(1000) {
		numbers = slices.Insert(numbers, 0, 7+61*port)
	}
	var spans []policy.Span
	for i, port := range numbers {
		at := func(last byte) string { return netip.AddrFrom4([4]byte{11, byte(i >> 8), byte(i), last}).String() }
		spans = append(spans,
			span(at(1), at(1), policy.Ports{TCP: ports(port, port)}),
			span(at(3), at(5), policy.Ports{UDP: ports(port, port)}),
			span(at(7), at(7), policy.Ports{TCP: ports(80, 81)}),
			span(at(9), at(9), policy.Ports{TCP: ports(80, 80), UDP: ports(81, 81)}))
	}
	must(t, r.client.Replace(spans, nil))
	for i, span := range spans {
		if i%97 != 0 && i < 4000 {
			continue
		}
		port := slices.Concat(span.Ports.TCP, span.Ports.UDP)[0].First
		tries := []uint16{port, port & 0xff00, port & 0x00ff, port<<8 | port>>8}
		for bit := range 16 {
			tries = append(tries, port^1<<bit)
		}
		for _, try := range slices.DeleteFunc(tries, func(p uint16) bool { return p == 0 }) {
			for _, proto := range []policy.Proto{policy.TCP, policy.UDP} {
				r.expect(span.Ports.Contains(proto, try), proto.String()+" "+netip.AddrPortFrom(span.Last, try).String())
			}
		}
	}

	last := spans[len(spans)-4].First.String()
	must(t, r.client.Admit([]firewall.Entry{entry(last, policy.Ports{TCP: ports(9, 9)})}))
	r.expect(true, "tcp "+last+":9")
	r.expect(false, "tcp "+last+":65535", "tcp 12.0.0.1:256")
}

func TestErrorInAnyTransactionAdmitsNothing(t *testing.T) {
	r := newRig(t)
	spans := manySpans(60_000, 9)
	last := "tcp " + netip.AddrPortFrom(spans[59_999].First, spans[59_999].Ports.TCP[0].First).String()
	for _, at := range []int{0, 30_000, 59_000} {
		bad := slices.Clone(spans)
		bad[at+1].First, bad[at+1].Last = bad[at].First, bad[at].Last // with another port
		if r.client.Replace(bad, nil) == nil {
			t.Fatalf("the kernel took two profiles for span %d", at)
		}
		r.expect(false, "tcp 11.0.0.1:1000", last)
	}
	must(t, r.client.Replace(spans, nil))
	r.expect(true, last)
}
