package layout

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/egressbox/egressbox/internal/base/plan"
	"github.com/egressbox/egressbox/internal/host/grants"
	"github.com/egressbox/egressbox/internal/host/hostfs"
)

// This file plans a root that is an image, in the place of the host's system. The image is hostile: its
// links and settings choose places inside, and never what is shown of the host (promise 11: only the operator grants).

// planImage is planHost for an image.
func (p *planner) planImage() (err error) {
	image := *p.Image // Cover changes it
	p.Image = &image
	if p.Grants, err = p.Grants.InImage(p.Image.home(), p.Image); err != nil {
		return err
	}
	if err := p.addGrants(); err != nil {
		return err
	}
	p.putDefault(plan.Entry{Kind: plan.Empty, Dest: "/dev", IsDir: true})
	p.addSystemPath(cpuDir)
	p.maskThrottleCounters()
	p.addDevices()
	p.putOwn(plan.Entry{Kind: plan.Private, Dest: "/tmp", IsDir: true})
	p.addParts()
	for _, step := range []func() error{p.addImageHome, p.addImageWorkdir, p.keepHome, p.addImageFiles} {
		if err := step(); err != nil {
			return err
		}
	}
	for _, grant := range p.Grants.Shown() {
		p.addLinks(slices.DeleteFunc(slices.Clone(grant.Links), func(l hostfs.Link) bool { return !p.Image.lacks(l.Path) }))
	}
	p.addTools()
	p.Tmpfs = slices.Clone(p.Tmpfs)
	for i, dest := range p.Tmpfs {
		if p.Tmpfs[i], err = p.Image.Resolve(dest); err != nil {
			return fmt.Errorf("--tmpfs %s: %w", dest, err)
		}
	}

	// The caller's PATH, locale and certificates describe the host.
	env := variables{"PATH": defaultPath}
	env.set([]string{"TERM"})
	maps.Copy(env, p.Image.variables())
	env["HOME"] = p.home()
	env.set(p.Request.Env)
	p.Layout.Env = env.list(nil, p.Extra)
	return nil
}

// putWritable makes a directory writable, with what the image has in it.
func (p *planner) putWritable(dest string) {
	if p.Image.Root.Writable() && p.cover(dest).Dest == "/" {
		p.putMissingDir(dest)
	} else {
		p.putOwn(plan.Entry{Kind: plan.Private, Dest: dest, IsDir: true})
	}
}

// putChosenWritable is putWritable for a place that the image has chosen, and that therefore hides nothing of a grant.
func (p *planner) putChosenWritable(dest string) {
	if p.free(dest) {
		p.putWritable(dest)
	}
}

func (p *planner) putMissingDir(dest string) {
	if !p.Image.lookup(dest).Mode.IsDir() {
		p.putDefault(plan.Entry{Kind: plan.Dir, Dest: dest, IsDir: true})
	}
}

func (p *planner) addImageHome() error {
	p.putWritable(grants.SandboxHome) // callers write their files there, whatever $HOME is
	if p.Grants.KeptHome != "" || len(p.Tools.Kept)+len(p.Tools.Settings) > 0 {
		return p.addHome()
	}
	p.putChosenWritable(p.home())
	return nil
}

// addImageWorkdir shows nothing of the host's.
func (p *planner) addImageWorkdir() (err error) {
	dir, err := p.Image.Resolve(filepath.Join("/", p.Image.WorkingDir))
	if p.Workspace {
		for _, private := range []string{workspace, "/var/tmp"} {
			if real, err := p.Image.Resolve(private); err == nil && real != "/" {
				p.putWritable(real)
			}
		}
		if dir == "/" {
			dir, err = p.Image.Resolve(workspace)
		}
	}
	switch {
	case p.Request.Workdir != "":
		dir, err = p.findWorkdir(p.Request.Workdir)
	case p.Scratch != "":
		dir, err = p.Scratch, nil
	case err != nil:
		err = fmt.Errorf("the image's working directory, which --workdir overrides: %w", err)
	case hostfs.WithinAny(dir, kernelDirs):
		err = fmt.Errorf("the image's working directory, %s, is not the image's own; choose another with --workdir", dir)
	case p.Workspace && dir != "/":
		p.putChosenWritable(dir)
	default:
		p.putMissingDir(dir)
	}
	if mount := p.cover(cmp.Or(dir, "/")); err == nil && mount.Kind.FromHost() {
		p.hostDir = rebase(dir, mount.Dest, mount.Source)
	}
	p.Layout.Workdir = dir
	return err
}

// findWorkdir takes a path inside, or else a host path that a grant shows.
func (p *planner) findWorkdir(name string) (string, error) {
	if inside := p.Grants.InHome(name); filepath.IsAbs(inside) {
		dir, err := p.Image.Resolve(inside)
		if err != nil {
			return "", fmt.Errorf("--workdir %s: %w", name, err)
		}
		if p.hasDir(dir) {
			return dir, nil
		}
	}
	if path, err := p.Grants.ResolveToShow(name); err == nil {
		if views := p.views(path.Real); len(views) > 0 {
			return views[0].dest, nil
		}
	}
	if len(p.Image.Root.Layers) == 0 {
		return "/", nil
	}
	return "", fmt.Errorf("--workdir %s is neither a directory of the image nor a granted one; to show the host's, add --ro %[1]s or --rw %[1]s", name)
}

// hasDir leaves a path in a grant to checkWorkdir.
func (p *planner) hasDir(dest string) bool {
	return p.entries[dest] != nil || p.cover(dest).Kind.FromHost() || p.holdsEntries(dest) || p.lookupLayered(dest).Mode.IsDir()
}
