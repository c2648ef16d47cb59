package judge

import (
	"bytes"
	"math"
	"net/netip"
	"slices"

	"github.com/egressbox/egressbox/internal/egress/namecheck"
)

// Glance notes what an unchecked flow begins with, so that a reload which
// brings in a name check need not cut it.
func (c *Connection) Glance(first []byte) {
	var claims []namecheck.Claim
	check := namecheck.New(namecheck.Wary, func(claim namecheck.Claim) error {
		claims = append(claims, claim)
		return nil
	})
	_, err := check.FromClient(bytes.Clone(first))
	switch {
	case err != nil:
	case check.Protocol() == namecheck.TLS && len(claims) > 0:
		c.claims, c.glanced = claims, true
	case check.Unseen(true) == math.MaxInt64:
		c.glanced = true // neither TLS nor HTTP, whose later requests would go unread
	}
}

// Recheck refuses the flow unless the present policy allows all that it has done.
// It also sets the terms on which the flow's later names are judged.
func (c *Connection) Recheck() *Refusal {
	v := c.judge.Flow(c.dst, c.proto)
	if !v.Allow {
		return v.refusal()
	}
	for addr := range c.detours {
		if refusal := c.decideDetour(addr, v); refusal != nil {
			return refusal
		}
	}
	mode, checked := c.scrutiny(v)
	if !checked {
		return nil
	}
	stricter := Because("the new policy checks this connection more closely than it was checked")
	switch {
	case !c.checked && !c.glanced, len(c.claims) == maxClaims:
		return stricter // it may have presented names that are not known
	case len(c.claims) == 0 && mode == namecheck.Strict && (!c.checked || c.mode != mode):
		return stricter // it now needs a name, and was not made to present one
	}
	for _, claim := range c.claims {
		named, refusal := c.decide(claim, mode, v)
		if refusal != nil {
			return refusal
		}
		if named.Intercept && !c.intercepted {
			return stricter
		}
	}
	c.latest, c.mode = v, mode
	return nil
}

// Reached must be told where each of the flow's connections leads, before anything is sent on it.
// That may be another address of the same name, which a reload has to judge too, even one that came
// during the dial. addr is the zero Addr if only the proxy knows it.
func (c *Connection) Reached(addr netip.Addr) *Refusal {
	if !addr.IsValid() || addr == c.dst.Addr() {
		return nil
	}
	if !c.closed && c.detours[addr] == nil {
		if c.detours == nil {
			c.detours = map[netip.Addr]func(){}
		}
		c.detours[addr] = c.judge.hold(addr)
	}
	return c.decideDetour(addr, c.judge.Flow(c.dst, c.proto))
}

// decideDetour judges an address that was reached in place of the destination, whose verdict is v.
func (c *Connection) decideDetour(addr netip.Addr, v Verdict) *Refusal {
	if slices.Contains(v.Dial, addr) {
		return nil
	}
	// The name may have been answered with other addresses since, so this one can still be allowed.
	if other := c.judge.Flow(netip.AddrPortFrom(addr, c.dst.Port()), c.proto); !other.Allow {
		return other.refusal()
	}
	return nil
}
