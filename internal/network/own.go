package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// ownAddrs knows the host's own addresses, which wildcards must not reach (promise 5).
//
// It holds a socket on which the kernel announces each change. Nothing waits on it: get looks
// whether anything has arrived, so an answer is never stale and an idle run does no work.
type ownAddrs struct {
	mu      sync.Mutex
	changes int // -1 once closed
	stale   bool
	addrs   []netip.Addr
}

// watchOwnAddrs reads the addresses once now, since get has no way to fail closed.
func watchOwnAddrs() (*ownAddrs, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err == nil {
		own := &ownAddrs{changes: fd}
		err = unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR})
		if err == nil {
			if own.addrs, err = readOwnAddrs(); err == nil {
				return own, nil
			}
		}
		own.close()
	}
	return nil, fmt.Errorf("read the host's addresses: %w", err)
}

// get returns a slice that is never changed.
func (o *ownAddrs) get() []netip.Addr {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.changes >= 0 {
		var discard [1]byte
		if _, err := unix.Read(o.changes, discard[:]); err != nil && !errors.Is(err, unix.ENOBUFS) {
			break
		}
		o.stale = true
	}
	if o.stale {
		// A change during the dump is announced too, so the next call repairs a torn one.
		if addrs, err := readOwnAddrs(); err == nil {
			o.addrs, o.stale = addrs, false
		}
	}
	return o.addrs
}

func (o *ownAddrs) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	_ = unix.Close(o.changes)
	o.changes = -1
}

// readOwnAddrs avoids net.InterfaceAddrs, which also lists every interface: slow on a host of containers.
func readOwnAddrs() ([]netip.Addr, error) {
	dump, err := syscall.NetlinkRIB(unix.RTM_GETADDR, unix.AF_UNSPEC)
	if err != nil {
		return nil, err
	}
	messages, err := syscall.ParseNetlinkMessage(dump)
	if err != nil {
		return nil, err
	}
	var addrs []netip.Addr
	for _, m := range messages {
		if m.Header.Type != unix.RTM_NEWADDR {
			continue
		}
		attrs, err := syscall.ParseNetlinkRouteAttr(&m)
		if err != nil {
			return nil, err
		}
		var addr netip.Addr
		for _, attr := range attrs {
			// On a point-to-point link IFA_ADDRESS is the peer's.
			if attr.Attr.Type == unix.IFA_LOCAL || attr.Attr.Type == unix.IFA_ADDRESS && !addr.IsValid() {
				addr, _ = netip.AddrFromSlice(attr.Value)
			}
		}
		if addr.IsValid() {
			addrs = append(addrs, addr)
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs), nil
}
