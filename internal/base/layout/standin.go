package layout

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/egressbox/egressbox/internal/base/gitindex"
	"github.com/egressbox/egressbox/internal/base/plan"
	"github.com/egressbox/egressbox/internal/host/grants"
	"github.com/egressbox/egressbox/internal/host/hostfs"
)

// This file plans what the command finds in the place of the files that hide.go has chosen.

// A StandIn is a file that the command finds in the place of a hidden one.
type StandIn struct {
	// Name is its name in the private tmpfs, and Dest its path inside.
	Name, Dest string
	// Flag would show the real file. It is empty if the user asked to hide that.
	Flag string
	// Source is the hidden file, and Before its state, if the host would uncover it by replacing it.
	Source string
	Before fs.FileInfo
}

// coverFile hides a file at each place where it shows. An overlay can leave the file out.
// A stand-in takes its place in any other mount, and where git would otherwise commit the file's deletion.
func (p *planner) coverFile(path string, file *hiddenFile) {
	for _, v := range file.views {
		omitted := v.dest != v.mount.Dest && (v.mount.Kind == plan.View || v.mount.Kind == plan.Overlay)
		if omitted {
			omit(v.mount, v.dest)
		}
		repo := p.repositoryOf(v.dest)
		entry, tracked := repo.entry(v.dest)
		switch {
		case omitted && file.dotenv == nil && p.snapshotHasFile(v):
			p.putStandIn(StandIn{Dest: v.dest}, entry)
		case omitted && (!repo.takesCommits() || !tracked && repo.err == nil): // git cannot commit its absence
		case v.mount.Kind == plan.Device, v.mount.Kind == plan.Bind && p.inSystem(path):
			p.put(plan.Entry{Kind: plan.Mask, Dest: v.dest})
		case omitted || v.dest == v.mount.Dest: // the host cannot uncover these
			p.putStandIn(StandIn{Dest: v.dest, Flag: file.flag()}, entry)
		default:
			p.putStandIn(p.standInOver(path, v.dest), entry)
		}
	}
}

// standInOver describes a stand-in that is mounted on the host's own file, and so goes if the host replaces that.
func (p *planner) standInOver(path, dest string) StandIn {
	standIn := StandIn{Dest: dest, Flag: p.hiddenFiles[path].flag()}
	if info, err := os.Lstat(path); p.looked(err) {
		standIn.Source, standIn.Before = path, info
	}
	return standIn
}

// coverTrackedFiles gives a hidden directory a stand-in for each file in it that
// git tracks. The index shows their names anyway.
func (p *planner) coverTrackedFiles(dir *plan.Entry) {
	repo := p.repositoryOf(dir.Dest)
	if !repo.takesCommits() {
		return
	}
	for _, name := range repo.trackedUnder(dir.Dest) {
		// The index may be hostile code's work, so its paths must be plain, and must not collide.
		dest, entry := filepath.Join(repo.top, name), repo.entries[name]
		p.trackedNames += strings.Count(name, "/")
		if p.trackedNames > maxTrackedNames || len(p.StandIns) >= maxHidden {
			return // git takes the rest for deleted, and the run says so if that gets into the index
		}
		switch {
		case !isPlainPath(name) || p.cover(dest) != dir || p.entries[dest] != nil || p.leadsToGrant(dest):
		case entry.IsFile():
			p.putStandIn(StandIn{Dest: dest}, entry)
		case entry.IsSubmodule(): // git takes an empty directory for one that is not checked out
			p.put(plan.Entry{Kind: plan.Empty, Dest: dest, IsDir: true})
		}
	}
}

// leadsToGrant reports whether a grant, or a link to one, is shown under dest.
func (p *planner) leadsToGrant(dest string) bool {
	return slices.ContainsFunc(p.Grants.Shown(), func(g grants.Grant) bool {
		return hostfs.Within(g.Dest, dest) || slices.ContainsFunc(g.Links, func(l hostfs.Link) bool { return hostfs.Within(l.Path, dest) })
	})
}

// putStandIn plans a stand-in. It is empty unless git tracks the file. Then it has blank
// lines to the size in the index, because git takes a file of another size for a changed one.
func (p *planner) putStandIn(standIn StandIn, tracked gitindex.Entry) {
	standIn.Name = "stand-in-" + strconv.Itoa(len(p.StandIns))
	entry := plan.Entry{Kind: plan.StandIn, Dest: standIn.Dest, Source: standIn.Name}
	if tracked.IsFile() {
		entry.Size, entry.Executable = int64(tracked.Size), tracked.Mode&0o100 != 0
	}
	if size := int(entry.Size); p.padding+size <= maxPadding {
		p.padding += size
		entry.Data = bytes.Repeat([]byte{'\n'}, size)
	}
	p.put(entry)
	p.StandIns = append(p.StandIns, standIn)
}
