package pid1

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

var errLimitsChanged = errors.New("init's resource limits were changed, and each new command would inherit that; start a new session")

// rlimits are all of a process's resource limits.
type rlimits [unix.RLIMIT_RTTIME + 1]unix.Rlimit

// checkRlimits fails if init's limits are not those that the first command inherited. The kernel lets a
// command lower the limits of any process with its uid, and nothing in a user namespace can raise them again.
// A seccomp filter could only refuse prlimit for every other process, since init's threads have PIDs too.
func (s *server) checkRlimits() error {
	var now rlimits
	for resource := range now {
		if err := unix.Prlimit(0, resource, nil, &now[resource]); err != nil {
			return fmt.Errorf("read init's resource limits: %w", err)
		}
	}
	if s.firstLimits == nil {
		s.firstLimits = &now
	}
	if now != *s.firstLimits {
		return errLimitsChanged
	}
	return nil
}
