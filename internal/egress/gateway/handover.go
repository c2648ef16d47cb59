package gateway

import (
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// ownStackMTU goes on the default routes: with segments of relayMTU, gVisor downloads several times
// slower. The link keeps its own, so that a large datagram still arrives whole.
const ownStackMTU = 9000

// ReadyForOwnStack prepares eth0 for a runtime that takes over its addresses, and sends its packets itself.
// It works in the calling thread's namespace, which must be the sandbox's, once Serve has built the network.
func ReadyForOwnStack() error {
	link, err := netlink.LinkByName("eth0")
	if err != nil {
		return fmt.Errorf("find eth0: %w", err)
	}
	addrs, err := netlink.AddrList(link, netlink.FAMILY_ALL)
	if err != nil {
		return fmt.Errorf("list eth0's addresses: %w", err)
	}
	for i, gateway := range gatewayAddrs() {
		for _, addr := range addrs {
			if !addr.IP.Equal(sandboxAddrs()[i].AsSlice()) {
				continue
			}
			// Such a stack would ask for the gateway's MAC, which is eth0's own, and get no answer.
			err := netlink.NeighSet(&netlink.Neigh{
				LinkIndex: link.Attrs().Index, IP: gateway.AsSlice(), HardwareAddr: link.Attrs().HardwareAddr, State: netlink.NUD_PERMANENT,
			})
			if err == nil {
				err = netlink.RouteReplace(&netlink.Route{
					LinkIndex: link.Attrs().Index, Gw: gateway.AsSlice(), Flags: int(netlink.FLAG_ONLINK), MTU: ownStackMTU,
				})
			}
			if err == nil && gateway.Is6() {
				err = dropLocalRoute(link, addr)
			}
			if err != nil {
				return fmt.Errorf("hand %s over: %w", addr.IP, err)
			}
		}
	}
	return nil
}

// dropLocalRoute removes the route that netns.Link.AddAddr adds for IPv6. It would outlast
// the address, and the kernel would then reset each connection that it did not make.
func dropLocalRoute(link netlink.Link, addr netlink.Addr) error {
	err := netlink.RouteDel(&netlink.Route{
		LinkIndex: link.Attrs().Index, Dst: addr.IPNet, Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Protocol: unix.RTPROT_BOOT,
	})
	if errors.Is(err, unix.ESRCH) {
		return nil
	}
	return err
}
