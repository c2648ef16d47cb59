package layout

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/host/grants"
	"github.com/egressbox/egressbox/internal/host/hostfs"
)

const (
	// maxSearchPath leaves room, within PATH_MAX, for one more name and for another place inside.
	maxSearchPath = 2048
	// maxSearchDepth is far deeper than any real tree.
	maxSearchDepth = 100
	// dirCost is how many of maxHidden a directory counts for: each is looked up among all entries.
	dirCost = 5
	// minMatches is what a pattern may still hide when those before it have used up maxHidden.
	minMatches = 500
)

// dotenvPattern is the end of the pattern that `egressbox init` writes. It spares templates, and a file that --ro or --rw names.
const dotenvPattern = ".env.*"

// A match is a path that a pattern hides.
type match struct {
	path string
	// reason is set for a directory that is hidden only because it could not be searched.
	reason string
}

// A search is for one pattern of --hide. It follows no symlink, and looks only at what is shown.
type search struct {
	*planner
	parts []string
	// shown are the host paths that are mounted inside.
	shown   []string
	matches []match
	// budget bounds the cost of the matches.
	budget int
}

func (p *planner) hidePatterns() {
	p.Notices = append(p.Notices, p.Grants.Notices...)
	budget := maxHidden
	for _, pattern := range p.Grants.HiddenPatterns {
		p.refuseToHideInProc(pattern.Base.Real, pattern.Flag)
		budget -= p.hidePattern(pattern, max(budget, minMatches))
	}
}

func (p *planner) hidePattern(pattern grants.Pattern, budget int) (cost int) {
	for _, l := range pattern.Base.Links {
		if p.Grants.CanWrite(l.Path) && !p.Grants.CanWrite(pattern.Base.Real) {
			p.Warnings = append(p.Warnings, fmt.Sprintf(
				"%s hides nothing, as %s is a symlink that sandboxed code could have made; name its target instead", pattern.Flag, l.Path))
			return 0
		}
	}
	s := &search{planner: p, parts: pattern.Parts, budget: budget}
	for _, entry := range p.entries {
		if entry.Kind.FromHost() {
			s.shown = append(s.shown, entry.Source)
		}
	}
	if p.Image != nil && p.Image.HostDir != "" {
		s.shown = append(s.shown, p.Image.HostDir)
	}
	// If a directory above the base is closed, that one is hidden: the command might open it again.
	base := lastReachable(pattern.Base.Real)
	if info, err := os.Lstat(base); p.looked(err) && info.IsDir() {
		cost = s.visit(base, true, s.skipping([]int{0}), 0)
	}
	for _, m := range s.matches {
		switch {
		case m.reason != "":
			reason := fmt.Sprintf("%s for %s", m.reason, pattern.Flag)
			p.noteMatchInImage(m.path, reason)
			p.hideWhole(m.path, reason)
		case !slices.Contains(pattern.Parts, dotenvPattern) || !p.named(m.path):
			p.noteMatchInImage(m.path, "")
			p.hide(m.path)
		}
	}
	if len(s.matches) > 0 {
		p.fixLinks(pattern.Base.Links)
	}
	return cost
}

// lastReachable returns path, or else the directory above it whose mode keeps the caller out.
func lastReachable(path string) string {
	for {
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrPermission) || path == "/" {
			return path
		}
		path = filepath.Dir(path)
	}
}

// visit looks at path and below, and returns the cost of the matches there.
// next holds the index of each part that may match the name after path.
func (s *search) visit(path string, isDir bool, next []int, depth int) (cost int) {
	matched := slices.Contains(next, len(s.parts))
	switch {
	case len(next) == 0 || !matched && !isDir:
		return 0
	case !slices.ContainsFunc(s.shown, func(source string) bool { return hostfs.Within(path, source) || hostfs.Within(source, path) }):
		return 0
	case !isDir:
		s.matches = append(s.matches, match{path: path})
		return 1
	case matched && depth > 0:
		s.matches = append(s.matches, match{path: path})
		return dirCost
	}
	before := len(s.matches)
	giveUp := func(reason string) int {
		s.matches = append(s.matches[:before], match{path, reason})
		return dirCost
	}
	if depth > maxSearchDepth || len(path) > maxSearchPath {
		return giveUp("lies too deep to be searched")
	}
	children, err := readSearchable(path)
	if errors.Is(err, fs.ErrPermission) {
		return giveUp("cannot be searched")
	}
	s.looked(err)
	for _, child := range children {
		if child.Type() != fs.ModeSymlink {
			cost += s.visit(filepath.Join(path, child.Name()), child.IsDir(), s.after(next, child.Name()), depth+1)
		}
		if cost > s.budget {
			return giveUp("holds too many matches")
		}
	}
	if cost > 0 {
		cost++ // the directory will be pinned
	}
	return cost
}

// after returns the parts that may come next once name has been passed.
func (s *search) after(current []int, name string) (next []int) {
	for _, i := range current {
		switch {
		case i == len(s.parts):
		case s.parts[i] == "**":
			next = append(next, i)
		case s.parts[i] == dotenvPattern && !isEnvFile(name): // a template is no secret
		case doublestar.MatchUnvalidated(s.parts[i], name):
			next = append(next, i+1)
		}
	}
	return s.skipping(next)
}

// skipping adds the part after each "**", which may match no name at all.
func (s *search) skipping(next []int) []int {
	for n := 0; n < len(next); n++ {
		if i := next[n]; i < len(s.parts) && s.parts[i] == "**" {
			next = append(next, i+1)
		}
	}
	slices.Sort(next)
	return slices.Compact(next)
}

// readSearchable lists a directory. It fails too if the entries can be listed but not reached, as with mode 400.
func readSearchable(dir string) ([]fs.DirEntry, error) {
	file, err := hostfs.Open(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var stat unix.Stat_t
	if err := unix.Fstatat(int(file.Fd()), ".", &stat, 0); err != nil {
		return nil, err
	}
	return file.ReadDir(0)
}
