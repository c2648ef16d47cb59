package sandbox

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/policy"
)

// reloadable are the fields of policy.Config that may change during a run.
var reloadable = []string{"Allow", "Deny", "AllowPrivate", "Sources"}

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
	var changed []string
	now := reflect.ValueOf(*cfg)
	for field, before := range reflect.ValueOf(*s.config).Fields() {
		after := now.FieldByIndex(field.Index)
		bothEmpty := before.Kind() == reflect.Slice && before.Len()+after.Len() == 0
		if !slices.Contains(reloadable, field.Name) && !bothEmpty && !reflect.DeepEqual(before.Interface(), after.Interface()) {
			changed = append(changed, keyOf(field.Name))
		}
	}
	if len(changed) > 0 {
		return fmt.Errorf("a change to %s needs a restart; only the network rules can be reloaded", strings.Join(changed, ", "))
	}
	return cfg.Validate()
}

// keyOf returns the policy file's key for a field of policy.Config.
func keyOf(field string) string {
	for _, setting := range policy.Settings() {
		if strings.EqualFold(strings.ReplaceAll(setting.Key, "-", ""), field) {
			return setting.Key
		}
	}
	return strings.ToLower(field)
}
