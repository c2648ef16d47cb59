package layout

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/base/plan"
	"github.com/egressbox/egressbox/internal/host/grants"
	"github.com/egressbox/egressbox/internal/host/hostfs"
)

// A read-only directory is shown in one of two ways. A bind mount is live: it has the host's own
// inodes, so locks, watchers and replaced files work. An overlay has inodes of its own, which breaks
// those, but also cuts off the host's sockets and FIFOs. This file chooses between the two.

// maxLiveParts bounds the mounts that bring parts of an overlay to life. Each adds about 20 µs to a start.
const maxLiveParts = 256

// maxToolchainNames bounds the search of a toolchain in the command's home. A lived-in home has
// several, and most would use up maxNamesScanned, at some 10 ms each, to become an overlay anyway.
const maxToolchainNames = 100

// mayBeLive reports whether a View may be a bind mount (promise 9: no socket or FIFO is inherited).
func (p *planner) mayBeLive(view *plan.Entry) bool {
	return p.askedLive(view) || p.SocketsGuarded && !p.inheritsWriting(view) && (!p.inPrivateDir(view) || p.holdsNoFIFO(view))
}

// inPrivateDir reports whether a view lies below /tmp or the like, or in a writable image. Landlock's rule for that
// directory lets the command write to a FIFO in a bind of the view, though not reach a socket.
func (p *planner) inPrivateDir(view *plan.Entry) bool {
	for dir := filepath.Dir(view.Dest); dir != "/"; dir = filepath.Dir(dir) {
		if p.cover(dir).Kind == plan.Private {
			return true
		}
	}
	return p.Image != nil && p.Image.Root.Writable()
}

// holdsNoFIFO reports whether the whole of a view could be searched, and has no FIFO.
func (p *planner) holdsNoFIFO(view *plan.Entry) bool {
	if none, known := p.withoutFIFO[view]; known {
		return none
	}
	none, budget := true, maxNamesScanned
	if slices.Contains(p.Toolchains, view.Tree) && hostfs.Within(view.Dest, p.home()) {
		budget = maxToolchainNames
	}
	for queue := []string{view.Source}; none && len(queue) > 0; queue = queue[1:] {
		children := p.list(queue[0], budget)
		budget -= len(children)
		none = budget > 0 && (len(children) > 0 || unix.Access(queue[0], unix.R_OK) == nil)
		for _, child := range children {
			none = none && child.Type() != fs.ModeNamedPipe
			if child.IsDir() {
				queue = append(queue, filepath.Join(queue[0], child.Name()))
			}
		}
	}
	p.withoutFIFO[view] = none
	return none
}

// askedLive reports whether --live names the view, or the directory that it was split from.
func (p *planner) askedLive(view *plan.Entry) bool {
	return slices.ContainsFunc(p.Grants.ReadOnly, func(g grants.Grant) bool {
		return g.Live && g.Real == view.Tree && hostfs.Within(view.Dest, g.Dest)
	})
}

// inheritsWriting reports whether Landlock would give a bind of the view the rights of a writable grant or an overlay.
// A rule holds for everything below its directory, other mounts included, and wherever that directory is shown.
func (p *planner) inheritsWriting(view *plan.Entry) bool {
	for dir := filepath.Dir(view.Dest); dir != "/"; dir = filepath.Dir(dir) {
		above := p.cover(dir)
		if above.Kind.TakesWrites() && above.Kind != plan.Private || above.Kind.FromHost() && p.Grants.CanWrite(rebase(dir, above.Dest, above.Source)) {
			return true
		}
	}
	// With --rw a:/x --ro a/b:/x/b, a live view of a's parent would show a/b under a's rule.
	return slices.ContainsFunc(slices.Concat(p.Grants.ReadOnly, p.Grants.Overlay), func(g grants.Grant) bool {
		return g.Real != view.Source && hostfs.Within(g.Real, view.Source) && p.Grants.CanWrite(g.Real) &&
			p.cover(rebase(g.Real, view.Source, view.Dest)) == view
	})
}

