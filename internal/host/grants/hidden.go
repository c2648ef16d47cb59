package grants

import (
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/egressbox/egressbox/internal/host/hostfs"
)

// Hides reports whether --hide covers a resolved host path, by its name or by a pattern.
// Ask it before copying a host file into the sandbox: the mount plan hides only what is mounted.
func (s *Set) Hides(path string) bool {
	return slices.ContainsFunc(s.Hidden, func(g Grant) bool { return hostfs.Within(path, g.Real) && !s.grantsUnder(g.Real, path) }) ||
		slices.ContainsFunc(s.HiddenPatterns, func(p Pattern) bool { return p.covers(path) })
}

// grantsUnder reports whether a grant that lies under a hidden directory shows path all the same.
func (s *Set) grantsUnder(hidden, path string) bool {
	return slices.ContainsFunc(s.Shown(), func(g Grant) bool {
		return g.Real != hidden && hostfs.Within(g.Real, hidden) && hostfs.Within(path, g.Real)
	})
}

// covers reports whether the pattern matches path, or a directory above it.
func (p Pattern) covers(path string) bool {
	rest, below := strings.CutPrefix(path, strings.TrimSuffix(p.Base.Real, "/")+"/")
	return below && doublestar.MatchUnvalidated(strings.Join(p.Parts, "/")+"/**", rest)
}
