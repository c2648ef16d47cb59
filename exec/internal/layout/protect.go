package layout

import (
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/egressbox/egressbox/exec/internal/rootfs"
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
		if v.mount.Kind == rootfs.Writable && !named {
			p.put(rootfs.Entry{Kind: rootfs.Bind, Dest: v.dest, Source: path, Tree: v.mount.Tree, IsDir: info.IsDir()})
		}
	}
}

// pinParents makes mount points, which cannot be renamed, of the writable directories above each
// entry. Otherwise the command could move the entry away with one of them, and put its own in that place.
func (p *planner) pinParents() {
	if len(p.Grants.Writable) == 0 {
		return
	}
	for _, entry := range slices.Collect(maps.Values(p.entries)) {
		parent := filepath.Dir(entry.Dest)
		if outer := p.cover(parent); entry.Kind == rootfs.Writable && entry.Source == rebase(entry.Dest, outer.Dest, outer.Source) {
			continue // it shows what the outer grant would, so it guards nothing
		}
		for dir := parent; dir != "/"; dir = filepath.Dir(dir) {
			if mount := p.cover(dir); mount.Kind == rootfs.Writable && p.entries[dir] == nil {
				source := rebase(dir, mount.Dest, mount.Source)
				p.put(rootfs.Entry{Kind: rootfs.Writable, Dest: dir, Source: source, Tree: mount.Tree, IsDir: true})
			}
		}
	}
}
