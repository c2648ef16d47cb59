package egress

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/egressbox/egressbox/policy"
)

// Check refuses network settings that contradict each other. It looks at nothing but cfg.
func Check(cfg *policy.Config) error {
	_, err := check(cfg)
	return err
}

func check(cfg *policy.Config) (*policy.Policy, error) {
	if cfg.Net == policy.NetRouted && cfg.NeedsRelay() != "" {
		return nil, fmt.Errorf("%s needs the relay, which --net routed does not have; drop one of them", cfg.NeedsRelay())
	}
	p, err := policy.New(cfg.Allow, cfg.Deny, cfg.AllowPrivate)
	if err != nil {
		return nil, err
	}
	return p, checkPublished(cfg.Publish, p.Loopback())
}

// compile checks cfg and returns its policy. In routed mode nothing judges a flow but the kernel,
// so the host's addresses cannot be read afresh for each: the policy keeps those that are returned.
func (n *Network) compile(cfg *policy.Config) (p *policy.Policy, known []netip.Addr, err error) {
	if p, err = check(cfg); err != nil {
		return nil, nil, err
	}
	if n.opts.Learn {
		p = p.Learning()
	}
	if known, err = n.own.read(); err != nil {
		return nil, nil, err
	}
	if n.mode != policy.NetRouted {
		return p.WithOwnAddrs(n.own.get), nil, nil
	}
	return p.WithOwnAddrs(func() []netip.Addr { return known }).GuardingOwnAddrs(), known, nil
}

// Reload swaps the network rules for those of cfg at one instant, and cuts the flows that they do
// not allow. cfg must be valid, and differ from New's in its rules alone. After an error the old rules still hold.
func (n *Network) Reload(cfg *policy.Config) error {
	return n.change(func(r *rules) error {
		r.loaded = *cfg
		return nil
	})
}

// change is Reload for the rules as edit leaves them. It is given a copy.
func (n *Network) change(edit func(*rules) error) error {
	n.mu.Lock()
	next := n.rules
	err := edit(&next)
	if err == nil {
		err = n.swapRules(next.config())
	}
	if err == nil {
		n.rules = next
	}
	n.mu.Unlock()
	if err != nil {
		return err
	}
	if n.relay != nil {
		n.relay.Recheck()
	}
	if n.desk != nil {
		n.desk.Reconsider()
	}
	return nil
}

// swapRules must be called with mu held.
func (n *Network) swapRules(cfg *policy.Config) error {
	switch {
	case !n.connected || n.closed:
		return errors.New("the sandbox is not running")
	case n.mode == policy.NetNone:
		return nil
	}
	p, known, err := n.compile(cfg)
	if err != nil {
		return err
	}
	if err := n.intercept.Covers(p); err != nil {
		return err
	}

	// A loopback socket lets nothing through that the judge does not allow. So the new ones can be
	// opened first, while a failure can still be undone, and the old ones closed last.
	err = n.openLoopback(p.Loopback())
	if err == nil {
		err = n.judge.Reload(p)
	}
	n.closeLoopbackExcept(n.judge.Policy().Loopback())
	if err != nil || n.uplink == nil {
		return err
	}
	if err := n.uplink.SetOwn(known); err != nil {
		n.opts.Recorder.Notice("own addresses", "the new rules hold, but the host's newer addresses stay out of reach: "+err.Error())
	}
	return nil
}
