package rootfs

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// A Shared root is one that another mount namespace can show. It has two unattached copies of it.
type Shared struct{ Shown, Anchored *os.File }

// Share copies the finished root. What is mounted in the root from now on appears in the copies too.
func Share() (s Shared, err error) {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""); err != nil {
		return s, fmt.Errorf("share the root: %w", err)
	}
	for _, file := range []**os.File{&s.Shown, &s.Anchored} {
		mount, err := unix.OpenTree(unix.AT_FDCWD, "/", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
		if err != nil {
			return s, fmt.Errorf("copy the root: %w", err)
		}
		*file = os.NewFile(uintptr(mount), "root")
	}
	return s, nil
}

// Show puts the root on path, in the calling thread's own namespace.
//
// gVisor's kernel works on the files through descriptors, from a namespace whose mounts it has dropped. There it could
// rename a protected file, or remove the name of a hidden one. So the second copy goes beneath an Anchor.
func (s Shared) Show(path string) error {
	var stage Root
	if err := stage.Anchor(); err != nil {
		return err
	}
	defer stage.anchor.Close()
	return errors.Join(attach(int(s.Shown.Fd()), unix.AT_FDCWD, path), attach(int(s.Anchored.Fd()), int(stage.anchor.Fd()), "."+path))
}
