package policy

import (
	"errors"
	"fmt"
	"strings"
)

// Validate refuses settings that contradict each other. Rules are checked
// against each other by New.
func (c *Config) Validate() error {
	if flag := c.needsNetwork(); c.Net == NetNone && flag != "" {
		return fmt.Errorf("--net none contradicts %s; drop one of them", flag)
	}
	if c.OverlaySave != "" && len(c.Overlay) == 0 {
		return errors.New("--overlay-save has nothing to save; add --overlay PATH")
	}
	for i, p := range c.Publish {
		for _, earlier := range c.Publish[:i] {
			if earlier.Host == p.Host {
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

// needsNetwork returns a flag of c that means nothing without a network, if there is one.
func (c *Config) needsNetwork() string {
	switch {
	case len(c.Allow) > 0:
		return "--allow " + c.Allow[0].String()
	case len(c.AllowPrivate) > 0:
		return "--allow-private " + c.AllowPrivate[0].String()
	case len(c.Publish) > 0:
		return "--publish " + formatPublish(c.Publish[0])
	case len(c.Secret) > 0:
		return "--secret " + c.Secret[0].Name
	case c.Proxy != "":
		return "--proxy"
	}
	return ""
}
