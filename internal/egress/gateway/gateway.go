// Package gateway builds a run's network, and lets the supervisor use it.
//
//	supervisor             a thread of the host process    the host process and the command
//	(host's namespace)     (gateway namespace)             (sandbox namespace)
//
//	Client <-- initrpc --> Serve: firewall, sockets
//	                       sandbox0 192.0.0.5 <---veth---> eth0 192.0.0.6, lo
//
// Without privilege the supervisor cannot enter those namespaces. So a process inside them calls
// [Serve], which makes each socket and passes it out. That host process is init today, but any that
// meets Serve's conditions will do. Serve makes no decision: it does what the supervisor asks.
//
// A [Client] works in the gateway namespace, and serves whatever sends packets through eth0.
// A [Stack] works in the sandbox namespace, on the kernel's own loopback there.
package gateway

import (
	"net/netip"

	"github.com/egressbox/egressbox/policy"
)

// The two ends of the veth pair, IPv4 first. 192.0.0.0/29 is set aside for addresses that never
// leave a machine (RFC 7335), and the IPv6 ones are unique local addresses. With no subnet
// around them they shadow nothing that a user would allow.
func gatewayAddrs() []netip.Addr {
	return []netip.Addr{netip.AddrFrom4([4]byte{192, 0, 0, 5}), netip.MustParseAddr("fd65:6772:6573::1")}
}

func sandboxAddrs() []netip.Addr {
	return []netip.Addr{netip.AddrFrom4([4]byte{192, 0, 0, 6}), netip.MustParseAddr("fd65:6772:6573::2")}
}

// Nameserver returns the address at which the sandbox finds the DNS proxy.
func Nameserver() netip.Addr { return gatewayAddrs()[0] }

// UplinkName is the gateway's end of the link to the host in routed mode.
const UplinkName = "host0"

// UplinkPools returns the ranges from which a routed gateway gets its address on the host, in
// order of preference: reserved space, link-local space in case the host routes the former, and
// IPv6. No sandbox can send to them, so none can reach another.
func UplinkPools() (ipv4 []netip.Prefix, ipv6 netip.Prefix) {
	return []netip.Prefix{netip.MustParsePrefix("250.251.0.0/18"), netip.MustParsePrefix("169.254.64.0/18")},
		netip.MustParsePrefix("fd65:6772:6573:1::/64")
}

// Reserved reports whether addr is part of egressbox's own plumbing, which no rule can open.
func Reserved(mode policy.NetMode, addr netip.Addr) bool {
	for _, prefix := range reservedRanges(mode) {
		if prefix.Contains(addr) {
			return true
		}
	}
	own := gatewayAddrs()
	return addr == own[0] || addr == own[1]
}

func reservedRanges(mode policy.NetMode) []netip.Prefix {
	if mode != policy.NetRouted {
		return nil
	}
	ipv4, ipv6 := UplinkPools()
	return append(ipv4, ipv6)
}
