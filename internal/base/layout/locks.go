package layout

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/egressbox/egressbox/internal/base/plan"
)

// This file finds, in a directory that is not live, the files that programs lock.
//
// It goes by names alone. Closing a file drops the whole process's POSIX locks on it, so a look
// inside could corrupt a database that the program around package sandbox has open.

// maxLockFileSize leaves room for a process id, and tells a lock from a Cargo.lock.
const maxLockFileSize = 32

var (
	databaseExtensions = []string{".db", ".db3", ".sqlite", ".sqlite3", ".duckdb", ".mdb", ".bolt", ".gpkg", ".mbtiles"}
	// companions are what SQLite adds to a database's name, for the files that it keeps beside it.
	companions = []string{"-journal", "-wal", "-shm"}
)

// isDatabase also takes names such as "db" and "sqlite".
func isDatabase(name string) bool {
	return slices.Contains(databaseExtensions, strings.ToLower(filepath.Ext("."+name)))
}

func isLockFile(child os.DirEntry) bool {
	if !strings.EqualFold(filepath.Ext("."+child.Name()), ".lock") {
		return false
	}
	info, err := child.Info()
	return err == nil && info.Size() <= maxLockFileSize
}

// keepLocks makes the host's locks hold on the databases and lock files of a directory in an overlay,
// and tells of a database that may still be misread.
func (p *planner) keepLocks(dir listing) {
	files := map[string]bool{}
	for _, child := range dir.children {
		files[child.Name()] = child.Type().IsRegular()
	}
	for _, child := range dir.children {
		name := child.Name()
		if !files[name] {
			continue
		}
		inUse := slices.ContainsFunc(companions, func(suffix string) bool { return files[name+suffix] })
		switch {
		case inUse || isDatabase(name):
			p.keepDatabase(dir, name, files, inUse)
		case dir.mount.Kind == plan.View && isLockFile(child) && p.showsPlainly(dir, name):
			p.bindPart(dir.mount, filepath.Join(dir.dest, name), false)
		}
	}
}

func (p *planner) keepDatabase(dir listing, name string, files map[string]bool, inUse bool) {
	if !p.showsPlainly(dir, name) {
		return
	}
	mount, dest := dir.mount, filepath.Join(dir.dest, name)
	bound := mount.Kind == plan.View && p.bindPart(mount, dest, false)
	for _, suffix := range companions {
		switch {
		case !bound || !p.showsPlainly(dir, name+suffix):
		case files[name+suffix]:
			p.bindPart(mount, dest+suffix, false)
		default:
			// The overlay would keep showing a journal after its commit, and SQLite would take it for a crash's.
			omit(mount, dest+suffix)
		}
	}
	// Beside a hidden file no flag does better, so there only a database that is being written is worth a line.
	if inUse || !bound || !p.mayBeLive(mount) {
		p.tellOfDatabase(filepath.Join(dir.source(), name), mount)
	}
}

// showsPlainly reports whether a name in dir is neither hidden nor covered by another mount.
func (p *planner) showsPlainly(dir listing, name string) bool {
	dest := filepath.Join(dir.dest, name)
	return p.entries[dest] == nil && !omits(dir.mount, dest)
}

// checkLoneDatabases tells of a database that is granted without the log that holds its latest commits.
func (p *planner) checkLoneDatabases() {
	for _, grant := range p.Grants.Shown() {
		entry := p.entries[grant.Dest]
		if entry == nil || !entry.Kind.FromHost() || !grant.Mode.IsRegular() {
			continue
		}
		log := grant.Real + "-wal"
		_, err := os.Lstat(log)
		if p.looked(err) && !slices.ContainsFunc(p.views(log), func(v view) bool { return v.dest == grant.Dest+"-wal" }) {
			p.tellOfDatabase(grant.Real, entry)
		}
	}
}

// checkUnlockedDatabases tells of one database among the user's files, if the commands' locks are not the host's.
func (p *planner) checkUnlockedDatabases() {
	if !p.OwnKernel {
		return
	}
	var shown []*plan.Entry
	for _, dest := range slices.Sorted(maps.Keys(p.entries)) {
		if entry := p.entries[dest]; entry.Kind.FromHost() && entry.Tree != "" && !slices.Contains(p.Toolchains, entry.Tree) {
			shown = append(shown, entry)
		}
	}
	if path := p.findDatabase(shown); path != "" {
		p.Warnings = append(p.Warnings, fmt.Sprintf("the database %s may be misread or damaged if anything outside this sandbox uses it meanwhile, "+
			"since gVisor's locks are not the host's; to share it, use --runtime native", path))
	}
}

// findDatabase searches from the top down, as far as the scan would in one grant.
func (p *planner) findDatabase(shown []*plan.Entry) string {
	var queue []string
	for _, entry := range shown {
		if entry.IsDir {
			queue = append(queue, entry.Source)
		} else if isDatabase(filepath.Base(entry.Source)) {
			return entry.Source
		}
	}
	for i, budget := 0, maxNamesScanned; i < min(len(queue), maxDirsScanned) && budget > 0; i++ {
		children := p.list(queue[i], budget)
		budget -= len(children)
		for _, child := range children {
			path := filepath.Join(queue[i], child.Name())
			if child.Type().IsRegular() && isDatabase(child.Name()) {
				return path
			}
			if child.IsDir() && !slices.Contains(bulky, child.Name()) {
				queue = append(queue, path)
			}
		}
	}
	return ""
}

// tellOfDatabase gives one notice for each remedy.
func (p *planner) tellOfDatabase(path string, mount *plan.Entry) {
	if p.OwnKernel {
		return // no remedy here would help, and checkUnlockedDatabases says so
	}
	remedy := p.remedy(mount)
	if !slices.ContainsFunc(p.Warnings, func(notice string) bool { return strings.HasSuffix(notice, remedy) }) {
		p.Warnings = append(p.Warnings, fmt.Sprintf("the database %s may be misread if the host writes to it; %s", path, remedy))
	}
}
