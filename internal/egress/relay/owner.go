package relay

import (
	"context"
	"errors"
	"net/netip"

	"github.com/egressbox/egressbox/internal/egress/judge"
	"github.com/egressbox/egressbox/policy"
)

// An Owner decides the connections that no rule covers, under --ask.
type Owner interface {
	// Ask is ask.Desk.Ask.
	Ask(ctx context.Context, question judge.Question, addr netip.Addr) (once policy.Rule, refusal *judge.Refusal)
	// Resolve is dnsproxy.Proxy.Resolve.
	Resolve(ctx context.Context, name judge.Deferred) error
}

// askOwner waits for the answer if the flow is one to ask about, and records a refusal.
// Nothing has been dialled or looked up for the flow, and its client's connect is held.
func (f *flow) askOwner() (goOn bool) {
	opts := &f.relay.opts
	if opts.Owner == nil {
		return true
	}
	question, ok := opts.Judge.Question(f.dst, f.relay.means)
	if !ok {
		return true
	}
	f.asking.Store(true)
	once, refusal := opts.Owner.Ask(f.ctx, question, f.dst.Addr())
	if refusal == nil && f.ctx.Err() != nil {
		refusal = question.Refusal("the command stopped waiting before an answer came")
	}
	if refusal != nil {
		f.refuse(refusal)
		return false
	}
	f.once = once
	f.asking.Store(false)
	return true
}

// resolve makes the lookups that the judge needs before it can admit the flow.
func (f *flow) resolve() (goOn bool) {
	if f.relay.opts.Owner == nil {
		return true
	}
	if !f.resolveStandIn() {
		return false
	}
	if f.proto == policy.TCP {
		f.resolveRuledHosts()
	}
	return true
}

// resolveRuledHosts lets the judge see whether an answer would open a server that has HTTP rules.
func (f *flow) resolveRuledHosts() {
	opts := &f.relay.opts
	for _, name := range opts.Judge.RuledHosts(f.dst, f.once) {
		_ = opts.Owner.Resolve(f.ctx, name) // the judge keeps the addresses that it knew
	}
}

// resolveStandIn looks up the name of an allowed flow to a stand-in, if that was deferred.
// If that leads nowhere there is no flow, and the log has only the lookup.
func (f *flow) resolveStandIn() (goOn bool) {
	opts := &f.relay.opts
	name, deferred := opts.Judge.Deferred(f.dst, f.proto, f.once)
	if !deferred || name.Resolved && f.proto == policy.UDP { // other datagrams wait behind this one
		return true
	}
	err := opts.Owner.Resolve(f.ctx, name)
	if err == nil || name.Resolved && !errors.Is(err, judge.ErrRefused) {
		return true
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.silent = true
	return false
}
