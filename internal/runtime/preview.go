package runtime

import (
	"cmp"

	"github.com/egressbox/egressbox/internal/base"
)

// Preview returns the toolchain paths that a run of the request would show, or what it would find wrong with
// the user, the seccomp profile or the files. It starts and creates nothing, and needs no root.
func Preview(rt Runtime, request base.Request) (toolchains []string, err error) {
	cfg, granted := request.Config, request.Grants
	if cfg.User != "" {
		if _, err := lookUpUser(cfg.User); err != nil {
			return nil, unknownUser(cfg.User, err)
		}
	}
	if err := cmp.Or(rt.Check(cfg), checkNested(cfg, granted)); err != nil {
		return nil, err
	}
	if toolchains, err = (base.Host{}).Toolchains(request); err != nil {
		return nil, err
	}
	review, err := newReview(cfg.OverlaySave, granted)
	review.close()
	return toolchains, err
}
