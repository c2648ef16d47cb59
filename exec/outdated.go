package exec

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/host/privilege"
	"github.com/egressbox/egressbox/internal/runtime/native/pid1"
)

// Outdated returns a notice if the command was shown a file that the host had since replaced,
// and otherwise "". Call it after Wait.
func (p *Process) Outdated() string {
	var root int
	err := privilege.AsRoot(func() (err error) {
		root, err = unix.Openat(int(p.files[pid1.FileProc].Fd()), "1/root", unix.O_PATH|unix.O_CLOEXEC, 0)
		return err
	})
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ESRCH):
		return "" // init was killed, so the run has failed anyway
	case err != nil:
		return fmt.Sprintf("cannot tell whether the host replaced files during the run: open the sandbox's root: %v", err)
	}
	defer unix.Close(root)
	return p.watch.Outdated(root)
}
