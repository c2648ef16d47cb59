// Package uplink is the host's side of --net routed: a veth pair to the run's gateway namespace,
// a route to the gateway's address, and the host's firewall rules. It is the only part of
// egressbox that changes the host's network, and it holds no policy.
//
//	host: egressboxN (no address) <--veth--> gateway: host0 250.251.x.y/32 <--> sandbox
package uplink

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/firewall"
	"github.com/egressbox/egressbox/internal/egress/gateway"
	"github.com/egressbox/egressbox/internal/host/privilege"
	"github.com/egressbox/egressbox/netns"
)

const (
	// triesPerPool random addresses are tried. With 4,000 runs alive, all are taken once in 6e9 starts.
	triesPerPool = 16
	// A route shorter than catchAllBits is a VPN's way to say "everything", not a network.
	catchAllBits = 8
	uplinkMTU    = 1500
)

// A Gateway configures its own end of the link. See gateway.Client.
type Gateway interface {
	RaiseUplink(addrs []netip.Addr) error
}

// An Uplink joins one gateway to the host. It is not safe for concurrent use.
type Uplink struct {
	ipv6     bool
	links    *netns.Links
	link     *netns.Link
	firewall *firewall.Host
}

// New checks that routed mode can work here. It changes nothing.
func New() (*Uplink, error) {
	if err := privilege.AsRoot(needNetAdmin); err != nil {
		return nil, err
	}
	if sysctl("ipv4/ip_forward") != "1" {
		return nil, errors.New("--net routed needs the host to forward packets; turn that on with `sysctl -w net.ipv4.ip_forward=1`, or drop --net routed")
	}
	return &Uplink{ipv6: sysctl("ipv6/conf/all/forwarding") == "1" && sysctl("ipv6/conf/default/disable_ipv6") == "0"}, nil
}

func needNetAdmin() error {
	var caps [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0])
	if err != nil || caps[0].Effective&(1<<unix.CAP_NET_ADMIN) == 0 {
		return errors.New("--net routed needs CAP_NET_ADMIN; run egressbox under sudo, or drop --net routed")
	}
	return nil
}

func sysctl(name string) string {
	value, _ := os.ReadFile("/proc/sys/net/" + name)
	return strings.TrimSpace(string(value))
}

// IPv6 reports whether the host forwards IPv6.
func (u *Uplink) IPv6() bool { return u.ipv6 }

// Attach connects a gateway, whose namespace is ns, to the host. own is as for SetOwn. It returns
// warnings about the host's firewall. Close undoes it, also after an error.
func (u *Uplink) Attach(client Gateway, ns *os.File, own []netip.Addr) (warnings []string, err error) {
	err = privilege.AsRoot(func() (err error) {
		if u.links, err = netns.OpenLinks(); err != nil {
			return err
		}
		if u.firewall, err = firewall.OpenHost(); err != nil {
			return err
		}
		addrs, err := u.allot(ns)
		if err != nil {
			return err
		}
		if err := u.firewall.Masquerade(u.link.Index(), addrs); err != nil {
			return err
		}
		if err := u.firewall.SetOwn(own); err != nil {
			return err
		}
		if warnings, err = u.firewall.OpenForward(u.ipv6); err != nil {
			return err
		}
		return u.raise(client, addrs)
	})
	if err != nil {
		return nil, fmt.Errorf("--net routed: %w", err)
	}
	return warnings, nil
}

// allot makes the link and returns the gateway's addresses. A slot number fixes both those and the
// link's name, and the kernel gives a name to one run only, so there is no lock file. Slots are
// drawn at random so that a new run rarely meets the tracked connections of an old one.
func (u *Uplink) allot(ns *os.File) ([]netip.Addr, error) {
	pools, pool6 := gateway.UplinkPools()
	first := 0 // the pool's first slot
	for _, pool := range pools {
		size := 1 << (pool.Addr().BitLen() - pool.Bits())
		for range triesPerPool {
			offset := 1 + rand.IntN(size-2)
			addrs := []netip.Addr{nth(pool, offset)}
			if u.links.RouteBits(addrs[0]) >= catchAllBits {
				continue
			}
			if u.ipv6 {
				addrs = append(addrs, nth(pool6, first+offset))
			}
			if err := u.claim(firewall.LinkName(first+offset), ns); !errors.Is(err, unix.EEXIST) {
				return addrs, err
			}
		}
		first += size
	}
	return nil, fmt.Errorf("the host's routes leave no address free in %v; free one of those ranges, or drop --net routed", pools)
}

func (u *Uplink) claim(name string, ns *os.File) (err error) {
	if err := u.firewall.Claim(name); err != nil {
		return err
	}
	// The link of a run that was killed outlives its table by some milliseconds.
	u.link, err = u.links.AddVeth(netns.Veth{Name: name, MTU: uplinkMTU, PeerName: gateway.UplinkName, PeerNamespace: ns})
	if errors.Is(err, unix.EEXIST) {
		if err := u.firewall.Release(); err != nil {
			return err
		}
	}
	return err
}

// nth returns the address n, which is below 65536, of a pool.
func nth(pool netip.Prefix, n int) netip.Addr {
	b := pool.Addr().AsSlice()
	b[len(b)-2] |= byte(n >> 8)
	b[len(b)-1] |= byte(n)
	addr, _ := netip.AddrFromSlice(b)
	return addr
}

func (u *Uplink) raise(client Gateway, addrs []netip.Addr) error {
	if err := u.link.Up(); err != nil {
		return err
	}
	for _, addr := range addrs {
		if err := u.link.AddRoute(netns.Route{To: netip.PrefixFrom(addr, addr.BitLen())}); err != nil {
			return err
		}
		if u.links.RouteBits(addr) != addr.BitLen() {
			return fmt.Errorf("a routing rule of the host keeps replies from the sandbox; send them to the main table with `ip rule add to %s lookup main`", poolOf(addr))
		}
	}
	if err := client.RaiseUplink(addrs); err != nil {
		return err
	}
	return u.link.WaitReady()
}

func poolOf(addr netip.Addr) netip.Prefix {
	pools, pool6 := gateway.UplinkPools()
	for _, pool := range pools {
		if pool.Contains(addr) {
			return pool
		}
	}
	return pool6
}

// SetOwn gives the addresses that the policy now in force knows to be the host's. At any other,
// the host is out of the sandbox's reach.
func (u *Uplink) SetOwn(own []netip.Addr) error {
	return privilege.AsRoot(func() error { return u.firewall.SetOwn(own) })
}

// Close removes the rules and the link. The kernel takes some tens of milliseconds over the link.
func (u *Uplink) Close() error {
	return privilege.AsRoot(func() (err error) {
		if u.firewall != nil {
			var socket *os.File
			if socket, err = u.firewall.Close(); socket != nil {
				defer socket.Close() // last, when the grace period that it would wait for has passed
			}
		}
		if u.link != nil {
			err = errors.Join(err, u.link.Delete())
		}
		if u.links != nil {
			u.links.Close()
		}
		return err
	})
}
