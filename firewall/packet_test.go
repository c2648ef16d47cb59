package firewall

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

func ipv4(proto byte, options int, payload ...byte) []byte {
	b := make([]byte, ipv4HeaderSize+options)
	b[0], b[9] = 0x40|byte(len(b)/4), proto
	copy(b[16:], []byte{203, 0, 113, 20})
	return append(b, payload...)
}

func ipv6(proto byte, payload ...byte) []byte {
	b := make([]byte, ipv6HeaderSize)
	b[0], b[6] = 0x60, proto
	copy(b[24:], netip.MustParseAddr("2001:db8::20").AsSlice())
	return append(b, payload...)
}

func attributes(t testing.TB, attrs ...netlink.Attribute) []byte {
	b, err := netlink.MarshalAttributes(attrs)
	if err != nil {
		t.Fatal(err)
	}
	return append(make([]byte, nfgenmsgSize), b...)
}

func logMessage(t testing.TB, packet []byte) []byte {
	b := append(make([]byte, unix.NLMSG_HDRLEN), attributes(t, netlink.Attribute{Type: 1, Data: []byte{1}}, netlink.Attribute{Type: logPayload, Data: packet})...)
	binary.NativeEndian.PutUint32(b, uint32(len(b)))
	binary.NativeEndian.PutUint16(b[4:], logPacketMessage)
	return b
}

type packetCase struct {
	name   string
	packet []byte
	to     string // "" if it is not reported
	proto  uint8
}

func packetCases() []packetCase {
	hopByHop := func(next byte) []byte { return []byte{next, 0, 0, 0, 0, 0, 0, 0} }
	return []packetCase{
		{"tcp", ipv4(6, 0, 0, 9, 1, 187), "203.0.113.20:443", 6},
		{"udp after options", ipv4(17, 8, 0, 9, 0, 53), "203.0.113.20:53", 17},
		{"ports cut off", ipv4(17, 0, 0, 9), "203.0.113.20:0", 17},
		{"sctp", ipv4(132, 0, 0, 9, 0, 80), "203.0.113.20:0", 132},
		{"ping", ipv4(1, 0, 8, 0), "203.0.113.20:0", 1},
		{"port unreachable", ipv4(1, 0, 3, 3), "", 0},
		{"igmp", ipv4(2, 4, 0x22), "", 0},
		{"tcp6", ipv6(6, 0, 9, 0, 80), "[2001:db8::20]:80", 6},
		{"udp6 after an extension", ipv6(0, append(hopByHop(17), 0, 9, 0, 80)...), "[2001:db8::20]:80", 17},
		{"ping6", ipv6(58, 128, 0), "[2001:db8::20]:0", 1},
		{"mld", ipv6(0, append(hopByHop(58), 143)...), "", 0},
		{"short", ipv6(6)[:30], "", 0},
		{"empty", nil, "", 0},
	}
}

func TestParseLogMessage(t *testing.T) {
	for _, c := range packetCases() {
		got, ok := parsePacket(loggedPacket(logMessage(t, c.packet)))
		if ok != (c.to != "") || ok && (got.To.String() != c.to || got.Protocol != c.proto) {
			t.Errorf("%s: got %v, %v", c.name, got, ok)
		}
	}
}

func FuzzParseLogMessage(f *testing.F) {
	for _, c := range packetCases() {
		f.Add(logMessage(f, c.packet))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		if packet, ok := parsePacket(loggedPacket(b)); ok && !packet.To.IsValid() {
			t.Errorf("%x has no destination", b)
		}
	})
}

// Only a rule for one run's own interface may ever be removed from the host's chain.
func FuzzParseForwardRule(f *testing.F) {
	for text, want := range map[string]string{
		"meta\x00egressbox71\x00accept": "egressbox71",
		"egressbox\x00":                 "", // egressbox+, as an administrator would write
		"egressbox-mine\x00":            "",
		"egressbox007\x00":              "",
		"egressbox-1\x00":               "",
		"docker0\x00":                   "",
	} {
		data := attributes(f, netlink.Attribute{Type: unix.NFTA_RULE_EXPRESSIONS, Data: []byte(text)})
		if got := parseForwardRule(data).link; got != want {
			f.Errorf("%q: got %q, want %q", text, got, want)
		}
		f.Add(slices.Clip(data))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if r := parseForwardRule(data); r.link != "" && !isLinkName(r.link) {
			t.Errorf("%x was taken for a rule of %q", data, r.link)
		}
	})
}
