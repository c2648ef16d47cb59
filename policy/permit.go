package policy

import (
	"fmt"
	"slices"
	"strings"
)

// A Permit is one named loosening of the sandbox (promise 14: a loosening is named).
type Permit string

// The values of --permit.
const (
	PermitPtrace    Permit = "ptrace"     // the commands may trace one another
	PermitNested    Permit = "nested"     // they may make namespaces and mounts of their own
	PermitGitConfig Permit = "git-config" // they may change a writable repository's configuration
	PermitSetgid    Permit = "setgid"     // they may set the setgid bit
)

// Permits reports whether c has that permit.
func (c *Config) Permits(permit Permit) bool { return slices.Contains(c.Permit, permit) }

func permitCodec() codec[Permit] {
	permits := pathless(parsePermit, func(p Permit) string { return string(p) })
	permits.check = func(p Permit) error {
		parsed, err := parsePermit(string(p))
		if err == nil && parsed != p {
			return fmt.Errorf("%q is misspelt; write %s", p, parsed)
		}
		return err
	}
	return permits
}

func parsePermit(text string) (Permit, error) {
	permit := Permit(strings.ToLower(strings.TrimSpace(text)))
	if !slices.Contains([]Permit{PermitPtrace, PermitNested, PermitGitConfig, PermitSetgid}, permit) {
		return "", fmt.Errorf("%q is not a permit; name ptrace, nested, git-config or setgid, one at a time", text)
	}
	return permit, nil
}
