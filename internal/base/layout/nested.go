package layout

import "github.com/egressbox/egressbox/internal/base/plan"

// overlaySystem cuts off the sockets and FIFOs of the system's directories, where Landlock is not there to guard them.
func (p *planner) overlaySystem() {
	if !p.Nested {
		return
	}
	for _, entry := range p.entries {
		if entry.Kind == plan.Bind && entry.IsDir && entry.Tree == "" {
			entry.Kind = plan.View
		}
	}
}
