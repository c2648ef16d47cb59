package base

import (
	"cmp"
	"os"

	"github.com/egressbox/egressbox/internal/base/layout"
)

// Host is the base that shows the host's own system, read-only.
type Host struct{}

// Plan implements Base.
func (Host) Plan(request Request) (*Root, error) {
	planned, err := layout.New(layoutRequest(request))
	if err != nil {
		return nil, err
	}
	return &Root{
		Entries: planned.Entries, Workdir: planned.Workdir, Env: planned.Env,
		Notices: planned.Notices, Hints: planned.Hints, Warnings: planned.Warnings,
		hidden: hidden{planned.StandIns, planned.Indexes}, watch: planned.Watch,
		hostFiles: identify(planned.HostPaths),
	}, nil
}

// Toolchains returns the host paths that Plan would show for programs, though no flag names them.
// The scratch directory need not exist yet.
func (Host) Toolchains(request Request) ([]string, error) {
	planned, err := layout.New(previewRequest(request))
	return planned.Toolchains, err
}

// VisibleCredentials returns the host files that a command could read and that look like
// credentials. The list is not complete if there were too many files to look at.
func (Host) VisibleCredentials(request Request) (files []string, complete bool, err error) {
	survey := previewRequest(request)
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
		Grants: r.Grants, Workdir: cmp.Or(r.Config.Workdir, r.Grants.ScratchDest), Args: r.Config.Command, Programs: programs,
		Env: r.Config.Env, Extra: r.Env, Files: r.Files,
		Protected: r.Protected, Secret: r.Secret, User: r.User, SocketsGuarded: r.SocketsGuarded,
	}
}

func previewRequest(r Request) layout.Request {
	request := layoutRequest(r)
	cfg, granted := r.Config, r.Grants
	if _, err := os.Lstat(granted.Scratch); err != nil && granted.Scratch != "" {
		// A run would create it, as empty as the sandbox's home.
		path, _ := granted.Resolve(cfg.Workdir)
		if cfg.Workdir == "" || cfg.Workdir == cfg.ScratchDest || path.Real == granted.Scratch {
			request.Workdir = layout.Home
		}
	}
	return request
}
