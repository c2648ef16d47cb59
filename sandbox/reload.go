package sandbox

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/policy"
)

// Reload swaps the network rules for those of cfg at one instant, and cuts the
// flows that they do not allow. After an error the old rules still hold. Those from Allow and Deny stay.
func (s *Session) Reload(cfg *policy.Config) error {
	cfg = s.tools.Apply(cfg)
	err := s.checkReload(cfg)
	if err == nil {
		err = s.network.Reload(cfg)
	}
	s.recordReload(err)
	return err
}

// ReloadFailed puts in the audit log a reload that did not get as far as Reload,
// such as one of a file that could not be read.
func (s *Session) ReloadFailed(cause error) { s.recordReload(cause) }

// Allow adds rules, written as for --allow, to the policy in force. A rule with the text of one from Deny only
// withdraws that, and is returned. If a deny rule plainly refuses all that a rule names, that is an error, and nothing changes.
func (s *Session) Allow(rules ...string) (withdrawn []string, err error) {
	var added, denies []policy.Rule
	for _, text := range rules {
		if deny, err := policy.ParseDeny(text); err == nil && s.network.Denied(deny) {
			denies, withdrawn = append(denies, deny), append(withdrawn, text)
			continue
		}
		rule, err := policy.ParseAllow(text)
		if err != nil {
			return nil, err
		}
		added = append(added, rule)
	}
	if err := s.network.Allow(added, denies); err != nil {
		return nil, err
	}
	return withdrawn, errors.Join(s.recordRules(audit.DenyWithdrawn, denies), s.recordRules(audit.AllowAdded, added))
}

// Deny adds rules, written as for --deny, to the policy in force, and cuts the flows that they refuse.
func (s *Session) Deny(rules ...string) (err error) {
	added := make([]policy.Rule, len(rules))
	for i, text := range rules {
		if added[i], err = policy.ParseDeny(text); err != nil {
			return err
		}
	}
	if err := s.network.Deny(added); err != nil {
		return err
	}
	return s.recordRules(audit.DenyAdded, added)
}

func (s *Session) recordRules(event string, rules []policy.Rule) error {
	for _, rule := range rules {
		if err := s.record(Event{Event: event, Rule: rule.String()}); err != nil {
			return err
		}
	}
	return nil
}

// recordReload logs a reload that was taken, or else why it was not.
func (s *Session) recordReload(failure error) {
	event := Event{Event: audit.Reload}
	if failure != nil {
		event.Reason = failure.Error()
	}
	s.recorder.Record(event)
}

// ruleSources returns the files that can decide the network rules.
func ruleSources(cfg *policy.Config) []string {
	return slices.DeleteFunc(slices.Clone(cfg.Sources), func(name string) bool { return slices.Contains(cfg.EnvFiles, name) })
}

func (s *Session) checkReload(cfg *policy.Config) error {
	for _, name := range slices.Concat(ruleSources(s.config), ruleSources(cfg)) {
		path, err := s.grants.Source(name)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if s.grants.CanWrite(path) {
			return fmt.Errorf("%s lies under a writable grant, so it cannot be reloaded; restart the run, and keep the policy elsewhere", name)
		}
	}
	if changed := s.config.NeedsRestart(cfg); len(changed) > 0 {
		return fmt.Errorf("a change to %s needs a restart; only the network rules can be reloaded", strings.Join(changed, ", "))
	}
	return cfg.Validate()
}
