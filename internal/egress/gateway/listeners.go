package gateway

import (
	"net/netip"

	"golang.org/x/sys/unix"
)

// Listening returns the addresses of the TCP listeners.
func (c Connections) Listening() (addrs []netip.AddrPort) {
	for _, conn := range c.find(1<<unix.BPF_TCP_LISTEN, func(connection) bool { return true }) {
		addrs = append(addrs, conn.local)
	}
	return addrs
}

// Served reports whether a port of the loopback has a connection, or had one in the last minute.
func (c Connections) Served(port uint16) bool {
	const accepted = statesOpen&^(1<<unix.BPF_TCP_SYN_SENT) | 1<<unix.BPF_TCP_TIME_WAIT
	return len(c.find(accepted, func(conn connection) bool {
		return conn.remote.Addr().IsLoopback() && (conn.local.Port() == port || conn.remote.Port() == port)
	})) > 0
}

// HostListeners is Listening for the caller's own namespace. It returns none if the kernel does not tell.
func HostListeners() []netip.AddrPort {
	file, err := openConnections()
	if err != nil {
		return nil
	}
	defer file.Close()
	return Connections{file}.Listening()
}
