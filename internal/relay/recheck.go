package relay

import (
	"bytes"
	"math"

	"github.com/egressbox/egressbox/internal/relay/namecheck"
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
	if f.admitted {
		why = f.objection()
	}
	f.mu.Unlock()
	if why != nil {
		f.refuse(why)
		f.cancel()
	}
}

func (f *flow) objection() *refusal {
	v := f.relay.opts.Gate.Flow(f.dst, f.proto)
	if !v.Allow {
		return denied(v)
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
	return nil
}
