package layout

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/egressbox/egressbox/internal/base/plan"
	"github.com/egressbox/egressbox/internal/host/grants"
	"github.com/egressbox/egressbox/internal/host/hostfs"
)

const (
	// maxHidden bounds the mounts that one directory, pattern or index can cause. Earlier code
	// may have planted the files, and fs.mount-max is 100,000 by default.
	maxHidden = 10_000
	// maxTrackedNames bounds the directories that are made for the stand-ins in hidden ones.
	maxTrackedNames = 5 * maxHidden
	// maxPadding bounds the memory of all stand-ins together. Past it they are sparse.
	maxPadding = 1 << 20
)

// hiding is the planner's state for hidden files.
type hiding struct {
	// hiddenFiles has them by host path. They are covered together, at the end.
	hiddenFiles map[string]*hiddenFile
	// matchedInImage are the host paths that patterns match in the image's HostDir.
	matchedInImage []string
	// hiddenDirs are the entries that cover hidden directories.
	hiddenDirs []*plan.Entry
	// repositories has, for a directory inside, the nearest at or above it, or nil.
	repositories map[string]*repository
	// commonDirs are the git directories under the writable grants, on the host.
	commonDirs []string
	// padding counts towards maxPadding, and trackedNames towards maxTrackedNames.
	padding, trackedNames int
}

type hiddenFile struct {
	views []view
	// dotenv is set if the file is hidden only for its name.
	dotenv *dotenv
}

// flag returns the flag that would show the file, or "" if the user asked to hide it.
func (f *hiddenFile) flag() string {
	if f.dotenv == nil {
		return ""
	}
	return f.dotenv.flag
}

// hideSecrets applies --hide, and hides the files that hold credentials by convention.
func (p *planner) hideSecrets(ofToolchains []string) {
	p.hiddenFiles, p.repositories = map[string]*hiddenFile{}, map[string]*repository{}
	for _, grant := range p.Grants.Hidden {
		p.refuseToHideInProc(grant.Real, grant.Flag)
		p.hide(grant.Real)
	}
	p.hidePatterns()
	for _, path := range p.Secret {
		p.hide(path)
	}
	for _, path := range ofToolchains {
		if !p.named(path) {
			p.hide(path)
		}
	}
	p.hideInside()
	p.hideEnvFiles(p.hostDir)
	if p.startDir != p.hostDir && len(p.views(p.startDir)) > 0 {
		p.hideEnvFiles(p.startDir)
	}
	for _, top := range p.Tools.Searched {
		p.hideEnvFilesBelow(top)
	}

	for path, file := range p.hiddenFiles {
		file.views = p.views(path)
		if len(file.views) == 0 {
			delete(p.hiddenFiles, path)
		}
	}
	p.hiddenDirs = slices.DeleteFunc(p.hiddenDirs, func(dir *plan.Entry) bool { return p.entries[dir.Dest] != dir })
	p.readIndexes()
	p.settleEnvFiles()
	for _, path := range slices.Sorted(maps.Keys(p.hiddenFiles)) {
		p.coverFile(path, p.hiddenFiles[path])
	}
	for _, dir := range p.hiddenDirs {
		p.coverTrackedFiles(dir)
	}
	p.instructGit()
	p.keepWorktrees()
}

// refuseToHideInProc fails the plan for a --hide under /proc, which would hide nothing.
func (p *planner) refuseToHideInProc(path, flag string) {
	if hostfs.Within(path, "/proc") {
		p.err = fmt.Errorf("%s: the sandbox has a /proc of its own, which cannot be changed; leave the flag out", flag)
	}
}

// named reports whether --ro or --rw names exactly this path.
func (p *planner) named(path string) bool {
	return slices.ContainsFunc(slices.Concat(p.Grants.ReadOnly, p.Grants.Writable), func(g grants.Grant) bool { return g.Real == path })
}

// hide takes a host path out of every view of it.
func (p *planner) hide(path string) {
	switch info, err := os.Lstat(path); {
	case !p.looked(err) || info.Mode()&fs.ModeSymlink != 0:
	case info.IsDir():
		p.hideDir(path)
	default:
		p.hiddenFiles[path] = &hiddenFile{}
	}
}

// hideDir empties a directory. What --ro, --rw or --overlay names under it stays.
func (p *planner) hideDir(path string) {
	kept := slices.DeleteFunc(p.Grants.Shown(), func(g grants.Grant) bool {
		return g.Real == path || !hostfs.Within(g.Real, path)
	})
	for dest, entry := range p.entries {
		source := entry.Source
		if !entry.Kind.FromHost() {
			source = dest
		}
		removable := entry.Kind.FromHost() && entry.Kind != plan.Device || entry.Kind == plan.Link
		under := source != path && hostfs.Within(source, path)
		partOf := func(g grants.Grant) bool { return entry.Tree == g.Real && hostfs.Within(dest, g.Dest) }
		if removable && under && !slices.ContainsFunc(kept, partOf) {
			delete(p.entries, dest)
		}
	}
	for _, v := range p.views(path) {
		p.put(plan.Entry{Kind: plan.Empty, Dest: v.dest, IsDir: true})
		p.hiddenDirs = append(p.hiddenDirs, p.entries[v.dest])
	}
}

// fixLinks keeps the command from removing the symlinks that lead to something hidden.
// The next run would not find it, and so would show it.
func (p *planner) fixLinks(links []hostfs.Link) {
	for _, l := range links {
		for _, v := range p.views(l.Path) {
			if v.mount.Kind == plan.Writable {
				p.put(plan.Entry{Kind: plan.FixedLink, Dest: v.dest})
			}
		}
	}
}

// behind returns the host path that the command will find at dest, and the mount that
// shows it. That is nil if the path is hidden or not the host's. The path need not exist.
func (p *planner) behind(dest string) (string, *plan.Entry) {
	mount := p.cover(dest)
	path := rebase(dest, mount.Dest, mount.Source)
	if !mount.Kind.FromHost() || p.hiddenFiles[path] != nil {
		return "", nil
	}
	return path, mount
}
