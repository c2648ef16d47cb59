package relay

import (
	"fmt"
	"net/netip"

	"github.com/egressbox/egressbox/internal/egress/judge"
	"github.com/egressbox/egressbox/internal/egress/namecheck"
)

// This file is where the relay asks the judge, and does as it says.

// admit has the flow judged before any byte of it is read, and records a refusal.
func (f *flow) admit() bool {
	f.mu.Lock()
	judged, refusal := f.relay.opts.Judge.OpenWith(f.once, f.dst, f.proto, f.relay.means)
	v := judged.Verdict()
	f.judged, f.admitted = judged, v.Allow
	f.name.Store(&v.Name)
	f.connect.Host, f.connect.Rule = string(v.Name), v.Rule
	if mode, checked := judged.Scrutiny(); checked {
		f.check = namecheck.New(mode, f.present)
	}
	f.mu.Unlock()
	if refusal != nil {
		f.refuse(refusal)
	}
	return refusal == nil
}

// present has one name judged. It returns a *judge.Refusal or a *handover to stop the pump.
func (f *flow) present(claim namecheck.Claim) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	p, refusal := f.judged.Present(claim)
	if p.First {
		f.connect.Host, f.connect.Rule = string(p.Name), p.Rule
	}
	switch {
	case refusal != nil:
		return refusal
	case p.HandOver:
		return &handover{verdict: p.Verdict, host: p.Host, tls: claim.Protocol == namecheck.TLS}
	case p.Fronted != "":
		f.relay.opts.Recorder.Notice("fronting "+string(p.Fronted), fmt.Sprintf(
			"warning: %s shares its address with %s, whose TLS is not read and could carry requests past the HTTP rules; to read it too, allow it as 'https://%[2]s/*' instead",
			p.Fronted, joinHostPort(p.Host, f.dst.Port())))
	}
	return nil
}

// glance shows the judge what an unchecked flow begins with.
func (f *flow) glance(first []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.published {
		f.judged.Glance(first[:min(len(first), spliceFrom)])
	}
}

// reached must be told where each of the flow's connections leads, before anything is sent on it.
// An error has ended the flow.
func (f *flow) reached(addr netip.Addr) error {
	f.mu.Lock()
	refusal := f.judged.Reached(addr)
	f.mu.Unlock()
	if refusal == nil {
		return nil
	}
	f.refuse(refusal)
	f.cancel()
	return refusal
}

// Recheck cuts the flows that the judge's present policy does not allow.
func (r *Relay) Recheck() {
	for _, f := range r.snapshot() {
		f.recheck()
	}
}

func (f *flow) recheck() {
	var refusal *judge.Refusal
	f.mu.Lock()
	// A refused flow is not refused again, or an observer that reloads at each refusal would never finish.
	if f.admitted && !f.silent {
		refusal = f.judged.Recheck()
	}
	f.mu.Unlock()
	if refusal != nil {
		f.refuse(refusal)
		f.cancel()
	}
}

// inspect returns those of the bytes just read that may pass.
func (f *flow) inspect(up bool, data []byte) (cleared []byte, err error) {
	switch {
	case f.check == nil:
		if up && f.up.Load() == 0 {
			f.glance(data)
		}
		return data, nil
	case up:
		data, err = f.check.FromClient(data)
	default:
		f.check.FromServer(data)
	}
	switch err.(type) { //nolint:errorlint // FromClient returns present's errors as they are
	case nil:
	case *judge.Refusal, *handover:
		return data, err
	default:
		return data, f.judged.Unreadable(err.Error())
	}
	held := int64(f.check.Held())
	grown := held - f.held.Swap(held)
	if grown != 0 && f.relay.held.Add(grown) > maxHeldBytes && grown > 0 {
		return data, judge.Because("the command has too many unfinished request heads and TLS hellos")
	}
	return data, nil
}

// ended judges an orderly end of one direction.
func (f *flow) ended(up bool) error {
	if up && f.check != nil {
		if err := f.check.End(); err != nil {
			return f.judged.Unreadable(err.Error())
		}
	}
	return nil
}
