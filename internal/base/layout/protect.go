package layout

import (
	"maps"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/base/plan"
)

// protectAll keeps read-only, under the writable grants, what must stay so.
func (p *planner) protectAll() {
	p.protectRepositories()
	for _, path := range p.Protected {
		p.protect(path)
	}
	for _, grant := range slices.Concat(p.Grants.ReadOnly, p.Grants.Overlay) {
		p.protect(grant.Real)
	}
}

// protect makes a host path read-only wherever a writable grant shows it. A
// directory that is itself granted stays writable.
func (p *planner) protect(path string) {
	if !p.Grants.CanWrite(path) {
		return
	}
	info, err := os.Lstat(path)
	if !p.looked(err) || !info.IsDir() && !info.Mode().IsRegular() {
		return
	}
	for _, v := range p.views(path) {
		named := v.dest == v.mount.Dest && !slices.Contains(p.Protected, path)
		if v.mount.Kind == plan.Writable && !named {
			p.put(plan.Entry{Kind: plan.Bind, Dest: v.dest, Source: path, Tree: v.mount.Tree, IsDir: info.IsDir()})
		}
	}
}

// mergeInnerGrants drops the mount of a writable grant that shows just what the one around it would,
// since nothing can be renamed or linked from one mount to another.
func (p *planner) mergeInnerGrants() {
	for _, dest := range slices.Sorted(maps.Keys(p.entries)) {
		inner := p.entries[dest]
		if inner.Kind != plan.Writable {
			continue
		}
		outer := p.cover(filepath.Dir(dest))
		if outer.Kind == plan.Writable && mirrors(inner, outer) && p.mappedAlike(inner, outer) {
			delete(p.entries, dest)
			if inner.IsDir { // or the command could put a symlink where a later run's grant leads
				pin(outer, dest)
			}
		}
	}
}

// mappedAlike reports whether two grants show their files with the same owners. When root is the
// caller, each grant is mapped so that its own owner is the command's user.
func (p *planner) mappedAlike(a, b *plan.Entry) bool {
	var statA, statB unix.Stat_t
	return os.Geteuid() != 0 ||
		p.looked(unix.Lstat(a.Tree, &statA)) && p.looked(unix.Lstat(b.Tree, &statB)) && statA.Uid == statB.Uid && statA.Gid == statB.Gid
}

// pinParents keeps the writable directories above each entry from being renamed. Otherwise the
// command could move the entry away with one of them, and put its own in that place.
func (p *planner) pinParents() {
	if len(p.Grants.Writable)+len(p.kept) == 0 {
		return
	}
	for _, entry := range p.entries {
		parent := filepath.Dir(entry.Dest)
		if entry.Kind == plan.Writable && mirrors(entry, p.cover(parent)) {
			continue // it shows what the outer grant would, so it guards nothing
		}
		for dir := parent; dir != "/"; dir = filepath.Dir(dir) {
			if mount := p.cover(dir); mount.Kind == plan.Writable && mount.Dest != dir {
				pin(mount, dir)
			}
		}
	}
}

// pin keeps the directory at dest, below a writable mount, from being renamed.
func pin(mount *plan.Entry, dest string) {
	if path := dest[len(mount.Dest)+1:]; !slices.Contains(mount.Pins, path) {
		mount.Pins = append(mount.Pins, path)
	}
}
