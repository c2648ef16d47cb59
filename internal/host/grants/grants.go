// Package grants resolves the host paths that a policy names, and holds the rule that the host side
// follows no symlink the command could have made (promise 11: only the operator grants).
package grants

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/egressbox/egressbox/internal/host/hostfs"
	"github.com/egressbox/egressbox/internal/pathspec"
	"github.com/egressbox/egressbox/policy"
)

// A Grant is a host path and where it appears inside.
type Grant struct {
	hostfs.Path
	// Flag is how the user asked for it, for messages.
	Flag string
	Dest string
	Mode fs.FileMode
	// Live is set on the read-only grants that --live names.
	Live bool
	// spelled is Dest as the policy has it.
	spelled string
}

// A Set is the grants of one policy.
type Set struct {
	ReadOnly, Writable, Overlay, Hidden []Grant
	HiddenPatterns                      []Pattern
	// HiddenInside are the paths of --hide that may be an image's too.
	HiddenInside []string
	// Notices say where a name was not read as the user may have meant it.
	Notices []string
	// Scratch is the scratch directory. If it exists, it is the first of Writable too.
	Scratch string
	// ScratchDest is where it appears inside, if it exists and was given a DEST.
	ScratchDest string
	// Home is the command's $HOME, inside. KeptHome is the host directory of --home.
	Home     hostfs.Path
	KeptHome string
	// State is the host directory that KeepState was given.
	State string

	writable []string
	preview  bool
}

// New resolves the paths of cfg, and creates its scratch directory. With
// directScratch, no symlink at all may lead there.
func New(cfg *policy.Config, directScratch bool) (*Set, error) {
	return newSet(cfg, false, func(s *Set) (exists bool, err error) {
		s.Scratch, err = s.makeScratch(cfg.Scratch, directScratch)
		return true, err
	})
}

// Preview is New for a policy that is only looked at, perhaps by another user
// than will run it. It creates nothing, and does not ask who may write the
// scratch directory.
func Preview(cfg *policy.Config) (*Set, error) {
	return newSet(cfg, true, func(s *Set) (exists bool, err error) {
		path, err := s.ResolveToWrite(cfg.Scratch)
		s.Scratch = path.Real
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return false, err
		}
		info, err := os.Lstat(path.Real)
		if err == nil && !info.IsDir() {
			return false, errors.New("not a directory; name one")
		}
		return err == nil, nil
	})
}

// newSet calls findScratch, which sets s.Scratch, if cfg names a scratch directory.
func newSet(cfg *policy.Config, preview bool, findScratch func(s *Set) (exists bool, err error)) (*Set, error) {
	writable, err := writableRoots(cfg)
	if err != nil {
		return nil, err
	}
	s := &Set{writable: writable, preview: preview, Home: InsideHome(cfg)}
	if cfg.Home != "" {
		if err := s.keepHome(cfg.Home); err != nil {
			return nil, fmt.Errorf("--home %s: %w", cfg.Home, err)
		}
	}
	add := func(list *[]Grant, resolve resolver, flag, name, dest string) {
		if err == nil {
			var grant Grant
			grant, err = newGrant(resolve, flag, name, s.InHome(dest))
			grant.spelled = dest
			*list = append(*list, grant)
		}
	}
	mayHaveImage := cfg.Image != "" || cfg.From != ""
	var scratchExists bool
	if cfg.Scratch != "" {
		if scratchExists, err = findScratch(s); err != nil {
			return nil, fmt.Errorf("--scratch %s: %w", cfg.Scratch, err)
		}
	}
	if scratchExists {
		add(&s.Writable, s.ResolveToWrite, "--scratch", cfg.Scratch, cfg.ScratchDest)
		s.ScratchDest = s.InHome(cfg.ScratchDest)
		if err == nil && s.Writable[0].Real != s.Scratch {
			err = fmt.Errorf("--scratch %s: it was replaced meanwhile; try again", cfg.Scratch)
		}
	}
	for _, grant := range cfg.RO {
		add(&s.ReadOnly, s.ResolveToShow, "--ro", grant.Path, grant.Dest)
	}
	for _, grant := range cfg.Live {
		add(&s.ReadOnly, s.ResolveToShow, "--live", grant.Path, grant.Dest)
	}
	for _, grant := range cfg.RW {
		add(&s.Writable, s.ResolveToWrite, "--rw", grant.Path, grant.Dest)
	}
	for _, text := range cfg.Overlay {
		if pathspec.IsRoot(text) && mayHaveImage {
			continue
		}
		name, dest := splitOverlay(text)
		add(&s.Overlay, s.ResolveToShow, "--overlay", name, dest)
	}
	for _, name := range cfg.Hide {
		if mayHaveImage && filepath.IsAbs(name) && !MayBePattern(name) {
			s.HiddenInside = append(s.HiddenInside, name)
			if _, err := os.Lstat(name); err != nil && !hostfs.Unsure(err) {
				continue // the host lacks it, but the image may have it
			}
		}
		if err == nil {
			err = s.addHidden(name)
		}
	}
	return s, err
}

