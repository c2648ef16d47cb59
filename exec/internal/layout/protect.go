package layout

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/egressbox/egressbox/exec/internal/rootfs"
	"github.com/egressbox/egressbox/internal/wire"
)

// protectAll keeps read-only, under the writable grants, what must stay so.
func (p *planner) protectAll() {
	p.protectRepositories()
	for _, path := range p.Protected {
		p.protect(path)
	}
	for _, grant := range slices.Concat(p.Grants.ReadOnly, p.Grants.Overlay) {
		p.protect(grant.Real)
		// A mount inside a writable grant can be moved away with its parent, too.
		p.pinAbove(view{grant.Dest, p.cover(filepath.Dir(grant.Dest))})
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
		named := v.dest == string(v.mount.Dest) && !slices.Contains(p.Protected, path)
		if v.mount.Kind == rootfs.Writable && !named {
			p.pinAbove(v)
			p.put(rootfs.Entry{Kind: rootfs.Bind, Dest: wire.Text(v.dest), Source: wire.Text(path), Tree: v.mount.Tree, IsDir: info.IsDir()})
		}
	}
}

// pinAbove makes mount points, which cannot be renamed, of the directories
// between a writable mount and a path in it.
func (p *planner) pinAbove(v view) {
	if v.mount.Kind != rootfs.Writable {
		return
	}
	for dir := filepath.Dir(v.dest); len(dir) > len(v.mount.Dest); dir = filepath.Dir(dir) {
		source := rebase(dir, v.mount.Dest, v.mount.Source)
		p.put(rootfs.Entry{Kind: rootfs.Writable, Dest: wire.Text(dir), Source: wire.Text(source), Tree: v.mount.Tree, IsDir: true})
	}
}
