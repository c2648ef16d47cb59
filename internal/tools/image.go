package tools

import (
	"maps"
	"slices"

	"github.com/egressbox/egressbox/internal/host/grants"
	"github.com/egressbox/egressbox/internal/host/hostfs"
	"github.com/egressbox/egressbox/policy"
)

// On an image the programs are the image's, and a profile adds only the rest. The image is
// hostile, so it has no say in what is granted (promise 11: only the operator grants).

func (r *resolver) onImage() bool { return r.image != "" }

// findProjectOfImage is findProject for an image. There --workdir may name a directory of the image,
// and the caller's working directory is not shown unless a grant covers it.
func (r *resolver) findProjectOfImage() project {
	workdir, _ := hostfs.Resolve(r.config.Workdir) // it need not exist on the host
	cfg := r.config
	holdsWorkdir := func(g grants.Grant) bool {
		return hostfs.Within(cfg.Workdir, g.Dest) || hostfs.Within(workdir.Real, g.Real)
	}
	if !slices.ContainsFunc(r.granted.Shown(), holdsWorkdir) {
		cfg = &policy.Config{Workspace: cfg.Workspace, ScratchDest: cfg.ScratchDest}
	}
	found := findProject(cfg, r.granted)
	if access := r.accessTo(found.dir); found.dir != r.granted.Scratch && (access == notGranted || access == hidden) {
		found.moved = true
	}
	return found
}

// pointAtKept returns the variables that lead a tool to its kept directories. An image
// often points them at a place of its own, as with CARGO_HOME, which is read-only.
func (p *Profile) pointAtKept() (settings []string) {
	for _, dir := range slices.Sorted(maps.Keys(p.Moved)) {
		if slices.ContainsFunc(p.Keep, func(kept string) bool { return hostfs.Within(kept, dir) }) {
			settings = append(settings, p.Moved[dir]+"="+dir)
		}
	}
	return settings
}
