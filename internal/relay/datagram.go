package relay

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// withDatagram calls receive, with a buffer lent for the call, once there is a datagram.
func (r *Relay) withDatagram(c syscall.RawConn, receive func(fd int, buf []byte) error) error {
	var failure error
	err := c.Read(func(fd uintptr) bool {
		// Sending a datagram does not wait on its receiver, so these buffers need no cap.
		buf := r.buffers.create()
		defer r.buffers.destroy(buf)
		failure = receive(int(fd), buf[:])
		return !errors.Is(failure, unix.EAGAIN)
	})
	if err != nil {
		return err
	}
	return failure
}

// sendDatagram never waits: what finds the queue full is dropped.
func sendDatagram(c *net.UDPConn, datagram []byte) {
	raw, err := c.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) {
		// The first try may only collect an ICMP error about an earlier datagram.
		if _, errno := transfer(unix.SYS_SENDTO, fd, datagram); errno == unix.ECONNREFUSED {
			_, _ = transfer(unix.SYS_SENDTO, fd, datagram)
		}
	})
}

func originalDestination(control []byte) (netip.AddrPort, bool) {
	for len(control) > 0 {
		header, data, rest, err := unix.ParseOneSocketControlMessage(control)
		switch {
		case err != nil:
			return netip.AddrPort{}, false
		case header.Level == unix.SOL_IP && header.Type == unix.IP_ORIGDSTADDR && len(data) >= unix.SizeofSockaddrInet4:
			return netip.AddrPortFrom(netip.AddrFrom4([4]byte(data[4:])), binary.BigEndian.Uint16(data[2:])), true
		case header.Level == unix.SOL_IPV6 && header.Type == unix.IPV6_ORIGDSTADDR && len(data) >= unix.SizeofSockaddrInet6:
			return netip.AddrPortFrom(netip.AddrFrom16([16]byte(data[8:])).Unmap(), binary.BigEndian.Uint16(data[2:])), true
		}
		control = rest
	}
	return netip.AddrPort{}, false
}

func addrPort(from unix.Sockaddr) netip.AddrPort {
	switch from := from.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(from.Addr), uint16(from.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(from.Addr).Unmap(), uint16(from.Port))
	}
	return netip.AddrPort{}
}
