package bridge

import (
	"encoding/binary"
	"net/netip"
	"testing"
)

// fromPort returns the head of a TCP packet from a port of the loopback.
func fromPort(from netip.AddrPort, sequence uint32, flags byte) []byte {
	ip := append([]byte{0x45, 9: 6, 11: 0}, append(from.Addr().AsSlice(), 127, 0, 0, 1)...)
	if from.Addr().Is6() {
		ip = append([]byte{0x60, 6: 6, 7: 0}, append(from.Addr().AsSlice(), from.Addr().AsSlice()...)...)
	}
	tcp := make([]byte, 20)
	binary.BigEndian.PutUint16(tcp, from.Port())
	binary.BigEndian.PutUint32(tcp[4:], sequence)
	tcp[13] = flags
	return append(ip, tcp...)
}

func TestWatchReportsAClosedPortAndItsOpening(t *testing.T) {
	for _, port := range []netip.AddrPort{netip.MustParseAddrPort("127.0.0.9:5432"), netip.MustParseAddrPort("[::1]:80")} {
		w := &watch{closed: map[uint16]bool{}}
		for i, step := range []struct {
			sequence uint32
			flags    byte
			want     any
		}{
			{7, flagSYN | flagACK, nil},
			{7, flagRST | flagACK, nil},
			{0, flagRST | flagACK, refused{port}},
			{7, flagSYN | flagACK, served{port}},
			{7, flagSYN | flagACK, nil},
		} {
			if got := w.note(fromPort(port, step.sequence, step.flags)); got != step.want {
				t.Errorf("%s, step %d: got %v, want %v", port, i, got, step.want)
			}
		}
	}
}

func FuzzWatch(f *testing.F) {
	f.Add(fromPort(netip.MustParseAddrPort("127.0.0.1:80"), 0, flagRST|flagACK))
	f.Fuzz(func(t *testing.T, packet []byte) {
		w := &watch{closed: map[uint16]bool{}}
		if message, ok := w.note(packet).(refused); ok && !message.To.IsValid() {
			t.Errorf("reported %v", message)
		}
	})
}
