package rootfs

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Anchor keeps every mount point of the root a mount point in the namespaces that commands make.
// It must follow DropHost.
//
// The kernel refuses to rename or remove a mount point only to a process in whose own namespace it is one. A command
// could copy the namespace, pivot, unmount the old root, and then replace .git/config through a descriptor that it had kept.
// So a copy is mounted on the root, and used in its place. The original goes into each new
// namespace beneath that namespace's root, where no path leads and nothing can be unmounted.
func (r *Root) Anchor() (err error) {
	if r.anchor, err = os.OpenFile("/", unix.O_PATH, 0); err != nil {
		return err
	}
	top, err := Clone(unix.AT_FDCWD, "/", 0)
	if err != nil {
		return err
	}
	defer unix.Close(top)
	if err = attach(top, unix.AT_FDCWD, "/"); err == nil {
		err = unix.Fchdir(top)
	}
	if err == nil {
		err = unix.Chroot(".")
	}
	if err != nil {
		return fmt.Errorf("mount a copy of the root on it: %w", err)
	}
	return nil
}
