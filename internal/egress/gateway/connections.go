package gateway

import (
	"encoding/binary"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"sort"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/firewall"
	"github.com/egressbox/egressbox/policy"
)

// In routed mode no relay holds the other end of the sandbox's connections. This file does the two
// courtesies that the relay would: it tells a program that its flow was cut, and it lets the last
// bytes out at exit. Neither enforces anything, so on a kernel without sock_diag both do nothing.

// The layout of inet_diag_msg and the inet_diag_sockid in it, from linux/inet_diag.h.
const (
	diagMessageSize     = 72
	diagIDOffset        = 4
	diagIDSize          = 48
	diagLocalPortOffset = 4
	diagLocalAddrOffset = 8
	diagPortOffset      = 6  // the remote port
	diagAddrOffset      = 24 // the remote address
	diagQueueOffset     = 60 // bytes that are not yet acknowledged, a FIN included
)

// Sets of TCP states.
const (
	statesClosing = 1<<unix.BPF_TCP_FIN_WAIT1 | 1<<unix.BPF_TCP_CLOSING | 1<<unix.BPF_TCP_LAST_ACK
	statesOpen    = statesClosing | 1<<unix.BPF_TCP_SYN_SENT | 1<<unix.BPF_TCP_ESTABLISHED |
		1<<unix.BPF_TCP_CLOSE_WAIT | 1<<unix.BPF_TCP_FIN_WAIT2
)

// drainPoll is the pause between looks at the queues: the kernel has no event for their end.
const drainPoll = 5 * time.Millisecond

// Connections is a view of the sandbox's TCP sockets. It outlives the host process.
// Like a Stack, it sees only the kernel's sockets.
type Connections struct{ *os.File }

// openConnections returns the socket of a Connections for the calling thread's namespace.
func openConnections() (*os.File, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, fmt.Errorf("open a sock_diag socket: %w", err)
	}
	return os.NewFile(uintptr(fd), "sock_diag"), nil
}

type connection struct {
	family        byte
	id            []byte
	local, remote netip.AddrPort
	queued        uint32
}

func (c Connections) send(kind, flags uint16, family byte, states uint32, id []byte) error {
	b := binary.NativeEndian.AppendUint32(nil, unix.NLMSG_HDRLEN+8+diagIDSize)
	b = binary.NativeEndian.AppendUint16(binary.NativeEndian.AppendUint16(b, kind), unix.NLM_F_REQUEST|flags)
	b = append(b, make([]byte, 8)...) // sequence number and port
	b = binary.NativeEndian.AppendUint32(append(b, family, unix.IPPROTO_TCP, 0, 0), states)
	_, err := c.Write(append(b, id...))
	return err
}

// list returns the connections to the outside.
func (c Connections) list(states uint32) []connection {
	return c.find(states, func(conn connection) bool { return isOutside(conn.remote.Addr()) })
}

func (c Connections) find(states uint32, wanted func(connection) bool) (all []connection) {
	buf := make([]byte, 8<<10) // the most that the kernel sends to a reader that offers no more
	for _, family := range [...]byte{unix.AF_INET, unix.AF_INET6} {
		for done := c.send(unix.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP, family, states, make([]byte, diagIDSize)) != nil; !done; {
			n, err := c.Read(buf)
			messages, _ := syscall.ParseNetlinkMessage(buf[:n])
			done = err != nil || len(messages) == 0
			for _, m := range messages {
				if m.Header.Type != unix.SOCK_DIAG_BY_FAMILY || len(m.Data) < diagMessageSize {
					done = true // the dump's end, or an error
				} else if conn := parseConnection(m.Data); wanted(conn) {
					all = append(all, conn)
				}
			}
		}
	}
	return all
}

func parseConnection(m []byte) connection {
	at := func(addrOffset, portOffset int) netip.AddrPort {
		addr := netip.AddrFrom16([16]byte(m[addrOffset:])).Unmap()
		if m[0] == unix.AF_INET {
			addr = netip.AddrFrom4([4]byte(m[addrOffset:]))
		}
		return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(m[portOffset:]))
	}
	return connection{
		family: m[0], id: slices.Clone(m[diagIDOffset:][:diagIDSize]),
		local: at(diagLocalAddrOffset, diagLocalPortOffset), remote: at(diagAddrOffset, diagPortOffset),
		queued: binary.NativeEndian.Uint32(m[diagQueueOffset:]),
	}
}

func isOutside(addr netip.Addr) bool {
	return !addr.IsLoopback() && addr != Nameserver() && !slices.Contains(sandboxAddrs(), addr)
}

// Drain waits until the far sides have what was written to connections that are closed. It stops when
// giveUp is closed, or no byte has moved for the time of stall, and returns the bytes that are left.
func (c Connections) Drain(stall time.Duration, giveUp <-chan struct{}) (left map[netip.AddrPort]int64) {
	var before map[netip.AddrPort]int64
	for moved := time.Now(); ; before = left {
		left = map[netip.AddrPort]int64{}
		for _, conn := range c.list(statesClosing) {
			if conn.queued > 1 { // a FIN alone is not worth a round trip
				left[conn.remote] += int64(conn.queued - 1)
			}
		}
		if !maps.Equal(left, before) {
			moved = time.Now()
		}
		if len(left) == 0 || time.Since(moved) >= stall {
			return left
		}
		select {
		case <-giveUp:
			return left
		case <-time.After(drainPoll):
		}
	}
}

// abortOutside ends the connections to destinations that the table does not list. The firewall
// already passes none of their packets, but a program that is only reading would wait for ever.
func abortOutside(spans []policy.Span, entries []firewall.Entry) {
	file, err := openConnections()
	if err != nil {
		return
	}
	defer file.Close()
	c := Connections{file}

	entered := make(map[netip.Addr]policy.Ports, len(entries))
	for _, entry := range entries {
		entered[entry.Addr] = entry.Ports
	}
	for _, conn := range c.list(statesOpen) {
		ports, ok := entered[conn.remote.Addr()]
		if !ok {
			ports = portsAt(spans, conn.remote.Addr())
		}
		if !ports.Contains(policy.TCP, conn.remote.Port()) {
			_ = c.send(unix.SOCK_DESTROY, 0, conn.family, statesOpen, conn.id)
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