// splitOverlay reads PATH[:DEST], unless all of the text is a path that exists.
func splitOverlay(text string) (name, dest string) {
	if _, err := os.Lstat(text); err == nil {
		return text, ""
	}
	return pathspec.Split(text)
}

// MayCover reports whether path, or a directory above it, is one of cfg's writable grants, under
// whatever name. It needs no Set, and reports true if it cannot tell.
func MayCover(cfg *policy.Config, path string) bool {
	roots, err := writableRoots(cfg)
	if err != nil {
		return true
	}
	for _, root := range roots {
		granted, err := os.Stat(root)
		if errors.Is(err, fs.ErrNotExist) {
			continue // a scratch directory that is yet to be made
		}
		if err != nil || mayLieIn(path, granted) {
			return true
		}
	}
	return false
}

func mayLieIn(path string, top fs.FileInfo) bool {
	for {
		if info, err := os.Stat(path); err != nil || os.SameFile(info, top) {
			return true
		}
		parent := filepath.Dir(path)
		if parent == path {
			return false
		}
		path = parent
	}
}

// writableRoots is where cfg's writable grants lead. A wrong path is left to newGrant.
func writableRoots(cfg *policy.Config) ([]string, error) {
	var roots []string
	for _, grant := range append([]policy.Grant{{Path: cfg.Scratch}, {Path: cfg.Home}}, cfg.RW...) {
		if grant.Path != "" {
			path, err := hostfs.Resolve(grant.Path)
			if hostfs.Unsure(err) {
				return nil, err
			}
			roots = append(roots, path.Real)
		}
	}
	return roots, nil
}

// CanWrite reports whether the command may change the resolved path.
func (s *Set) CanWrite(path string) bool {
	return hostfs.WithinAny(path, s.writable)
}

type resolver func(name string) (hostfs.Path, error)

func newGrant(resolve resolver, flag, name, dest string) (Grant, error) {
	grant := Grant{Flag: flag + " " + name, Live: flag == "--live"}
	var info fs.FileInfo
	var err error
	if grant.Path, err = resolve(name); err == nil {
		info, err = os.Lstat(grant.Real)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return grant, fmt.Errorf("%s: no such file or directory; correct the path, or create it first", grant.Flag)
	case err != nil:
		return grant, fmt.Errorf("%s: %w", grant.Flag, err)
	}
	grant.Mode, grant.Dest = info.Mode(), grant.Real
	if dest != "" {
		grant.Links = nil
		grant.Dest, err = filepath.Abs(dest)
	}
	return grant, err
}

// Shown returns, in a new slice, every grant that shows a host path inside.
func (s *Set) Shown() []Grant { return slices.Concat(s.ReadOnly, s.Writable, s.Overlay) }
