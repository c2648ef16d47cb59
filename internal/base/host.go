package base

import (
	"errors"
	"os"
	"slices"

	"github.com/egressbox/egressbox/internal/base/layout"
	"github.com/egressbox/egressbox/policy"
)

// Host is the base that shows the host's own system, read-only.
type Host struct{}

// Plan implements Base.
func (Host) Plan(request Request) (*Root, error) {
	if request.Config.Image != "" || request.Config.From != "" {
		return nil, errors.New("an image or a snapshot needs package sandbox")
	}
	return newRoot(layoutRequest(request))
}

func newRoot(request layout.Request) (*Root, error) {
	planned, err := layout.New(request)
	if err != nil {
		return nil, err
	}
	root := &Root{
		Entries: planned.Entries, Workdir: planned.Workdir, Scratch: planned.Scratch, Env: planned.Env,
		Notices: planned.Notices, Hints: planned.Hints, Warnings: planned.Warnings,
		hidden: hidden{planned.StandIns, planned.Indexes}, watch: planned.Watch,
		furnishings: planned.Furnishings, hostPaths: planned.HostPaths, hostFiles: identify(planned.HostPaths), guarded: newGuarded(planned.Entries),
	}
	if request.Image != nil {
		root.Beneath = request.Image.Root
	}
	return root, nil
}

// Toolchains returns the host paths that Plan would show for programs, though no flag names them.
// The scratch directory need not exist yet.
func (Host) Toolchains(request Request) ([]string, error) {
	preview, err := previewRequest(request)
	if err != nil {
		return nil, err
	}
	planned, err := layout.New(preview)
	return planned.Toolchains, err
}

// VisibleCredentials returns the host files that a command could read and that look like
// credentials. The list is not complete if there were too many files to look at.
func (Host) VisibleCredentials(request Request) (files []string, complete bool, err error) {
	survey, err := previewRequest(request)
	if err != nil {
		return nil, false, err
	}
	survey.FindCredentials = true
	planned, err := layout.New(survey)
	return planned.Credentials.Files, !planned.Credentials.Incomplete, err
}

func layoutRequest(r Request) layout.Request {
	programs := r.Programs
	if programs == nil {
		programs = r.Config.Command[:min(1, len(r.Config.Command))]
	}
	return layout.Request{
		Grants: r.Grants, Workdir: r.Config.Workdir, Workspace: r.Config.Workspace, Tmpfs: r.Config.Tmpfs,
		Args: r.Config.Command, Programs: slices.Concat(programs, r.Tools.Programs),
		Tools: r.Tools.Tools, GitConfigWritable: r.Config.Permits(policy.PermitGitConfig),
		Env: r.Config.Env, Extra: r.Env, Files: r.Files,
		Protected: r.Protected, Secret: r.Secret, User: r.User, SocketsGuarded: r.SocketsGuarded,
		Nested: r.Config.Permits(policy.PermitNested), FakeRoot: r.Config.FakeRoot, OwnKernel: r.Config.Runtime == policy.RuntimeGVisor,
	}
}

func previewRequest(r Request) (layout.Request, error) {
	request := layoutRequest(r)
	cfg, granted := r.Config, r.Grants
	if _, err := os.Lstat(granted.Scratch); err != nil && granted.Scratch != "" {
		// A run would create it, as empty as the sandbox's home.
		path, _ := granted.Resolve(cfg.Workdir)
		if cfg.Workdir == "" || cfg.Workdir == cfg.ScratchDest || path.Real == granted.Scratch {
			request.Workdir = granted.Home.Real
		}
	}
	err := previewStored(cfg, r.Cached, &request)
	return request, err
}
