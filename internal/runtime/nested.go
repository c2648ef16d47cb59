package runtime

import (
	"errors"
	"fmt"

	"github.com/egressbox/egressbox/internal/host/grants"
	"github.com/egressbox/egressbox/policy"
)

// checkNested refuses the settings beside which --permit nested would loosen more than it names.
func checkNested(cfg *policy.Config, granted *grants.Set) error {
	if !cfg.Permits(policy.PermitNested) {
		return nil
	}
	if cfg.User != "" {
		if id, err := lookUpUser(cfg.User); err == nil && id.UID == 0 {
			return errors.New("--permit nested would give the host's root its capabilities back; leave out --user " + cfg.User)
		}
	}
	for _, grant := range granted.ReadOnly {
		if grant.Live && grant.Mode.IsDir() {
			return fmt.Errorf("%s: with --permit nested, nothing would guard the host's sockets in a live directory; use --ro, or --rw", grant.Flag)
		}
	}
	return nil
}
