package packet

import (
	"bytes"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"
)

// The kernel checks these packets' checksums and meaning, in TestConnectGivesTheFarSidesAnswer.

func synBetween(from, to string) []byte {
	header := []byte{0x9c, 0x40, 0, 80, 0, 0, 0, 7, 0, 0, 0, 0, 6 << 4, tcpSYN, 0xff, 0xff, 0, 0, 0, 0, 2, 4, 5, 0xb4}
	return ip(netip.MustParseAddr(from), netip.MustParseAddr(to), unix.IPPROTO_TCP, header)
}

func TestParseSYN(t *testing.T) {
	for _, addrs := range [][2]string{{"192.0.0.6", "203.0.113.10"}, {"fd00::2", "2001:db8::10"}} {
		whole := synBetween(addrs[0], addrs[1])
		syn, ok := ParseSYN(append(whole, "data"...))
		if !ok || syn.From.Addr().String() != addrs[0] || syn.From.Port() != 40000 || syn.To.Port() != 80 || syn.Seq != 7 || !bytes.Equal(syn.Packet(), whole) {
			t.Errorf("read %+v, %v", syn, ok)
		}
		if _, ok := ParseSYN(syn.Reset()); ok {
			t.Error("a reset was read as a SYN")
		}
		for size := range whole {
			if _, ok := ParseSYN(whole[:size]); ok {
				t.Errorf("%d of %d bytes were read as a SYN", size, len(whole))
			}
		}
	}
}

func FuzzParseSYN(f *testing.F) {
	f.Add(synBetween("192.0.0.6", "203.0.113.10"))
	f.Add(synBetween("fd00::2", "2001:db8::10"))
	f.Fuzz(func(t *testing.T, b []byte) {
		syn, ok := ParseSYN(b)
		if !ok {
			return
		}
		again, ok := ParseSYN(syn.Packet())
		if !ok || again.From != syn.From || again.To != syn.To || again.Seq != syn.Seq {
			t.Errorf("%+v came back as %+v", syn, again)
		}
		for _, answer := range [][]byte{syn.Reset(), Unreachable(syn.Packet(), unix.EHOSTUNREACH)} {
			if _, to := Addrs(answer); to != syn.From.Addr() {
				t.Errorf("an answer to %v goes to %v", syn.From, to)
			}
		}
	})
}
