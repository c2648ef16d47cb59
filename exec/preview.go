package exec

import (
	"cmp"
	"fmt"
	"os"

	"github.com/egressbox/egressbox/internal/base/layout"
	"github.com/egressbox/egressbox/internal/egress/intercept"
	"github.com/egressbox/egressbox/internal/host/grants"
	"github.com/egressbox/egressbox/internal/host/hostfs"
	"github.com/egressbox/egressbox/policy"
)

// Preview returns the toolchain paths that a run of cfg would show, or what it would find wrong with
// the user, the seccomp profile or the files. It starts and creates nothing, and needs no root.
func Preview(cfg *policy.Config, granted *grants.Set) (toolchains []string, err error) {
	if cfg.User != "" {
		if _, err := lookUpUser(cfg.User); err != nil {
			return nil, unknownUser(cfg.User, err)
		}
	}
	if cfg.Seccomp != "" {
		if _, _, err := loadProfile(cfg.Seccomp); err != nil {
			return nil, err
		}
	}
	planned, err := layout.New(previewRequest(cfg, granted))
	if err != nil {
		return nil, err
	}
	if cfg.OverlaySave != "" {
		review, err := newReview(cfg.OverlaySave, granted)
		if err != nil {
			return nil, fmt.Errorf("--overlay-save %s: %w", cfg.OverlaySave, err)
		}
		review.close()
	}
	return planned.Toolchains, nil
}

// VisibleCredentials returns the host files that a run of cfg could read and that look like
// credentials. It is not complete if there were too many files to look at.
func VisibleCredentials(cfg *policy.Config, granted *grants.Set) (files []string, complete bool, err error) {
	request := previewRequest(cfg, granted)
	request.FindCredentials = true
	for _, name := range intercept.SecretFiles(cfg) {
		if path, err := hostfs.Resolve(name); err == nil {
			request.Secret = append(request.Secret, path.Real)
		}
	}
	planned, err := layout.New(request)
	return planned.Credentials.Files, !planned.Credentials.Incomplete, err
}

func previewRequest(cfg *policy.Config, granted *grants.Set) layout.Request {
	request := layout.Request{
		Grants: granted, Workdir: cmp.Or(cfg.Workdir, granted.ScratchDest), Env: cfg.Env,
		Args: cfg.Command, Programs: cfg.Command[:min(1, len(cfg.Command))],
	}
	if _, err := os.Lstat(granted.Scratch); err != nil && granted.Scratch != "" {
		// A run would create it, as empty as the sandbox's home.
		path, _ := granted.Resolve(cfg.Workdir)
		if cfg.Workdir == "" || cfg.Workdir == cfg.ScratchDest || path.Real == granted.Scratch {
			request.Workdir = layout.Home
		}
	}
	return request
}
