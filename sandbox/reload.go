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
func (s *Session) Reload(cfg *policy.Config) error {
	err := s.checkReload(cfg)
	if err == nil {
		err = s.network.Reload(cfg)
	}
	s.recordReload(err)
	return err
}

// recordReload logs a reload that was taken, or else why it was not.
func (s *Session) recordReload(failure error) {
	event := Event{Event: audit.Reload}
	if failure != nil {
		event.Reason = failure.Error()
	}
	s.recorder.Record(event)
}

func (s *Session) checkReload(cfg *policy.Config) error {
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
