package gateway

import (
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/firewall"
	"github.com/egressbox/egressbox/internal/egress/relay/packet"
	"github.com/egressbox/egressbox/internal/initrpc"
)

// A Tap lets the relay answer for the far side in one namespace, packet by packet.
type Tap struct {
	// Held is for firewall.ReadHeld, which takes it over.
	Held *os.File
	raw  []*os.File // IPv4, then IPv6 if there is any
}

// openTap adds the files of a Tap on the calling thread's namespace to the next reply.
func (s *server) openTap() error {
	if err := s.keep(firewall.OpenLog(firewall.Held)); err != nil {
		return err
	}
	for _, family := range []int{unix.AF_INET, unix.AF_INET6}[:s.tapFamilies()] {
		if err := s.keep(openRaw(family)); err != nil {
			return fmt.Errorf("open a raw socket: %w", err)
		}
	}
	return nil
}

// tapFamilies counts IPv6 wherever the kernel has it: lo may have ::1 although the veth has no IPv6.
func (s *server) tapFamilies() int {
	if s.families == 1 && unix.Faccessat(int(s.proc.Fd()), "sys/net/ipv6", unix.F_OK, 0) != nil {
		return 1
	}
	return 2
}

// openRaw returns a socket that sends whole IP packets, and receives none.
func openRaw(family int) (*os.File, error) {
	fd, err := unix.Socket(family, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_RAW)
	if err != nil {
		return nil, err
	}
	if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK, firewall.ReleaseMark); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "raw socket"), nil
}

func newTap(files []*os.File) Tap { return Tap{Held: files[0], raw: files[1:]} }

// Send sends a packet from package packet. One that fails is like one that a network has lost:
// the client repeats what it was the answer to.
func (t Tap) Send(b []byte) {
	_, to := packet.Addrs(b)
	socket := t.raw[0]
	if to.Is6() {
		socket = t.raw[len(t.raw)-1]
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.Sendto(int(fd), b, unix.MSG_DONTWAIT, sockaddr(netip.AddrPortFrom(to, 0)))
		})
	}
}

// Close closes the sockets that Send uses.
func (t Tap) Close() { initrpc.CloseAll(t.raw) }
