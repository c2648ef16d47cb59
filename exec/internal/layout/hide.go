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
)

// maxEnvFiles keeps files planted by earlier code from stalling every later start.
const maxEnvFiles = 100

// hideSecrets applies --hide, and hides the files that hold credentials by convention.
func (p *planner) hideSecrets(ofToolchains []string) {
	for _, grant := range p.Grants.Hidden {
		if hostfs.Within(grant.Real, "/proc") {
			p.err = fmt.Errorf("%s: the sandbox has a /proc of its own, which cannot be changed; leave the flag out", grant.Flag)
		}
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
	p.hideEnvFiles(p.hostDir)
	if p.startDir != p.hostDir && len(p.views(p.startDir)) > 0 {
		p.hideEnvFiles(p.startDir)
	}
}

func (p *planner) hideEnvFiles(dir string) {
	names, err := envFiles(dir)
	p.lockedOut(dir, err)
	if len(names) > maxEnvFiles {
		p.err = fmt.Errorf("%s holds more than %d .env files to hide; remove some", dir, maxEnvFiles)
		return
	}
	var hidden, flags []string
	for _, name := range names {
		// A link may stand for a file that is shown anyway; then that one is hidden.
		path, err := hostfs.Resolve(filepath.Join(dir, name))
		if !p.looked(err) || p.named(path.Real) || p.inSystem(path.Real) && len(path.Links) > 0 {
			continue
		}
		// Password managers serve the file as a FIFO.
		if info, err := os.Lstat(path.Real); p.looked(err) && info.Mode().Type()&^fs.ModeNamedPipe == 0 && p.hide(path.Real) {
			flag := "--ro "
			if !info.Mode().IsRegular() {
				flag = "--rw "
			}
			hidden, flags = append(hidden, name), append(flags, flag+strings.TrimPrefix(path.Real, p.startDir+"/"))
		}
	}
	if len(hidden) > 0 {
		p.Hints = append(p.Hints, fmt.Sprintf("%s in the working directory was hidden; if the command needs it, add %s",
			strings.Join(hidden, ", "), flags[0]))
	}
}

// named reports whether --ro or --rw names exactly this path.
func (p *planner) named(path string) bool {
	return slices.ContainsFunc(slices.Concat(p.Grants.ReadOnly, p.Grants.Writable), func(g grants.Grant) bool { return g.Real == path })
}

// envFiles lists the dotenv files in dir, but not the templates for them.
func envFiles(dir string) ([]string, error) {
	file, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	names, err := file.Readdirnames(0)
	names = slices.DeleteFunc(names, func(name string) bool {
		return name != ".env" && name != ".envrc" && !strings.HasPrefix(name, ".env.") ||
			slices.Contains([]string{".example", ".sample", ".template"}, filepath.Ext(name))
	})
	slices.Sort(names)
	return names, err
}

// hide takes a host path out of every view of it, and reports whether there was
// one. What --ro, --rw or --overlay names under a hidden directory stays.
func (p *planner) hide(path string) bool {
	info, err := os.Lstat(path)
	if !p.looked(err) || info.Mode()&fs.ModeSymlink != 0 {
		return false
	}
	kept := slices.DeleteFunc(p.granted(), func(g grants.Grant) bool {
		return g.Real == path || !hostfs.Within(g.Real, path)
	})
	for dest, entry := range p.entries {
		source := entry.Source
		if !entry.Kind.FromHost() {
			source = dest
		}
		under := source != path && hostfs.Within(source, path) && (entry.Kind.FromHost() && entry.Kind != rootfs.Device || entry.Kind == rootfs.Link)
		partOf := func(g grants.Grant) bool { return entry.Tree == g.Real && hostfs.Within(dest, g.Dest) }
		if under && !slices.ContainsFunc(kept, partOf) {
			delete(p.entries, dest)
		}
	}
	views := p.views(path)
	for _, v := range views {
		switch whole := v.dest == v.mount.Dest; {
		case info.IsDir():
			p.put(rootfs.Entry{Kind: rootfs.Empty, Dest: v.dest, IsDir: true})
		case !whole && (v.mount.Kind == rootfs.View || v.mount.Kind == rootfs.Overlay):
			v.mount.Omit = append(v.mount.Omit, v.dest[len(v.mount.Dest)+1:])
		default:
			p.put(rootfs.Entry{Kind: rootfs.Mask, Dest: v.dest})
		}
	}
	return len(views) > 0
}
