package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Validate refuses each value that its flag would refuse, and settings that
// contradict each other. Rules are checked by New.
func (c *Config) Validate() error {
	settings := Settings()
	for _, s := range settings {
		if s.validate == nil {
			continue
		}
		if err := s.validate(c); err != nil {
			return fmt.Errorf("--%s: %w", s.Key, err)
		}
	}
	for _, s := range settings {
		if c.Net == NetNone && s.NeedsNetwork && s.differs(c, &Config{}) {
			flag := "--" + s.Key
			if s.List && !s.Sensitive {
				flag += " " + s.Get(c, samePath)[0]
			}
			return fmt.Errorf("--net none contradicts %s; drop one of them", flag)
		}
	}
	if err := c.validateRoot(); err != nil {
		return err
	}
	if c.OverlaySave != "" && len(c.Overlay) == 0 {
		return errors.New("--overlay-save has nothing to save; add --overlay PATH")
	}
	for i, p := range c.Publish {
		for _, earlier := range c.Publish[:i] {
			if earlier.Host == p.Host && p.Host.Port() != 0 {
				return fmt.Errorf("--publish names %v twice; give each a host port of its own", p.Host)
			}
		}
	}
	for _, secret := range c.Secret {
		for _, variable := range c.Env {
			if name, _, _ := strings.Cut(variable, "="); name == secret.Name {
				return fmt.Errorf("--env %s would hand the command what --secret keeps from it; drop the --env", name)
			}
		}
	}
	return nil
}

// NeedsRelay returns a flag of c that --net routed could not honour, or "" if there is none.
func (c *Config) NeedsRelay() string {
	if i := slices.IndexFunc(c.Allow, Rule.NeedsRelay); i >= 0 {
		return fmt.Sprintf("--allow %q", c.Allow[i])
	}
	if i := slices.IndexFunc(c.Deny, Rule.NeedsRelay); i >= 0 {
		return fmt.Sprintf("--deny %q", c.Deny[i])
	}
	for _, s := range Settings() {
		if s.NeedsRelay && s.differs(c, &Config{}) {
			return "--" + s.Key
		}
	}
	return ""
}

// NeedsRestart returns the keys in which next differs from c, and which a reload cannot change.
func (c *Config) NeedsRestart(next *Config) []string {
	var keys []string
	if !slices.Equal(c.Command, next.Command) {
		keys = append(keys, CommandKey)
	}
	for _, s := range Settings() {
		if !s.Reloadable && s.differs(c, next) {
			keys = append(keys, s.Key)
		}
	}
	return keys
}
