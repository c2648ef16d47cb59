package gateway

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"sort"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/firewall"
	"github.com/egressbox/egressbox/policy"
)

// The layout of inet_diag_req_v2 and inet_diag_msg, from linux/inet_diag.h.
const (
	diagIDSize      = 48 // inet_diag_sockid: two ports, two addresses, an interface and a cookie
	diagIDOffset    = 4  // in a message
	diagPortOffset  = 2  // the remote port, in an id
	diagAddrOffset  = 20 // the remote address, in an id
	diagOpenSockets = ^uint32(1<<unix.BPF_TCP_LISTEN | 1<<unix.BPF_TCP_TIME_WAIT | 1<<unix.BPF_TCP_CLOSE)
)

// abortOutside ends the sandbox's TCP connections to destinations that the table does not list.
//
// It enforces nothing: the firewall already passes no packet of theirs. But in routed mode no relay
// holds the other end, so a program that is only reading would wait for ever. Failure is ignored
// because not every kernel can do this (CONFIG_INET_DIAG_DESTROY).
func abortOutside(spans []policy.Span, entries []firewall.Entry) {
	conn, err := netlink.Dial(unix.NETLINK_SOCK_DIAG, nil)
	if err != nil {
		return
	}
	defer conn.Close()

	entered := make(map[netip.Addr]policy.Ports, len(entries))
	for _, entry := range entries {
		entered[entry.Addr] = entry.Ports
	}
	for _, family := range [...]byte{unix.AF_INET, unix.AF_INET6} {
		sockets, _ := conn.Execute(diagRequest(unix.SOCK_DIAG_BY_FAMILY, netlink.Dump, family, make([]byte, diagIDSize)))
		for _, socket := range sockets {
			if len(socket.Data) < diagIDOffset+diagIDSize {
				continue
			}
			id := socket.Data[diagIDOffset:][:diagIDSize]
			addr := netip.AddrFrom16([16]byte(id[diagAddrOffset:])).Unmap()
			if family == unix.AF_INET {
				addr = netip.AddrFrom4([4]byte(id[diagAddrOffset:]))
			}
			if addr.IsLoopback() || addr == Nameserver() || slices.Contains(sandboxAddrs(), addr) {
				continue
			}
			ports, ok := entered[addr]
			if !ok {
				ports = portsAt(spans, addr)
			}
			port := binary.BigEndian.Uint16(id[diagPortOffset:])
			if !slices.ContainsFunc(ports.TCP, func(r policy.PortRange) bool { return r.First <= port && port <= r.Last }) {
				_, _ = conn.Execute(diagRequest(unix.SOCK_DESTROY, netlink.Acknowledge, family, id))
			}
		}
	}
}

func portsAt(spans []policy.Span, addr netip.Addr) policy.Ports {
	i := sort.Search(len(spans), func(i int) bool { return !spans[i].Last.Less(addr) })
	if i == len(spans) || addr.Less(spans[i].First) {
		return policy.Ports{}
	}
	return spans[i].Ports
}

func diagRequest(kind netlink.HeaderType, flags netlink.HeaderFlags, family byte, id []byte) netlink.Message {
	data := binary.NativeEndian.AppendUint32([]byte{family, unix.IPPROTO_TCP, 0, 0}, diagOpenSockets)
	return netlink.Message{Header: netlink.Header{Type: kind, Flags: netlink.Request | flags}, Data: append(data, id...)}
}
