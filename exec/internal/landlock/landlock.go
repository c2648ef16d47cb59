// Package landlock repeats the mount plan as a Landlock ruleset, so that a flaw
// in the mounts alone does not open the host's files.
//
// It makes the calls itself because the ruleset is enforced in a forked child,
// where a library cannot run.
package landlock

import (
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/exec/internal/rootfs"
	"github.com/egressbox/egressbox/internal/hostfs"
)

const (
	read = unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_READ_DIR
	// onFiles is all that may be granted on something other than a directory.
	onFiles = unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_WRITE_FILE |
		unix.LANDLOCK_ACCESS_FS_TRUNCATE | unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
)

// handled returns what a kernel with this Landlock version can restrict.
func handled(version uintptr) (attr unix.LandlockRulesetAttr) {
	attr.Handled_access_fs = unix.LANDLOCK_ACCESS_FS_REFER<<1 - 1
	if version >= 3 {
		attr.Handled_access_fs |= unix.LANDLOCK_ACCESS_FS_TRUNCATE
	}
	if version >= 6 {
		attr.Scoped = unix.LANDLOCK_SCOPE_SIGNAL | unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET
	}
	if version >= 9 {
		attr.Handled_access_fs |= unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
	}
	return attr
}

// Ruleset returns the ruleset for the root that was built from plan and
// entered, or nil if the kernel has no usable Landlock.
func Ruleset(plan rootfs.Plan) (*os.File, error) {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 && errno != unix.ENOSYS && errno != unix.EOPNOTSUPP && errno != unix.EPERM { // the last from a container's filter
		return nil, fmt.Errorf("ask for Landlock's version: %w", errno)
	}
	// Version 1 forbids every rename between directories.
	if errno != 0 || version < 2 {
		return nil, nil
	}
	attr := handled(version)
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return nil, fmt.Errorf("create Landlock ruleset: %w", errno)
	}
	file := os.NewFile(ruleset, "landlock")
	err := allow(ruleset, "/", read)
	for _, entry := range plan.Entries {
		switch entry.Kind {
		case rootfs.Writable, rootfs.Overlay, rootfs.Private, rootfs.Device, rootfs.Terminals, rootfs.Proc:
			access := attr.Handled_access_fs
			if !entry.IsDir {
				access &= onFiles
			}
			if err == nil {
				err = allow(ruleset, entry.Dest, access)
			}
		}
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

func allow(ruleset uintptr, path string, access uint64) error {
	fd, err := hostfs.OpenAt(unix.AT_FDCWD, path, unix.O_PATH, 0)
	if err != nil {
		return fmt.Errorf("add Landlock rule for %s: %w", path, err)
	}
	defer unix.Close(fd)
	rule := unix.LandlockPathBeneathAttr{Allowed_access: access, Parent_fd: int32(fd)}
	_, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0)
	if errno != 0 {
		return fmt.Errorf("add Landlock rule for %s: %w", path, errno)
	}
	return nil
}
