// Package landlock repeats the mount plan as a Landlock ruleset, so that a flaw
// in the mounts alone does not open the host's files.
//
// It makes the calls itself because only one thread is restricted, and libraries restrict them all.
package landlock

import (
	"errors"
	"fmt"
	"math"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/base/plan"
	"github.com/egressbox/egressbox/internal/host/hostfs"
	"github.com/egressbox/egressbox/internal/host/kernel"
)

const (
	read = unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_READ_DIR
	// onFiles is all that may be granted on something other than a directory.
	onFiles = unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_WRITE_FILE |
		unix.LANDLOCK_ACCESS_FS_TRUNCATE | unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
)

// firstUsable is the first version that allows a rename between directories.
const firstUsable = 2

// handled returns what a kernel with this Landlock version can restrict.
func handled(version int) (attr unix.LandlockRulesetAttr) {
	attr.Handled_access_fs = unix.LANDLOCK_ACCESS_FS_REFER<<1 - 1 // every right up to and including REFER
	if version >= 3 {
		attr.Handled_access_fs |= unix.LANDLOCK_ACCESS_FS_TRUNCATE
	}
	if version >= 6 {
		attr.Scoped = unix.LANDLOCK_SCOPE_SIGNAL | unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET
	}
	if version >= kernel.LandlockWithSockets {
		attr.Handled_access_fs |= unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
	}
	return attr
}

// kernelVersion returns 0 if the kernel has no Landlock.
func kernelVersion() (int, error) {
	version, err := kernel.LandlockVersion()
	// EPERM is from a container's filter.
	if err == nil || errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EPERM) {
		return version, nil
	}
	return 0, fmt.Errorf("ask for Landlock's version: %w", err)
}

// GuardsSockets reports whether Landlock can keep a command from connecting to the host's sockets.
func GuardsSockets() (bool, error) {
	version, err := kernelVersion()
	return version >= kernel.LandlockWithSockets, err
}

// Usable reports whether RestrictThread has an effect on this kernel.
func Usable() bool {
	version, _ := kernelVersion()
	return version >= firstUsable
}

// A Ruleset confines threads to a root. It is nil, and does nothing, if the kernel has no usable Landlock.
type Ruleset struct{ fd uintptr }

// New returns the ruleset for the root that was built from the plan and entered. It lasts as long as the process.
func New(planned plan.Plan) (*Ruleset, error) {
	version, err := kernelVersion()
	switch {
	case err != nil:
		return nil, err
	case planned.SocketsGuarded && version < kernel.LandlockWithSockets:
		return nil, errors.New("the root was planned for a Landlock that guards sockets, and init cannot use it")
	case version < firstUsable, planned.Nested && handled(version).Scoped == 0:
		return nil, nil
	}
	attr := handled(version)
	if planned.Nested {
		attr.Handled_access_fs = 0 // any rule for files forbids every mount, so only the scopes are left
	}
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return nil, fmt.Errorf("create Landlock ruleset: %w", errno)
	}
	if planned.Nested {
		return &Ruleset{ruleset}, nil
	}
	onRoot := uint64(read)
	if planned.Root.Writable() {
		onRoot = attr.Handled_access_fs & accessTo(plan.Entry{Kind: plan.Private, IsDir: true})
	}
	err = allow(ruleset, "/", onRoot)
	for _, entry := range planned.Entries {
		if err == nil && entry.Kind.TakesWrites() {
			err = allow(ruleset, entry.Dest, attr.Handled_access_fs&accessTo(entry))
		}
	}
	return &Ruleset{ruleset}, err
}

// RestrictThread confines the calling thread, and all that it forks.
func (r *Ruleset) RestrictThread() error {
	if r == nil {
		return nil
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, r.fd, 0, 0); errno != 0 {
		return fmt.Errorf("enforce Landlock: %w", errno)
	}
	return nil
}

// accessTo returns the rights on an entry that takes writes. What is mounted below it has them too.
func accessTo(entry plan.Entry) uint64 {
	access := uint64(math.MaxUint64)
	if entry.Kind != plan.Writable {
		// Only --rw leads to a socket of the host's. The command needs no right to reach its own.
		access &^= unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
	}
	if !entry.IsDir {
		access &= onFiles
	}
	return access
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
