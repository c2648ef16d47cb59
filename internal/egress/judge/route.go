package judge

import (
	"net/netip"

	"github.com/egressbox/egressbox/policy"
)

// maxHops bounds the sockets that one flow can have connecting.
const maxHops = 8

// A Route is everything that the relay may connect to for one TCP flow.
type Route struct {
	// ByName, if set, is tried first: the upstream proxy is asked for that name.
	ByName policy.Name
	Hops   []Hop
}

// A Hop is one vetted address.
type Hop struct {
	Addr    netip.Addr
	Proxied bool
}

// Route says where to connect under v, which is the flow's own verdict or that of a name on it.
func (c *Connection) Route(v Verdict) Route {
	var route Route
	for _, addr := range v.Dial[:min(len(v.Dial), maxHops)] {
		route.Hops = append(route.Hops, Hop{addr, c.means.proxies(v.Name, addr)})
	}
	switch {
	case c.means.Proxied == nil:
	case v.ViaProxy:
		route.ByName = v.Name
	case v.Name != "" && len(route.Hops) > 0 && route.Hops[0].Proxied:
		// The proxy's own rules go by name. But it may resolve the name to any address,
		// so the policy must allow the name as such.
		if c.judge.Policy().RuleOn(policy.Dest{Name: v.Name, Port: c.dst.Port(), Proto: policy.TCP}).Allow {
			route.ByName = v.Name
		}
	}
	return route
}

// proxies reports whether a flow to addr, known by name if that is set, goes through the proxy.
func (m Means) proxies(name policy.Name, addr netip.Addr) bool {
	return m.Proxied != nil && m.Proxied(addr.String()) && (name == "" || m.Proxied(string(name)))
}
