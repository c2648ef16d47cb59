package runtime

import (
	"github.com/egressbox/egressbox/internal/base"
	"github.com/egressbox/egressbox/internal/host/grants"
	"github.com/egressbox/egressbox/policy"
)

// Preview returns the toolchain paths that a run of cfg would show, or what it would find wrong with
// the user, the seccomp profile or the files. It starts and creates nothing, and needs no root.
func Preview(rt Runtime, cfg *policy.Config, granted *grants.Set) (toolchains []string, err error) {
	if cfg.User != "" {
		if _, err := lookUpUser(cfg.User); err != nil {
			return nil, unknownUser(cfg.User, err)
		}
	}
	if err := rt.Check(cfg); err != nil {
		return nil, err
	}
	if toolchains, err = (base.Host{}).Toolchains(base.Request{Config: cfg, Grants: granted}); err != nil {
		return nil, err
	}
	review, err := newReview(cfg.OverlaySave, granted)
	review.close()
	return toolchains, err
}
