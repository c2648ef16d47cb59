package relay

import (
	"cmp"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/egress/sockets"
)

// A datagramSocket is a UDP socket whose losses are counted.
type datagramSocket struct {
	*net.UDPConn
	raw   syscall.RawConn
	drops atomic.Uint32 // the kernel's count at the last look
}

func newDatagramSocket(c *net.UDPConn) *datagramSocket {
	raw, _ := c.SyscallConn()              // fails only for a nil connection
	_ = c.SetReadBuffer(sockets.UDPBuffer) // what a smaller one drops is reported
	return &datagramSocket{UDPConn: c, raw: raw}
}

// newDrops returns how many datagrams have found the socket full since the last call.
func (s *datagramSocket) newDrops() (count int64) {
	_ = s.raw.Control(func(fd uintptr) {
		if now, err := sockets.Drops(int(fd)); err == nil {
			count = int64(int32(now - s.drops.Swap(now)))
		}
	})
	return count
}

// send waits for room in the socket, as the client's own would have.
func (s *datagramSocket) send(datagram []byte) (errno unix.Errno) {
	err := s.raw.Write(func(fd uintptr) bool {
		_, errno = transfer(unix.SYS_SENDTO, fd, datagram)
		return errno != unix.EAGAIN
	})
	if err != nil {
		return 0 // the flow has ended
	}
	return errno
}

// withDatagram waits for a datagram, takes it with receive, and lends it to use. No buffer is held
// during the wait.
func (r *Relay) withDatagram(s *datagramSocket, receive func(fd int, buf []byte) (int, error), use func([]byte)) error {
	var buf *buffer
	var n int
	var failure error
	err := s.raw.Read(func(fd uintptr) bool {
		buf = r.buffers.create() // at most two a flow, so these need no cap of their own
		if n, failure = receive(int(fd), buf[:]); failure != nil {
			r.buffers.destroy(buf)
		}
		return !errors.Is(failure, unix.EAGAIN)
	})
	if err = cmp.Or(err, failure); err != nil {
		return err
	}
	defer r.buffers.destroy(buf)
	use(buf[:n])
	return nil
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
