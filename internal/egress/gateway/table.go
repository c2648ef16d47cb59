package gateway

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/egressbox/egressbox/firewall"
	"github.com/egressbox/egressbox/policy"
)

// Tables cross the wire packed, because reflection is too slow for 100,000 spans.

var errBadTable = errors.New("malformed address table")

// A packed span is a byte of these flags, First, Last unless it is First, and then, unless they are
// the previous span's, the ports: for TCP and for UDP a four-byte count and that many pairs.
const (
	packedIPv6 = 1 << iota
	packedLast
	packedPorts
)

func packSpans(spans []policy.Span) []byte {
	const usualSpan = 9 // bytes, for an IPv4 range
	b := make([]byte, 0, usualSpan*len(spans))
	var previous policy.Ports
	for _, span := range spans {
		flags := len(b)
		b = append(append(b, 0), span.First.AsSlice()...)
		if span.First.Is6() {
			b[flags] |= packedIPv6
		}
		if span.Last != span.First {
			b[flags] |= packedLast
			b = append(b, span.Last.AsSlice()...)
		}
		if span.Ports.Equal(previous) {
			continue
		}
		b[flags] |= packedPorts
		previous = span.Ports
		for _, ranges := range [...][]policy.PortRange{span.Ports.TCP, span.Ports.UDP} {
			b = binary.BigEndian.AppendUint32(b, uint32(len(ranges)))
			for _, r := range ranges {
				b = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(b, r.First), r.Last)
			}
		}
	}
	return b
}

func packEntries(entries []firewall.Entry) []byte {
	spans := make([]policy.Span, len(entries))
	for i, entry := range entries {
		spans[i] = policy.Span{First: entry.Addr, Last: entry.Addr, Ports: entry.Ports}
	}
	return packSpans(spans)
}

// unpackSpans appends to spans.
func unpackSpans(spans []policy.Span, b []byte) ([]policy.Span, error) {
	var span policy.Span
	for len(b) > 0 {
		flags, size := b[0], 4
		if flags&packedIPv6 != 0 {
			size = 16
		}
		end := 1 + size
		if flags&packedLast != 0 {
			end += size
		}
		if len(b) < end {
			return nil, errBadTable
		}
		span.First, _ = netip.AddrFromSlice(b[1 : 1+size])
		span.Last, _ = netip.AddrFromSlice(b[end-size : end])
		if b = b[end:]; flags&packedPorts != 0 {
			for _, ranges := range [...]*[]policy.PortRange{&span.Ports.TCP, &span.Ports.UDP} {
				if len(b) < 4 || uint64(binary.BigEndian.Uint32(b)) >= uint64(len(b)/4) {
					return nil, errBadTable
				}
				*ranges = make([]policy.PortRange, binary.BigEndian.Uint32(b))
				b = b[4:]
				for i := range *ranges {
					(*ranges)[i] = policy.PortRange{First: binary.BigEndian.Uint16(b), Last: binary.BigEndian.Uint16(b[2:])}
					b = b[4:]
				}
			}
		}
		spans = append(spans, span)
	}
	return spans, nil
}

func unpackEntries(b []byte) ([]firewall.Entry, error) {
	spans, err := unpackSpans(nil, b)
	entries := make([]firewall.Entry, len(spans))
	for i, span := range spans {
		entries[i] = firewall.Entry{Addr: span.First, Ports: span.Ports}
	}
	return entries, err
}
