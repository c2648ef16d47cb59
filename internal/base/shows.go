package base

import (
	"slices"

	"github.com/egressbox/egressbox/internal/base/plan"
	"github.com/egressbox/egressbox/internal/host/hostfs"
)

// Shows reports whether commands find something at a host path, and at where that leads. It is meant for hints.
func (r *Root) Shows(path string) bool {
	resolved, _ := hostfs.Resolve(path) // what the host lacks may still be inside
	return r.has(path) && r.has(resolved.Real)
}

func (r *Root) has(path string) bool {
	for _, entry := range slices.Backward(r.Entries) { // what lies in an entry comes after it
		if entry.Kind != plan.Dir && hostfs.Within(path, entry.Dest) {
			return entry.Kind == plan.Link || entry.Kind == plan.File || entry.Kind.FromHost() && (entry.Source == entry.Dest || entry.Dest == path)
		}
	}
	return false
}
