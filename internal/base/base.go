// Package base says what a sandbox's root is made of. A Base reads its source and
// writes a plan. It mounts nothing: package runtime has the plan built.
package base

import (
	"github.com/egressbox/egressbox/internal/base/layout"
	"github.com/egressbox/egressbox/internal/base/plan"
	"github.com/egressbox/egressbox/internal/host/grants"
	"github.com/egressbox/egressbox/internal/images"
	"github.com/egressbox/egressbox/policy"
)

// A Base is a source of roots, such as the host's own system.
type Base interface {
	// Plan changes nothing, so it may be called again to learn whether a Root still holds.
	Plan(Request) (*Root, error)
}

// A User is who the commands are, inside.
type User = layout.User

// Tools is what the profiles of --tool need of a root.
type Tools struct {
	layout.Tools
	// Programs are shown with their toolchains, beside the Request's own.
	Programs []string
}

// A Request is what a root must hold.
type Request struct {
	Config *policy.Config
	Grants *grants.Set
	// Programs are those whose toolchains are shown.
	Programs []string
	Tools    Tools
	// Files are put in the root, and Env is added to the environment.
	Files map[string][]byte
	Env   []string
	// Protected host files stay read-only under a writable grant. Secret ones are hidden.
	Protected, Secret []string
	User              User
	// SocketsGuarded is set if the runtime keeps commands from the host's sockets in a read-only bind.
	SocketsGuarded bool
	// Cached, for a preview, is the policy's image if the store has it.
	Cached *images.Image
}

// A Root is a planned root, and how commands start in it.
type Root struct {
	// Beneath is what the entries are put on.
	Beneath plan.Root
	Entries []plan.Entry
	// Workdir and Scratch are paths inside.
	Workdir, Scratch string
	Env              []string
	// Notices are for the user now, and Hints for when a command fails.
	Notices, Hints []string
	// Warnings say that a command may read something other than what the host has.
	Warnings []string

	hidden  hidden
	watch   layout.Watch
	guarded *guarded
	// hostFiles are the host's files that the entries show or cover, by path.
	hostFiles map[string]fileID
	hostPaths []string
	// furnishings are for Furnish.
	furnishings []layout.Furnishing
}

// Outdated returns a notice if the built root, whose top is open as top, shows a file
// that the host has since replaced. Otherwise it returns "".
func (r *Root) Outdated(top int) string { return r.watch.Outdated(top) }
