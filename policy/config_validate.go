package policy

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

// Validate refuses each value that its flag would refuse, and settings that
// contradict each other. Rules are checked by New.
func (c *Config) Validate() error {
	if err := c.validateValues(); err != nil {
		return err
	}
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

// validateValues is for a Config that a program has filled in. It writes each
// value as text and has the flag read that, so that the two cannot disagree.
func (c *Config) validateValues() error {
	if c.Net > NetNone {
		return fmt.Errorf("--net: %d is not a network mode; choose NetRelay, NetRouted or NetNone", c.Net)
	}
	inPlace := func(path string) string { return path }
	rest := *c
	rest.Allow, rest.Deny = nil, nil // only a parser can make a Rule
	for _, s := range Settings() {
		if strings.HasSuffix(s.Placeholder, "[:DEST]") {
			continue // a Grant's path may hold colons that the flag would misread
		}
		for _, text := range s.Get(&rest, inPlace) {
			if err := s.Set(&Config{}, text, inPlace); err != nil {
				return fmt.Errorf("--%s: %w", s.Key, err)
			}
		}
	}
	grants := map[string][]Grant{"ro": c.RO, "live": c.Live, "rw": c.RW}
	if c.Scratch != "" || c.ScratchDest != "" {
		grants["scratch"] = []Grant{{Path: c.Scratch, Dest: c.ScratchDest}}
	}
	for _, key := range slices.Sorted(maps.Keys(grants)) {
		for _, grant := range grants[key] {
			if err := grant.validate(); err != nil {
				return fmt.Errorf("--%s: %w", key, err)
			}
		}
	}
	return nil
}

func (g Grant) validate() error {
	switch {
	case strings.TrimSpace(g.Path) == "" && g.Dest == "" || g.Path == "":
		return errors.New("the path is empty; give one, or leave the setting out")
	case strings.Contains(g.Path+g.Dest, "\x00"):
		return errors.New("the path holds a NUL byte; remove it")
	case g.Dest != "" && !path.IsAbs(g.Dest):
		return fmt.Errorf("the destination %q is relative; start it with /", g.Dest)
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
