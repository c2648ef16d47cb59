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
	Held       *os.File
	ipv4, ipv6 *os.File // raw sockets
}

// openTap returns the files of a Tap on the calling thread's namespace.
// After an error too, the caller must close them.
func (s *server) openTap() (tap tapFiles, err error) {
	if tap.Held, err = firewall.OpenLog(firewall.Held); err != nil {
		return tap, err
	}
	tap.IPv4, err = openRaw(unix.AF_INET)
	if err == nil && s.kernelHasIPv6() {
		tap.IPv6, err = openRaw(unix.AF_INET6)
	}
	if err != nil {
		return tap, fmt.Errorf("open a raw socket: %w", err)
	}
	return tap, nil
}

// kernelHasIPv6 may be true although the veth has no IPv6. Then lo may still have ::1.
func (s *server) kernelHasIPv6() bool {
	return s.families == 2 || unix.Faccessat(int(s.proc.Fd()), "sys/net/ipv6", unix.F_OK, 0) == nil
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

func (f tapFiles) tap() Tap { return Tap{Held: f.Held, ipv4: f.IPv4, ipv6: f.IPv6} }

// Send sends a packet from package packet. One that fails is like one that a network has lost:
// the client repeats what it was the answer to.
func (t Tap) Send(b []byte) {
	_, to := packet.Addrs(b)
	socket := t.ipv4
	if to.Is6() {
		socket = t.ipv6
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.Sendto(int(fd), b, unix.MSG_DONTWAIT, sockaddr(netip.AddrPortFrom(to, 0)))
		})
	}
}

// Close closes the sockets that Send uses.
func (t Tap) Close() { initrpc.CloseAll([]*os.File{t.ipv4, t.ipv6}) }
