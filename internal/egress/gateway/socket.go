package gateway

import (
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/egress/sockets"
	"github.com/egressbox/egressbox/policy"
)

// backlog is lowered by the kernel to the namespace's somaxconn.
const backlog = 1 << 16

// A socket describes one to be made in the calling thread's network namespace.
type socket struct {
	proto policy.Proto
	local netip.AddrPort
	// remote makes a UDP socket the end of one flow.
	remote netip.AddrPort
	// transparent lets it be diverted to, and use an address that is not the namespace's own.
	transparent bool
}

// open returns the socket bound, and listening or connected.
func (s socket) open() (*os.File, error) {
	file, err := newSocket(s.proto, s.local.Addr())
	if err == nil {
		if err = s.prepare(int(file.Fd())); err == nil {
			return file, nil
		}
		_ = file.Close()
	}
	return nil, fmt.Errorf("open %s://%s: %w", s.proto, s.local, err)
}

func newSocket(proto policy.Proto, like netip.Addr) (*os.File, error) {
	family, kind := unix.AF_INET6, unix.SOCK_DGRAM
	if like.Is4() {
		family = unix.AF_INET
	}
	if proto == policy.TCP {
		kind = unix.SOCK_STREAM
	}
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "socket"), nil
}

func (s socket) prepare(fd int) error {
	level, transparent, destination := unix.SOL_IP, unix.IP_TRANSPARENT, unix.IP_RECVORIGDSTADDR
	if s.local.Addr().Is6() {
		level, transparent, destination = unix.SOL_IPV6, unix.IPV6_TRANSPARENT, unix.IPV6_RECVORIGDSTADDR
	}
	for _, option := range [...]struct {
		wanted      bool
		level, name int
	}{
		{true, unix.SOL_SOCKET, unix.SO_REUSEADDR}, // the UDP flows to one destination share its address
		{s.local.Addr().Is6(), unix.SOL_IPV6, unix.IPV6_V6ONLY},
		{s.transparent, level, transparent},
		{s.proto == policy.UDP && !s.remote.IsValid(), level, destination},
	} {
		if !option.wanted {
			continue
		}
		if err := unix.SetsockoptInt(fd, option.level, option.name, 1); err != nil {
			return err
		}
	}
	if s.transparent && s.proto == policy.TCP {
		// The flows that it accepts cross one veth, where a host's default of BBR would only pace them. Reno is always allowed.
		if err := unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno"); err != nil {
			return err
		}
	}
	if s.remote.IsValid() {
		// A flow's datagrams arrive as soon as it is connected, before the relay has the socket.
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, sockets.UDPBuffer) // what a smaller one drops is reported
	}
	if err := unix.Bind(fd, sockaddr(s.local)); err != nil {
		return err
	}
	switch {
	case s.proto == policy.TCP:
		return unix.Listen(fd, backlog)
	case s.remote.IsValid():
		return unix.Connect(fd, sockaddr(s.remote))
	}
	return nil
}

func sockaddr(a netip.AddrPort) unix.Sockaddr {
	if a.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: a.Addr().As4(), Port: int(a.Port())}
	}
	return &unix.SockaddrInet6{Addr: a.Addr().As16(), Port: int(a.Port())}
}
