package netns

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	loopbackIndex = 1

	// addrGenNone is IN6_ADDR_GEN_MODE_NONE: no link-local address, so no router solicitations.
	addrGenNone = 1

	// The kernel starts a link's transmit queue from a work queue, usually within microseconds.
	// The limit allows for a host that is starting hundreds of sandboxes at once.
	readyPoll    = 50 * time.Microsecond
	readyPollMax = 20 * time.Millisecond
	readyTimeout = 30 * time.Second
)

// Links configures the interfaces of one namespace over one lasting netlink socket.
// Any thread may use it.
type Links struct {
	handle *netlink.Handle
}

// OpenLinks returns the Links of the calling thread's namespace.
func OpenLinks() (*Links, error) {
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("open a routing socket: %w", err)
	}
	return &Links{handle}, nil
}

// Close releases the socket.
func (l *Links) Close() {
	l.handle.Close()
}

// LoopbackUp brings lo up.
func (l *Links) LoopbackUp() error {
	err := l.handle.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex}})
	return step(err, "bring up", "lo")
}

// RouteBits returns the prefix length of the route that addr takes: 0 for the default route or
// none, and the whole address if the route is one that refuses.
func (l *Links) RouteBits(addr netip.Addr) int {
	routes, err := l.handle.RouteGetWithOptions(addr.AsSlice(), &netlink.RouteGetOptions{FIBMatch: true})
	if err != nil && !errors.Is(err, unix.ENETUNREACH) {
		return addr.BitLen()
	}
	if len(routes) == 0 || routes[0].Dst == nil {
		return 0
	}
	bits, _ := routes[0].Dst.Mask.Size()
	return bits
}

// A Veth describes a veth pair.
type Veth struct {
	Name string
	// Index is the near end's interface index, or 0 for any. If both ends get the same one, the
	// kernel takes up to a second to notice their carrier.
	Index int
	MTU   int

	PeerName      string
	PeerNamespace *os.File
}

// AddVeth makes a pair, with the peer directly in its namespace, and returns the near end.
// Both ends are down.
func (l *Links) AddVeth(v Veth) (*Link, error) {
	// Without ARP an interface addresses every frame to its own MAC. With one MAC on both ends
	// that is the peer's too, so there is no neighbour discovery to wait for or to filter.
	mac := net.HardwareAddr{0x02, 'e', 'g', 'r', 'e', 's'}
	veth := &netlink.Veth{
		LinkAttrs: netlink.LinkAttrs{
			Name: v.Name, Index: v.Index, MTU: v.MTU, HardwareAddr: mac,
			// The default is a queue for each CPU, and each costs sysfs entries.
			NumTxQueues: 1, NumRxQueues: 1, TxQLen: -1,
		},
		PeerName: v.PeerName, PeerHardwareAddr: mac, PeerTxQLen: -1,
		PeerNamespace: netlink.NsFd(v.PeerNamespace.Fd()),
	}
	if err := l.handle.LinkAdd(veth); err != nil {
		return nil, step(err, "create the veth pair", v.Name)
	}
	if veth.Index == 0 { // the library drops the error from looking it up
		return l.Find(v.Name)
	}
	return &Link{l.handle, veth}, nil
}

// Find returns the interface with that name.
func (l *Links) Find(name string) (*Link, error) {
	link, err := l.handle.LinkByName(name)
	if err != nil {
		return nil, step(err, "find", name)
	}
	return &Link{l.handle, link}, nil
}

// A Link is one end of a veth pair.
type Link struct {
	handle *netlink.Handle
	link   netlink.Link
}

// Index returns the interface index.
func (l *Link) Index() int { return l.link.Attrs().Index }

func (l *Link) step(err error, what string) error { return step(err, what, l.link.Attrs().Name) }

