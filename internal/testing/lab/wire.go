package lab

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// The lab's addresses; the package comment gives their names.
const (
	Host       = "203.0.113.2"
	Host6      = "2001:db8::2"
	Router     = "203.0.113.1"
	Router6    = "2001:db8::1"
	Resolver   = "203.0.113.53"
	Private    = "10.77.0.5"
	Site       = "203.0.113.10"
	Site6      = "2001:db8::10"
	Edge       = "203.0.113.11"
	Forbidden  = "203.0.113.20"
	Forbidden6 = "2001:db8::20"
	LinkLocal  = "169.254.77.7"

	// Nothing listens on these until a test does.
	Spare  = "203.0.113.30"
	Spare6 = "2001:db8::30"

	// Pool is a range all of which belongs to the far side.
	Pool = "198.51.100.0/24"
	// Blackhole is routed to the far side, which drops its packets in silence.
	Blackhole = "192.0.2.1"

	// HostLink is the name of the host's only interface besides lo.
	HostLink = "wan0"
	farLink  = "isp0"
)

var hostNS, farNS netns.NsHandle

// servedAddrs are those with the standard services.
func servedAddrs() []string {
	return []string{Router, Private, Site, Site6, Edge, Forbidden, Forbidden6, LinkLocal}
}

func farAddrs() []string {
	return append(servedAddrs(), Router6, Resolver, Spare, Spare6)
}

// OnFarSide calls f on a thread in the far side's network namespace. Sockets and
// processes that f itself creates stay there; goroutines that it starts do not.
func OnFarSide(f func() error) error {
	return visit(func() error { return netns.Set(farNS) }, f)
}

func visit(enter, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := enter(); err != nil {
		return fmt.Errorf("enter the far side: %w", err)
	}
	defer func() {
		if err := netns.Set(hostNS); err != nil {
			panic(fmt.Sprint("lab: a thread is stuck on the far side: ", err))
		}
	}()
	return f()
}

func wire() (err error) {
	const current = "/proc/thread-self/ns/net"
	if hostNS, err = netns.GetFromPath(current); err != nil {
		return err
	}
	err = visit(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() (err error) {
		if farNS, err = netns.GetFromPath(current); err != nil {
			return err
		}
		forNsenter := filepath.Join(Dir(), "far.net")
		return errors.Join(os.Symlink(fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), farNS), forNsenter), setDefaults())
	})
	if err := errors.Join(err, setDefaults()); err != nil {
		return err
	}

	attrs := netlink.NewLinkAttrs()
	attrs.Name = HostLink
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerNamespace = farLink, netlink.NsFd(farNS)
	if err := netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("create a veth pair: %w", err)
	}
	if err := errors.Join(bringUp(HostLink, Host, Host6), OnFarSide(wireFarSide)); err != nil {
		return err
	}
	for _, router := range []string{Router, Router6} {
		if err := netlink.RouteAdd(&netlink.Route{LinkIndex: veth.Index, Gw: net.ParseIP(router)}); err != nil {
			return fmt.Errorf("route through %s: %w", router, err)
		}
	}
	return errors.Join(noticeCarrier(HostLink), OnFarSide(func() error { return noticeCarrier(farLink) }))
}

// noticeCarrier asks for a link, which makes the kernel act on its carrier now. Left
// alone it takes up to a second, during which IPv6 neighbour discovery goes unanswered.
func noticeCarrier(name string) error {
	_, err := netlink.LinkByName(name)
	return err
}

// setDefaults also undoes what a new namespace may inherit from the machine.
func setDefaults() error {
	for key, value := range map[string]string{
		"net.ipv4.ip_forward":              "0",
		"net.ipv4.icmp_ratemask":           "0", // A closed port always says so.
		"net.ipv6.conf.all.forwarding":     "0",
		"net.ipv6.conf.all.disable_ipv6":   "0",
		"net.ipv6.conf.default.accept_dad": "0",
	} {
		if err := os.WriteFile(sysctlPath(key), []byte(value), 0); err != nil {
			return err
		}
	}
	return bringUp("lo")
}

func wireFarSide() error {
	if err := bringUp(farLink, farAddrs()...); err != nil {
		return err
	}
	return netlink.RouteAdd(localRoute(netip.MustParsePrefix(Pool)))
}

// Claim makes a range belong to the far side, as [Pool] does, until the test ends.
func Claim(t testing.TB, cidr string) {
	t.Helper()
	prefix, err := netip.ParsePrefix(cidr)
	check(t, err)
	check(t, OnFarSide(func() error { return netlink.RouteAdd(localRoute(prefix)) }))
	t.Cleanup(func() { check(t, OnFarSide(func() error { return netlink.RouteDel(localRoute(prefix)) })) })
}

func localRoute(prefix netip.Prefix) *netlink.Route {
	const loopbackIndex = 1
	return &netlink.Route{
		Dst:       &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())},
		LinkIndex: loopbackIndex, Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL, Scope: netlink.SCOPE_HOST,
	}
}

func bringUp(name string, addrs ...string) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	for _, text := range addrs {
		addr := &netlink.Addr{IPNet: &net.IPNet{IP: net.ParseIP(text), Mask: net.CIDRMask(64, 128)}, Flags: unix.IFA_F_NODAD}
		if v4 := addr.IP.To4(); v4 != nil {
			addr.IP, addr.Mask = v4, net.CIDRMask(24, 32)
		}
		if err := netlink.AddrAdd(link, addr); err != nil {
			return fmt.Errorf("add %s to %s: %w", text, name, err)
		}
	}
	return netlink.LinkSetUp(link)
}
