package pull

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/egressbox/egressbox/policy"
)

// A zone says how far inward an address lies.
type zone int

const (
	zoneUnknown zone = iota
	zonePublic
	zonePrivate
	zoneHost
	zoneGuarded
)

func (z zone) String() string {
	return [...]string{"unknown", "a public address", "a private address", "an address of this host", "a link-local or reserved address"}[z]
}

// zones asks package policy, so that there is one table of addresses. A wildcard reaches the public ones, and an exact name the private ones too.
type zones struct {
	wildcard, exact *policy.Policy
	own             []netip.Addr
}

// anyName stands for whatever name led to an address.
const anyName = "registry.example"

func allowing(text string) (*policy.Policy, error) {
	rule, err := policy.ParseAllow(text)
	if err != nil {
		return nil, err
	}
	return policy.New([]policy.Rule{rule}, nil, nil)
}

func newZones() (z *zones, err error) {
	z = &zones{}
	if z.wildcard, err = allowing("*:443"); err != nil {
		return nil, err
	}
	if z.exact, err = allowing(anyName); err != nil {
		return nil, err
	}
	addrs, err := net.InterfaceAddrs()
	if err != nil {
		return nil, fmt.Errorf("read this host's addresses: %w", err)
	}
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			z.own = append(z.own, prefix.Addr())
		}
	}
	return z, nil
}

func (z *zones) of(addr netip.Addr) zone {
	addr = addr.Unmap()
	switch dest := (policy.Dest{Name: anyName, Addr: addr, Port: 443, Proto: policy.TCP}); {
	case addr.IsLoopback() || slices.Contains(z.own, addr):
		return zoneHost
	case z.wildcard.Decide(dest).Allow:
		return zonePublic
	case z.exact.Decide(dest).Allow:
		return zonePrivate
	}
	return zoneGuarded
}