// Up brings the link up, without ARP and without a link-local address.
func (l *Link) Up() error {
	if err := l.handle.LinkSetARPOff(l.link); err != nil {
		return l.step(err, "turn ARP off on")
	}
	err := l.handle.LinkSetIP6AddrGenMode(l.link, addrGenNone)
	if err != nil && !errors.Is(err, unix.EAFNOSUPPORT) { // a kernel without IPv6
		return l.step(err, "turn link-local addresses off on")
	}
	return l.step(l.handle.LinkSetUp(l.link), "bring up")
}

// WaitReady returns once the link can send. The end that was brought up first drops what it is
// given until the kernel has noticed its carrier, and a lost SYN costs a second.
func (l *Link) WaitReady() error {
	deadline := time.Now().Add(readyTimeout)
	for pause := readyPoll; ; pause = min(2*pause, readyPollMax) {
		link, err := l.handle.LinkByIndex(l.Index())
		if err != nil || link.Attrs().OperState == netlink.OperUp {
			return l.step(err, "wait for")
		}
		if time.Now().After(deadline) {
			return l.step(os.ErrDeadlineExceeded, "wait for")
		}
		time.Sleep(pause)
	}
}

// AddAddr gives the link one address, with no subnet around it. It is usable on return.
func (l *Link) AddAddr(addr netip.Addr) error {
	prefix := netip.PrefixFrom(addr, addr.BitLen())
	err := l.handle.AddrAdd(l.link, &netlink.Addr{IPNet: ipNet(prefix), Flags: unix.IFA_F_NODAD | unix.IFA_F_NOPREFIXROUTE})
	if err != nil || addr.Is4() {
		return l.step(err, "add address "+addr.String()+" to")
	}
	// Even without duplicate address detection, IPv6 leaves the address's local route to a work queue.
	return l.AddRoute(Route{To: prefix, Local: true})
}

// A Route leads through a Link.
type Route struct {
	To netip.Prefix
	// Via is the next hop, if any. It needs no route of its own.
	Via netip.Addr
	// Local delivers the packets to this namespace's sockets.
	Local bool
	// First puts the route in the table that Local routes are in, so a wider one cannot hide it.
	First bool
	// Mark, unless it is 0, keeps the route to packets with that mark. It also numbers the route's table.
	Mark uint32
}

// AddRoute adds a route through the link, which must be up.
func (l *Link) AddRoute(r Route) error {
	route := &netlink.Route{LinkIndex: l.Index(), Dst: ipNet(r.To), Scope: netlink.SCOPE_LINK}
	switch {
	case r.Local:
		route.Type, route.Scope = unix.RTN_LOCAL, netlink.SCOPE_HOST
	case r.Via.IsValid():
		route.Gw, route.Flags, route.Scope = r.Via.AsSlice(), unix.RTNH_F_ONLINK, netlink.SCOPE_UNIVERSE
	}
	if r.Local || r.First {
		route.Table = unix.RT_TABLE_LOCAL
	}
	if r.Mark != 0 {
		rule := netlink.NewRule()
		rule.Family, rule.Mark, rule.Table, route.Table = unix.AF_INET6, r.Mark, int(r.Mark), int(r.Mark)
		if r.To.Addr().Is4() {
			rule.Family = unix.AF_INET
		}
		if err := l.handle.RuleAdd(rule); err != nil {
			return l.step(err, "add a policy routing rule for")
		}
	}
	return l.step(l.handle.RouteAdd(route), "add a route to "+r.To.String()+" through")
}

// Exists reports whether the link is still there.
func (l *Link) Exists() bool {
	link, err := l.handle.LinkByIndex(l.Index())
	if _, gone := errors.AsType[netlink.LinkNotFoundError](err); gone {
		return false
	}
	return err != nil || link.Attrs().Name == l.link.Attrs().Name
}

// Delete removes both ends of the pair, unless they are gone already. They vanish at once, with
// their routes, but the call then waits some 30 ms for the kernel's RCU grace periods.
func (l *Link) Delete() error {
	if !l.Exists() {
		return nil
	}
	if err := l.handle.LinkDel(l.link); !errors.Is(err, unix.ENODEV) {
		return l.step(err, "delete")
	}
	return nil
}

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

func step(err error, what, name string) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s: %w", what, name, err)
}
