package layout

import (
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/egressbox/egressbox/internal/base/plan"
	"github.com/egressbox/egressbox/internal/base/toolchain"
	"github.com/egressbox/egressbox/internal/host/hostfs"
)

// addToolchains shows what the programs and the PATH need, where no flag has put something.
func (p *planner) addToolchains(env variables) toolchain.Needs {
	needs := toolchain.Find(p.toolchainHost(env), p.Programs)
	for _, dir := range needs.Private {
		if p.cover(dir).Kind == plan.Dir && !p.holdsEntries(dir) && !hostfs.WithinAny(dir, needs.Paths) {
			p.put(plan.Entry{Kind: plan.Private, Dest: dir, IsDir: true})
		}
	}
	slices.Sort(needs.Paths)
	for _, path := range needs.Paths {
		if p.free(path) {
			p.show(path)
			p.Toolchains = append(p.Toolchains, path)
		}
	}
	p.addLinks(needs.Links)
	copies := slices.Sorted(maps.Keys(needs.Files))
	for _, path := range copies {
		if above := p.cover(path); p.free(path) || above.Dest != path && slices.Contains(p.Toolchains, above.Dest) {
			p.put(plan.Entry{Kind: plan.File, Dest: path, Data: needs.Files[path]})
		}
	}
	p.explainCoveredToolchain(slices.Concat(needs.Paths, copies))
	p.Notices, p.Hints = append(p.Notices, needs.Notices...), append(p.Hints, needs.Hints...)
	return needs
}

func (p *planner) toolchainHost(env variables) toolchain.Host {
	return toolchain.Host{
		Path: env["PATH"], Dir: p.hostDir, Moved: p.hostDir != "" && p.hostDir != p.Layout.Workdir,
		Home: p.accounts.own, Environ: os.Environ(),
		Shown: func(path string) bool {
			return len(p.views(path)) > 0 || p.cover(path).Kind == plan.Link && p.entries[path] != nil
		},
		Hidden:    p.Grants.Hides,
		Getenv:    func(name string) string { return env[name] },
		System:    p.inSystem,
		HoldsHome: p.accounts.holdsHome,
		Untrusted: func(path string) bool {
			// Of a home, the command never sees the dot entries.
			inProject := p.hostDir != "" && hostfs.Within(path, p.hostDir) && len(p.views(path)) > 0
			return inProject || p.Grants.CanWrite(path)
		},
	}
}

// addDetours makes the directories that a program's name passes through, where nothing else has.
// It is the plan's last step, so that they take the place of nothing.
func (p *planner) addDetours(dirs []string) {
	for _, dir := range dirs {
		p.putDefault(plan.Entry{Kind: plan.Dir, Dest: dir, IsDir: true})
	}
}

// explainCoveredToolchain tells the user of the first toolchain path that is lost under a grant's
// DEST. Otherwise `python` would be the next one on PATH, or not be found, with no word on why.
func (p *planner) explainCoveredToolchain(paths []string) {
	for _, grant := range p.Grants.Shown() {
		for _, path := range paths {
			if grant.Dest == grant.Real || p.cover(path).Dest != grant.Dest {
				continue
			}
			if _, err := os.Lstat(rebase(path, grant.Dest, grant.Real)); err != nil {
				p.Notices = append(p.Notices, fmt.Sprintf(
					"the toolchain's %s is not in the sandbox, because %s is shown at %s and covers it; if the command needs it, choose another DEST",
					path, grant.Real, grant.Dest))
				return
			}
		}
	}
}
