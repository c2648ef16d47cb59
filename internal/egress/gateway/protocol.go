// Package gateway builds a run's network inside init, and lets the supervisor use it.
//
//	supervisor            init's gateway thread         init and the command
//	(host namespace)      (gateway namespace)           (sandbox namespace)
//
//	Client <--- wire ---> Serve: firewall, sockets
//	                      sandbox0 192.0.0.5 <--veth--> eth0 192.0.0.6, lo
//
// Without privilege the supervisor cannot enter those namespaces, so init makes each socket and
// passes it out. Init makes no decision: it does what the supervisor asks.
package gateway

import (
	"net/netip"
	"os"

	"github.com/egressbox/egressbox/internal/initrpc"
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

// A reply answers a request. Init also sends one unasked, once the network is built, with these
// files: the log of refusals, the DNS sockets (UDP, TCP), and then either the relay's sockets (UDP
// and TCP for each family) and a Tap or, in routed mode, the gateway's namespace and the sandbox's
// Connections. NetNone has none.
type reply struct {
	Err *initrpc.Error
	// Families is 1, or 2 if the sandbox has IPv6.
	Families int
	Files    []*os.File
}

func init() { initrpc.Register(request{}, reply{}) }

type operation uint8

const (
	opAdmit         operation = iota + 1 // Entries
	opStage                              // Spans: the first of the next opReplace. It has no reply.
	opReplace                            // Spans, Entries
	opListen                             // Proto, Local: a listener inside the sandbox
	opTapInside                          // a Tap on the sandbox's own namespace
	opHoldInside                         // Ports: the listeners inside whose SYNs go to that Tap
	opSkipHold                           // Ports: the destinations whose SYNs go to no Tap
	opFlow                               // Local, Remote, Inside: the socket of one UDP flow
	opSocket                             // Local's family: an unconnected TCP socket inside the sandbox
	opUplink                             // Addrs: configure the link to the host
	opDeleteUplink                       // delete that link
	opLogAdmitted                        // a log of the flows that routed mode admits
	opLogUnanswered                      // a log of attempts to reach closed ports inside the sandbox
)

// A request asks init for one operation.
type request struct {
	Op             operation
	Spans, Entries []byte // see packSpans
	Proto          policy.Proto
	Local, Remote  netip.AddrPort
	Inside         bool
	Addrs          []netip.Addr
	Ports          []netip.AddrPort
	Spent          []*os.File
}
