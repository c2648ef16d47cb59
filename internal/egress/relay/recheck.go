package relay

import (
	"bytes"
	"math"
	"net/netip"
	"slices"

	"github.com/egressbox/egressbox/internal/egress/judge"
	"github.com/egressbox/egressbox/internal/egress/namecheck"
)

// Recheck cuts the flows that the gate's present policy does not allow.
func (r *Relay) Recheck() {
	for _, f := range r.snapshot() {
		f.recheck()
	}
}

// glance notes what an unchecked flow begins with, so that a reload which
// brings in a name check need not cut it.
func (f *flow) glance(first []byte) {
	var claims []namecheck.Claim
	check := namecheck.New(namecheck.Wary, func(claim namecheck.Claim) error {
		claims = append(claims, claim)
		return nil
	})
	_, err := check.FromClient(bytes.Clone(first[:min(len(first), spliceFrom)]))
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case err != nil:
	case check.Protocol() == namecheck.TLS && len(claims) > 0:
		f.claims, f.glanced = claims, true
	case check.Unseen(true) == math.MaxInt64:
		f.glanced = true // neither TLS nor HTTP, whose later requests would go unread
	}
}

// recheck cuts the flow unless the present policy allows all that it has done.
func (f *flow) recheck() {
	f.mu.Lock()
	var why *refusal
	if f.admitted && !f.silent { // or an observer that reloads at each refusal would never finish
		why = f.objection()
	}
	f.mu.Unlock()
	if why != nil {
		f.refuse(why)
		f.cancel()
	}
}

// objection also sets the terms on which the flow's later names are judged.
func (f *flow) objection() *refusal {
	v := f.relay.opts.Gate.Flow(f.dst, f.proto)
	if !v.Allow {
		return denied(v)
	}
	for addr := range f.detours {
		if why := f.judgeDetour(addr, v); why != nil {
			return why
		}
	}
	mode, checked := f.scrutiny(v)
	if !checked {
		return nil
	}
	stricter := &refusal{reason: "the new policy checks this connection more closely than it was checked"}
	switch {
	case f.check == nil && !f.glanced, len(f.claims) == maxClaims:
		return stricter
	case len(f.claims) == 0 && mode == namecheck.Strict && (f.check == nil || f.mode != mode):
		return stricter
	}
	for _, claim := range f.claims {
		named, why := f.decide(claim, mode, v)
		if why != nil {
			return why
		}
		if named.Intercept && !f.intercepted {
			return stricter
		}
	}
	f.latest, f.mode = v, mode
	return nil
}

// reached must be told where each of the flow's connections leads, before anything is sent on it.
// That may be another address of the same name, which a reload has to judge too, even one that came
// during the dial. An error has ended the flow.
func (f *flow) reached(addr netip.Addr) error {
	if !addr.IsValid() || addr == f.dst.Addr() {
		return nil
	}
	g := f.relay.opts.Gate
	f.mu.Lock()
	if f.admitted && f.detours[addr] == nil {
		if f.detours == nil {
			f.detours = map[netip.Addr]func(){}
		}
		f.detours[addr] = g.Hold(addr)
	}
	why := f.judgeDetour(addr, g.Flow(f.dst, f.proto))
	f.mu.Unlock()
	if why == nil {
		return nil
	}
	f.refuse(why)
	f.cancel()
	return why
}

// judgeDetour judges an address that was reached in place of the destination, whose verdict is v.
func (f *flow) judgeDetour(addr netip.Addr, v judge.Verdict) *refusal {
	if slices.Contains(v.Dial, addr) {
		return nil
	}
	// The name may have been answered with other addresses since, so this one can still be allowed.
	if other := f.relay.opts.Gate.Flow(netip.AddrPortFrom(addr, f.dst.Port()), f.proto); !other.Allow {
		return denied(other)
	}
	return nil
}
