// Package packet reads a SYN that the firewall held back, and makes the few IP packets with which
// the relay answers in the far side's place.
package packet

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	ipv4HeaderSize = 20
	ipv6HeaderSize = 40
	tcpHeaderSize  = 20
	udpHeaderSize  = 8
	icmpHeaderSize = 8
	hopLimit       = 64

	tcpSYN = 0x02
	tcpRST = 0x04
	tcpACK = 0x10
)

var be = binary.BigEndian

// A SYN is the first packet of a TCP connection.
type SYN struct {
	From, To netip.AddrPort
	Seq      uint32
	header   []byte // TCP's, with its options
}

// ParseSYN reads the start of an IP packet, and keeps no reference to it. IP options and any data
// are left out: the client sends unacknowledged data again.
func ParseSYN(b []byte) (SYN, bool) {
	var from, to netip.Addr
	var proto byte
	var tcp []byte
	switch {
	case len(b) >= ipv4HeaderSize && b[0]>>4 == 4:
		from, to = netip.AddrFrom4([4]byte(b[12:])), netip.AddrFrom4([4]byte(b[16:]))
		proto, tcp = b[9], b[min(int(b[0]&0xf)*4, len(b)):]
	case len(b) >= ipv6HeaderSize && b[0]>>4 == 6:
		from, to = netip.AddrFrom16([16]byte(b[8:])), netip.AddrFrom16([16]byte(b[24:]))
		proto, tcp = b[6], b[ipv6HeaderSize:]
	}
	if proto != unix.IPPROTO_TCP || len(tcp) < tcpHeaderSize || from.Is4In6() || to.Is4In6() {
		return SYN{}, false
	}
	size := int(tcp[12]>>4) * 4
	if size < tcpHeaderSize || size > len(tcp) || tcp[13]&(tcpSYN|tcpRST|tcpACK) != tcpSYN {
		return SYN{}, false
	}
	return SYN{
		From: netip.AddrPortFrom(from, be.Uint16(tcp)), To: netip.AddrPortFrom(to, be.Uint16(tcp[2:])),
		Seq: be.Uint32(tcp[4:]), header: slices.Clone(tcp[:size]),
	}, true
}

// Packet returns the SYN, to be sent on.
func (s SYN) Packet() []byte {
	return ip(s.From.Addr(), s.To.Addr(), unix.IPPROTO_TCP, s.header)
}

// Reset returns the answer of a closed port, which connect reports as ECONNREFUSED.
func (s SYN) Reset() []byte {
	tcp := make([]byte, tcpHeaderSize)
	be.PutUint16(tcp, s.To.Port())
	be.PutUint16(tcp[2:], s.From.Port())
	be.PutUint32(tcp[8:], s.Seq+1)
	tcp[12], tcp[13] = tcpHeaderSize/4<<4, tcpRST|tcpACK
	return ip(s.To.Addr(), s.From.Addr(), unix.IPPROTO_TCP, tcp)
}

// Datagram returns an empty UDP packet. It stands for a real one in an ICMP error, from which
// the kernel reads only the addresses and ports.
func Datagram(from, to netip.AddrPort) []byte {
	udp := make([]byte, udpHeaderSize)
	be.PutUint16(udp, from.Port())
	be.PutUint16(udp[2:], to.Port())
	be.PutUint16(udp[4:], udpHeaderSize)
	return ip(from.Addr(), to.Addr(), unix.IPPROTO_UDP, udp)
}

// Unreachable returns the ICMP error that makes the sender of a packet from this package get errno.
// It returns nil if there is none for errno.
func Unreachable(sent []byte, errno unix.Errno) []byte {
	var code4, code6 byte
	switch errno {
	case unix.ENETUNREACH:
		code4, code6 = 0, 0
	case unix.EHOSTUNREACH:
		code4, code6 = 1, 3
	case unix.ECONNREFUSED:
		code4, code6 = 3, 4
	default:
		return nil
	}
	const type4, type6 = 3, 1 // destination unreachable
	icmp := append(make([]byte, icmpHeaderSize), sent...)
	from, to := Addrs(sent)
	if from.Is4() {
		icmp[0], icmp[1] = type4, code4
		return ip(to, from, unix.IPPROTO_ICMP, icmp)
	}
	icmp[0], icmp[1] = type6, code6
	return ip(to, from, unix.IPPROTO_ICMPV6, icmp)
}

// Addrs returns the source and the destination of a packet from this package.
func Addrs(b []byte) (from, to netip.Addr) {
	if b[0]>>4 == 4 {
		return netip.AddrFrom4([4]byte(b[12:])), netip.AddrFrom4([4]byte(b[16:]))
	}
	return netip.AddrFrom16([16]byte(b[8:])), netip.AddrFrom16([16]byte(b[24:]))
}

// ip puts an IP header before a copy of payload, and gives that its checksum. The kernel fills in
// IPv4's own checksum.
func ip(from, to netip.Addr, proto byte, payload []byte) []byte {
	var b []byte
	if from.Is4() {
		b = be.AppendUint16([]byte{4<<4 | ipv4HeaderSize/4, 0}, uint16(ipv4HeaderSize+len(payload)))
		b = append(b, 0, 0, 0, 0, hopLimit, proto, 0, 0)
	} else {
		b = be.AppendUint16([]byte{6 << 4, 0, 0, 0}, uint16(len(payload)))
		b = append(b, proto, hopLimit)
	}
	addrs := append(from.AsSlice(), to.AsSlice()...)
	b = slices.Concat(b, addrs, payload)
	payload = b[len(b)-len(payload):]

	field := payload[checksumOffset(proto):]
	be.PutUint16(field, 0)
	sum := addWords(0, payload)
	if proto != unix.IPPROTO_ICMP { // all others also cover the addresses, the protocol and the length
		sum = addWords(sum, addrs) + uint32(proto) + uint32(len(payload))
	}
	for sum > 0xffff {
		sum = sum&0xffff + sum>>16
	}
	be.PutUint16(field, ^uint16(sum))
	return b
}

func checksumOffset(proto byte) int {
	switch proto {
	case unix.IPPROTO_TCP:
		return 16
	case unix.IPPROTO_UDP:
		return 6
	}
	return 2
}

// addWords adds up b in 16-bit words (RFC 1071). Every header here has an even length.
func addWords(sum uint32, b []byte) uint32 {
	for word := range slices.Chunk(b, 2) {
		sum += uint32(be.Uint16(word))
	}
	return sum
}