// frozenDirs returns the directories of a View that must not be live, by their paths inside.
//
// The kernel drops a mount when the host replaces the file or directory that it is on. In a live
// directory, that would uncover a hidden file. So would replacing any directory on the way to it.
func (p *planner) frozenDirs(view *plan.Entry) map[string]bool {
	frozen := map[string]bool{}
	freezeAbove := func(dest string) {
		for dest != view.Dest {
			dest = filepath.Dir(dest)
			frozen[dest] = true
		}
	}
	for _, omitted := range view.Omit {
		freezeAbove(filepath.Join(view.Dest, omitted))
	}
	for dest, entry := range p.entries {
		if hostfs.Within(dest, view.Dest) && (len(entry.Omit) > 0 || !mirrors(entry, view)) {
			freezeAbove(dest)
		}
	}
	return frozen
}

// mirrors reports whether inner shows the host path that outer would show in its place.
func mirrors(inner, outer *plan.Entry) bool {
	return inner.Kind.FromHost() && inner.Source == rebase(inner.Dest, outer.Dest, outer.Source)
}

// bindSubdirectories makes live what lies beside the frozen directories of a View, and returns the new entries.
func (p *planner) bindSubdirectories(view *plan.Entry, frozen map[string]bool) (binds []*plan.Entry) {
	for _, dir := range slices.Sorted(maps.Keys(frozen)) {
		if p.cover(dir) != view {
			continue
		}
		children, err := os.ReadDir(rebase(dir, view.Dest, view.Source))
		p.looked(err) // what the caller cannot list stays in the overlay
		for _, child := range children {
			dest := filepath.Join(dir, child.Name())
			if child.Type().IsRegular() && !slices.Contains(p.Toolchains, view.Tree) {
				p.besideHidden = append(p.besideHidden, dest)
			}
			if !child.IsDir() || frozen[dest] || p.entries[dest] != nil {
				continue
			}
			if !p.bindPart(view, dest, true) {
				p.Warnings = append(p.Warnings, fmt.Sprintf(
					"more than %d directories lie beside hidden files, so the host's locks and changes may not show in %s and those after it; hide a whole directory instead",
					maxLiveParts, dest))
				return binds
			}
			binds = append(binds, p.entries[dest])
		}
	}
	return binds
}

// bindFilesBesideHidden makes the host's locks hold on the ordinary files of the frozen directories.
// A lock that fails to hold cannot be noticed, whereas the Watch tells of a bound file that the host replaces.
// It comes last, so that directories and databases have had their share of maxLiveParts.
func (p *planner) bindFilesBesideHidden() {
	for _, dest := range p.besideHidden {
		if _, view := p.behind(dest); view != nil && view.Kind == plan.View && !p.bindPart(view, dest, false) {
			return
		}
	}
}

// bindPart puts the host's own file or directory at dest, over an overlay. It reports whether there was room.
func (p *planner) bindPart(view *plan.Entry, dest string, isDir bool) bool {
	if p.liveParts == maxLiveParts {
		return false
	}
	p.liveParts++
	p.put(plan.Entry{
		Kind: plan.Bind, Dest: dest, Source: rebase(dest, view.Dest, view.Source), Tree: view.Tree, IsDir: isDir, Optional: true,
	})
	return true
}

// remedy says how to get the host's present state where an entry does not show it.
func (p *planner) remedy(entry *plan.Entry) string {
	switch {
	case p.Nested && entry.Kind == plan.Overlay:
		return "--overlay needs a directory that the host leaves alone, and under --permit nested only --rw is live"
	case p.Nested && entry.Kind != plan.View:
		return "it is mounted by itself; grant a directory that holds it and no hidden file, with --rw"
	case p.Nested:
		return "under --permit nested no read-only directory is live, so run without that permit, or grant " + entry.Source + " with --rw"
	case entry.Kind == plan.Overlay:
		return "--overlay needs a directory that the host leaves alone; if the command only reads this, name its directory with --live"
	case entry.Kind != plan.View:
		return "it is mounted by itself; grant a directory that holds it and no hidden file, with --live or --rw"
	case p.mayBeLive(entry):
		return "--live cannot help beside or above a hidden file, so move it to a subdirectory"
	case entry.Source != entry.Dest:
		return "add --live " + entry.Source + ":" + entry.Dest
	}
	return "add --live " + entry.Source
}
