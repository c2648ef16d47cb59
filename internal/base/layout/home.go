package layout

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/egressbox/egressbox/internal/base/plan"
	"github.com/egressbox/egressbox/internal/host/grants"
)

// This file plans the command's home: what of it lasts, and what the profiles of --tool put there.

// maxLinksFollowed ends a loop among the planned symlinks.
const maxLinksFollowed = 40

// Tools is what the profiles of --tool need of a root. Each path inside may start with ~.
type Tools struct {
	// Settings has the tools' settings files, without credentials, by their paths inside.
	Settings map[string]Settings
	// Shown has the host paths that are shown read-only, by their paths inside.
	Shown map[string]string
	// Kept are the directories in the home that last, in the grants' State.
	Kept []string
	// Withdrawn are the settings that a tool edits, of which the user has none, or no longer.
	Withdrawn []string
	// Searched are host directories that no flag names, and whose .env files are hidden at any depth.
	Searched []string
	// GitDirs are the git directories to protect.
	GitDirs []string
}

// Settings are the content of one settings file.
type Settings struct {
	Data []byte
	// Edited is set if the tool writes to the file.
	Edited bool
}

// A Furnishing is something that must exist in a kept directory on the host before the root is built.
type Furnishing struct {
	// Path lies in Top, the kept directory.
	Top, Path string
	// Kind is Dir, Link, File for a copy of settings, Blank to take that copy away, or Mask for a file to mount on.
	Kind   plan.Kind
	Target string
	Data   []byte
}

func (p *planner) home() string { return p.Grants.Home.Real }

// homeVariable spells the home as the caller does, if it has the caller's path.
func (p *planner) homeVariable() string {
	if len(p.Grants.Home.Links) > 0 {
		return filepath.Clean(os.Getenv("HOME"))
	}
	return p.home()
}

// addHome puts a private directory at the caller's own path. keepHome may replace it.
func (p *planner) addHome() error {
	if p.home() == grants.SandboxHome {
		return nil
	}
	if above := p.cover(p.home()); above.Tree != "" {
		if p.Grants.KeptHome == "" && len(p.Tools.Kept)+len(p.Tools.Settings) == 0 {
			return nil
		}
		return fmt.Errorf("%s is granted whole, but --home and --tool give the command a home of its own there; grant only the directories in it that the command needs", above.Dest)
	}
	p.put(plan.Entry{Kind: plan.Private, Dest: p.home(), IsDir: true})
	p.addLinks(p.Grants.Home.Links)
	return nil
}

// keepHome must follow addWorkdir, which would take a path in the home for one in the kept directory.
func (p *planner) keepHome() error {
	dir := p.Grants.KeptHome
	if dir == "" {
		return nil
	}
	if p.cover(p.home()).Kind != plan.Private {
		return fmt.Errorf("--home: %s is already granted in another way; keep one of the two", p.home())
	}
	p.putKept(p.home(), dir, dir)
	return nil
}

func (p *planner) putKept(dest, source, top string) {
	p.put(plan.Entry{Kind: plan.Writable, Dest: dest, Source: source, Tree: top, IsDir: true})
	p.kept[p.entries[dest]] = true
	p.Furnishings = append(p.Furnishings, Furnishing{Top: top, Path: source, Kind: plan.Dir})
}

// addTools puts each part of the profiles where no flag has put something.
func (p *planner) addTools() {
	for _, name := range slices.Sorted(slices.Values(p.Tools.Kept)) {
		dest := p.throughLinks(p.Grants.InHome(name))
		above := p.cover(dest)
		inToolchain := above.Dest != dest && slices.Contains(p.Toolchains, above.Source)
		if p.Grants.State != "" && !p.kept[above] && (p.free(dest) || inToolchain) {
			p.putKept(dest, filepath.Join(p.Grants.State, name[1:]), p.Grants.State)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Tools.Shown)) {
		source := p.Tools.Shown[name]
		if info, err := os.Lstat(source); p.looked(err) {
			if entry, ok := p.readOnly(source, p.throughLinks(p.Grants.InHome(name)), info.Mode()); ok {
				entry.Tree = source
				p.putDefault(entry)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Tools.Settings)) {
		settings, dest := p.Tools.Settings[name], p.throughLinks(p.Grants.InHome(name))
		if p.Image != nil && !settings.Edited && len(bytes.TrimSpace(settings.Data)) == 0 {
			continue // it would only cover the image's own
		}
		if !settings.Edited || !p.keepCopy(dest, plan.File, settings.Data) {
			p.putText(dest, string(settings.Data))
		}
	}
	for _, name := range p.Tools.Withdrawn {
		p.keepCopy(p.throughLinks(p.Grants.InHome(name)), plan.Blank, nil)
	}
}

// keepCopy reports whether dest lies in a kept directory, where a tool can replace a file that is no mount.
func (p *planner) keepCopy(dest string, kind plan.Kind, data []byte) bool {
	above := p.cover(dest)
	if !p.kept[above] || !p.free(dest) {
		return false
	}
	p.Furnishings = append(p.Furnishings, Furnishing{Top: above.Tree, Path: rebase(dest, above.Dest, above.Source), Kind: kind, Data: data})
	return true
}

// throughLinks returns where dest leads inside. A toolchain may have brought a link, as from ~/.cargo to another disk.
func (p *planner) throughLinks(dest string) string {
	for range maxLinksFollowed {
		link := p.cover(dest)
		if link.Kind != plan.Link {
			break
		}
		dest = rebase(dest, link.Dest, followPointer(filepath.Dir(link.Dest), link.Source))
	}
	return dest
}

// furnish notes what an entry needs in the kept directory above it. It reports whether a mount is still to be made.
func (p *planner) furnish(entry, above *plan.Entry) (mounted bool) {
	need := Furnishing{Top: above.Tree, Path: rebase(entry.Dest, above.Dest, above.Source), Kind: plan.Mask}
	switch {
	case entry.Kind == plan.Link:
		need.Kind, need.Target = plan.Link, entry.Source
	case entry.IsDir:
		need.Kind = plan.Dir
	}
	p.Furnishings = append(p.Furnishings, need)
	return entry.Kind != plan.Link && entry.Kind != plan.Dir
}
