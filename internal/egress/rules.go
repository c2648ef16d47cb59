package egress

import (
	"errors"
	"fmt"
	"slices"

	"github.com/egressbox/egressbox/policy"
)

// rules are those in force: the policy as it was last loaded, and what the owner has added since the start.
// No slice is changed in place, so a copy can be edited.
type rules struct {
	loaded      policy.Config
	allow, deny []policy.Rule
}

func (r rules) config() *policy.Config {
	cfg := r.loaded
	cfg.Allow, cfg.Deny = slices.Concat(cfg.Allow, r.allow), slices.Concat(cfg.Deny, r.deny)
	return &cfg
}

// Denied reports whether Deny has added a rule with the text of this one.
func (n *Network) Denied(rule policy.Rule) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(without(n.rules.deny, []policy.Rule{rule})) < len(n.rules.deny)
}

// Allow adds rules that outlast a Reload, and withdraws some from Deny. After an error nothing has changed.
func (n *Network) Allow(added, withdrawn []policy.Rule) error {
	if n.mode == policy.NetNone && len(added) > 0 {
		return errors.New("it was started with --net none, so it has no network to open; start it again without that")
	}
	return n.change(func(r *rules) error {
		r.allow, r.deny = append(without(r.allow, added), added...), without(r.deny, withdrawn)
		for _, rule := range added {
			overrides := func(deny policy.Rule) bool { return deny.Overrides(rule) || deny.String() == rule.String() }
			if i := slices.IndexFunc(r.loaded.Deny, overrides); i >= 0 {
				return fmt.Errorf("%q would have no effect, since the policy denies %q; remove that rule, and reload or restart", rule, r.loaded.Deny[i])
			}
			if i := slices.IndexFunc(r.deny, overrides); i >= 0 {
				return fmt.Errorf("%q would have no effect, since %q was denied earlier; to withdraw that, allow %[2]q", rule, r.deny[i])
			}
		}
		return nil
	})
}

// Deny adds rules that outlast a Reload, and cuts the flows that they refuse. After an error nothing has changed.
func (n *Network) Deny(added []policy.Rule) error {
	return n.change(func(r *rules) error {
		r.deny = append(without(r.deny, added), added...)
		return nil
	})
}

// without returns a copy of list that lacks the rules with the text of any in others.
func without(list, others []policy.Rule) []policy.Rule {
	texts := map[string]bool{}
	for _, rule := range others {
		texts[rule.String()] = true
	}
	return slices.DeleteFunc(slices.Clone(list), func(rule policy.Rule) bool { return texts[rule.String()] })
}
