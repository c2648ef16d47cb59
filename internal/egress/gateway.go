package egress

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/egressbox/egressbox/internal/egress/gateway"
	"github.com/egressbox/egressbox/internal/egress/judge"
	"github.com/egressbox/egressbox/internal/egress/uplink"
	"github.com/egressbox/egressbox/policy"
)

// This file is all that a Network needs from whatever runs the sandbox, beside gateway.Sockets.

// A Gateway is the namespace and firewall that every packet of the sandbox passes through.
// It does not matter what sends them. See gateway.Client.
type Gateway interface {
	judge.Firewall

	// For relay mode:
	SkipHold(destinations []netip.AddrPort) error
	HoldAll() error
	Flow(dst, client netip.AddrPort) (*net.UDPConn, error)

	// For routed mode:
	uplink.Gateway
	LogAdmitted() (*os.File, error)
}

// A Stack makes sockets beside the command's own, on the sandbox's loopback. That takes a command
// which uses the kernel's network stack. See gateway.Stack.
type Stack interface {
	// For localhost and other loopback rules:
	Listen(proto policy.Proto, local netip.AddrPort) (gateway.Listeners, error)
	Tap() (gateway.Tap, error)
	Hold(ports []policy.LoopbackPort) error
	Flow(dst, client netip.AddrPort) (*net.UDPConn, error)

	// For --publish:
	Dial(ctx context.Context, port uint16) (*net.TCPConn, error)

	// To suggest a localhost rule:
	LogUnanswered() (*os.File, gateway.Connections, error)
}

func errNoStack(what string) error {
	return fmt.Errorf("%s needs the kernel's network stack in the sandbox, which this one does not use; drop it", what)
}
