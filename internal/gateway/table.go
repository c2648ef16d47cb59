package gateway

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/egressbox/egressbox/firewall"
	"github.com/egressbox/egressbox/policy"
)

// Tables cross the wire packed, because JSON takes most of a second for 100,000 spans.

var errBadTable = errors.New("malformed address table")

// appendSpan appends the size of an address, the two addresses, and for TCP and then UDP a
// four-byte count followed by that many pairs of ports.
func appendSpan(b []byte, span policy.Span) []byte {
	b = append(b, byte(span.First.BitLen()/8))
	b = append(append(b, span.First.AsSlice()...), span.Last.AsSlice()...)
	for _, ranges := range [...][]policy.PortRange{span.Ports.TCP, span.Ports.UDP} {
		b = binary.BigEndian.AppendUint32(b, uint32(len(ranges))) //nolint:gosec // disjoint ranges of 16-bit ports
		for _, r := range ranges {
			b = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(b, r.First), r.Last)
		}
	}
	return b
}

func packSpans(spans []policy.Span) []byte {
	var b []byte
	for _, span := range spans {
		b = appendSpan(b, span)
	}
	return b
}

func packEntries(entries []firewall.Entry) []byte {
	var b []byte
	for _, entry := range entries {
		b = appendSpan(b, policy.Span{First: entry.Addr, Last: entry.Addr, Ports: entry.Ports})
	}
	return b
}

func unpackSpans(b []byte) ([]policy.Span, error) {
	const typicalSize = 21 // IPv4, one range of ports
	spans := make([]policy.Span, 0, len(b)/typicalSize)
	for len(b) > 0 {
		size := int(b[0])
		if (size != 4 && size != 16) || len(b) < 1+2*size {
			return nil, errBadTable
		}
		var span policy.Span
		span.First, _ = netip.AddrFromSlice(b[1 : 1+size])
		span.Last, _ = netip.AddrFromSlice(b[1+size : 1+2*size])
		b = b[1+2*size:]
		for _, ranges := range [...]*[]policy.PortRange{&span.Ports.TCP, &span.Ports.UDP} {
			if len(b) < 4 || uint64(binary.BigEndian.Uint32(b)) >= uint64(len(b)/4) {
				return nil, errBadTable
			}
			count := binary.BigEndian.Uint32(b)
			for b = b[4:]; count > 0; b, count = b[4:], count-1 {
				*ranges = append(*ranges, policy.PortRange{First: binary.BigEndian.Uint16(b), Last: binary.BigEndian.Uint16(b[2:])})
			}
		}
		spans = append(spans, span)
	}
	return spans, nil
}

func unpackEntries(b []byte) ([]firewall.Entry, error) {
	spans, err := unpackSpans(b)
	entries := make([]firewall.Entry, len(spans))
	for i, span := range spans {
		entries[i] = firewall.Entry{Addr: span.First, Ports: span.Ports}
	}
	return entries, err
}
