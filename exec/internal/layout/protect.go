package layout

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/exec/internal/rootfs"
	"github.com/egressbox/egressbox/internal/grants"
	"github.com/egressbox/egressbox/internal/hostfs"
	"github.com/egressbox/egressbox/internal/wire"
)

// The search for repositories is on the way to every start with a writable grant.
const (
	maxRepositoryDepth = 3
	maxDirsRead        = 200
	maxNamesRead       = 1000
)

// runOnHost are the parts of a git directory that make git run programs.
var runOnHost = []string{"hooks", "config", "config.worktree", "commondir"}

// protectRepositories keeps the command from planting what git would later run
// on the host.
func (p *planner) protectRepositories() {
	for dir := p.hostDir; dir != "" && dir != "/" && p.Grants.CanWrite(dir); dir = filepath.Dir(dir) {
		p.protectRepository(filepath.Join(dir, ".git"), 0)
	}
	for _, grant := range p.Grants.Writable {
		if filepath.Base(grant.Real) == ".git" {
			p.protectRepository(grant.Real, 0)
		}
		level, budget := []string{grant.Real}, maxDirsRead
		for depth := 0; len(level) > 0; depth++ {
			var next []string
			for _, dir := range level {
				p.protectRepository(filepath.Join(dir, ".git"), 0)
				if budget--; budget >= 0 && depth < maxRepositoryDepth {
					next = append(next, subdirectories(dir)...)
				}
			}
			level = next
		}
	}
}

func (p *planner) protectRepository(git string, depth int) {
	info, err := os.Lstat(git)
	if err != nil || depth > 2*maxRepositoryDepth {
		return
	}
	if !info.IsDir() { // a worktree's or submodule's pointer to its git directory
		p.protect(git)
		return
	}
	for _, name := range runOnHost {
		p.protect(filepath.Join(git, name))
	}
	if _, err := os.Lstat(git + "/HEAD"); err != nil && depth > 0 { // part of a submodule's name
		for _, deeper := range subdirectories(git) {
			p.protectRepository(deeper, depth+1)
		}
	} else if path, err := hostfs.Resolve(git + "/modules"); err == nil && len(path.Links) == 0 {
		p.protectRepository(path.Real, depth+1)
	}
}

// subdirectories lists those of dir that may hold a repository of the user's.
func subdirectories(dir string) []string {
	file, err := hostfs.Open(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	entries, _ := file.ReadDir(maxNamesRead)
	var dirs []string
	for _, entry := range entries {
		if name := entry.Name(); entry.IsDir() && name[0] != '.' && name != "node_modules" {
			dirs = append(dirs, filepath.Join(dir, name))
		}
	}
	return dirs
}

// protect makes a host path read-only wherever a writable grant shows it. A
// directory that is itself granted stays writable.
func (p *planner) protect(path string) {
	if !p.Grants.CanWrite(path) {
		return
	}
	info, err := os.Lstat(path)
	if err != nil || !info.IsDir() && !info.Mode().IsRegular() {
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

// hideSecrets applies --hide, and hides the files that hold credentials by convention.
func (p *planner) hideSecrets(ofToolchains []string) {
	// A mount inside a writable grant can be moved away with its parent, too.
	for _, grant := range slices.Concat(p.Grants.ReadOnly, p.Grants.Overlay) {
		p.pinAbove(view{grant.Dest, p.cover(filepath.Dir(grant.Dest))})
	}
	for _, grant := range p.Grants.Hidden {
		p.hide(grant.Real)
	}
	for _, path := range p.Secret {
		p.hide(path)
	}
	for _, path := range ofToolchains {
		if !p.named(path) {
			p.hide(path)
		}
	}
	var hidden []string
	for _, name := range envFiles(p.hostDir) {
		// A link may stand for a file that is shown anyway; then that one is hidden.
		path, err := hostfs.Resolve(filepath.Join(p.hostDir, name))
		if err != nil || p.named(path.Real) || p.inSystem(path.Real) && len(path.Links) > 0 {
			continue
		}
		if info, err := os.Lstat(path.Real); err == nil && info.Mode().IsRegular() && p.hide(path.Real) {
			hidden = append(hidden, name)
		}
	}
	if len(hidden) > 0 {
		p.Hints = append(p.Hints, fmt.Sprintf("%s in the working directory was hidden; if the command needs it, add --ro %s",
			strings.Join(hidden, ", "), hidden[0]))
	}
}

// named reports whether --ro or --rw names exactly this path.
func (p *planner) named(path string) bool {
	return slices.ContainsFunc(slices.Concat(p.Grants.ReadOnly, p.Grants.Writable), func(g grants.Grant) bool { return g.Real == path })
}

// envFiles lists the dotenv files in dir, but not the templates for them.
func envFiles(dir string) []string {
	file, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer file.Close()
	names, _ := file.Readdirnames(0)
	names = slices.DeleteFunc(names, func(name string) bool {
		return name != ".env" && name != ".envrc" && !strings.HasPrefix(name, ".env.") ||
			slices.Contains([]string{".example", ".sample", ".template"}, filepath.Ext(name))
	})
	slices.Sort(names)
	return names
}

// hide takes a host path out of every view of it, and reports whether there was
// one. What --ro, --rw or --overlay names under a hidden directory stays.
func (p *planner) hide(path string) bool {
	info, err := os.Lstat(path)
	if err != nil || info.Mode()&fs.ModeSymlink != 0 {
		return false
	}
	kept := slices.DeleteFunc(slices.Concat(p.Grants.ReadOnly, p.Grants.Writable, p.Grants.Overlay), func(g grants.Grant) bool {
		return g.Real == path || !hostfs.Within(g.Real, path)
	})
	for dest, entry := range p.entries {
		source := string(entry.Source)
		if !entry.Kind.FromHost() {
			source = dest
		}
		under := source != path && hostfs.Within(source, path) && (entry.Kind.FromHost() && entry.Kind != rootfs.Device || entry.Kind == rootfs.Link)
		if under && !slices.ContainsFunc(kept, func(g grants.Grant) bool { return hostfs.Within(dest, g.Dest) }) {
			delete(p.entries, dest)
		}
	}
	views := p.views(path)
	for _, v := range views {
		p.pinAbove(v)
		switch whole := v.dest == string(v.mount.Dest); {
		case info.IsDir():
			p.put(rootfs.Entry{Kind: rootfs.Empty, Dest: wire.Text(v.dest), IsDir: true})
		case !whole && (v.mount.Kind == rootfs.View || v.mount.Kind == rootfs.Overlay):
			v.mount.Omit = append(v.mount.Omit, wire.Text(v.dest[len(v.mount.Dest)+1:]))
		default:
			p.put(rootfs.Entry{Kind: rootfs.Mask, Dest: wire.Text(v.dest)})
		}
	}
	return len(views) > 0
}
