package layout

import (
	"fmt"
	"os"

	"github.com/egressbox/egressbox/internal/base/plan"
)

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
	for _, grant := range p.granted() {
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
