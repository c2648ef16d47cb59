package sandbox

import (
	"fmt"
	"slices"
	"strings"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/policy"
)

// Reload swaps the network rules for those of cfg at one instant, and cuts the
// flows that they do not allow. After an error the old rules still hold.
func (s *Sandbox) Reload(cfg *policy.Config) error {
	err := s.checkReload(cfg)
	if err == nil {
		err = s.network.Reload(cfg)
	}
	if err != nil {
		s.ReloadFailed(err)
		return err
	}
	s.recorder.Record(Event{Event: audit.Reload})
	return nil
}

// ReloadFailed puts in the audit log a reload that did not get as far as Reload,
// such as one of a file that could not be read.
func (s *Sandbox) ReloadFailed(cause error) {
	s.recorder.Record(Event{Event: audit.Reload, Reason: cause.Error()})
}

func (s *Sandbox) checkReload(cfg *policy.Config) error {
	for _, name := range slices.Concat(s.config.Sources, cfg.Sources) {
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
