// Package privilege makes a process started by sudo act as the invoker (promise 10: never root). Root is
// kept only as the saved uid, so a path is opened with the invoker's rights unless the code asks for more.
package privilege

import (
	"fmt"
	"os"
	"os/user"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// DropToInvoker makes every thread take the ids and groups of whoever ran
// sudo. It does nothing in any other case, or when called again.
func DropToInvoker() error {
	name := os.Getenv("SUDO_UID")
	if os.Geteuid() != 0 || name == "" || name == "0" {
		return nil
	}
	uid, uidErr := strconv.ParseUint(name, 10, 32)
	gid, gidErr := strconv.ParseUint(os.Getenv("SUDO_GID"), 10, 32)
	if uidErr != nil || gidErr != nil {
		return fmt.Errorf("SUDO_UID %q and SUDO_GID %q do not name the invoker; unset both to run as root", name, os.Getenv("SUDO_GID"))
	}
	groups := []int{int(gid)}
	if invoker, err := user.LookupId(name); err == nil {
		groups = append(groups, Groups(invoker)...)
		// sudo points HOME at root's, unless it is told to keep it.
		if root, err := user.LookupId("0"); err != nil || os.Getenv("HOME") == root.HomeDir || os.Getenv("HOME") == "" {
			if err := os.Setenv("HOME", invoker.HomeDir); err != nil {
				return err
			}
		}
	}
	err := syscall.Setgroups(groups)
	if err == nil {
		err = syscall.Setresgid(int(gid), int(gid), int(gid))
	}
	if err == nil {
		err = syscall.Setresuid(int(uid), int(uid), 0)
	}
	if err != nil {
		return fmt.Errorf("become the invoker of sudo, uid %d: %w", uid, err)
	}
	return nil
}

// Groups returns the groups that /etc/group lists for u.
func Groups(u *user.User) []int {
	names, _ := u.GroupIds() // fewer groups is less access
	var groups []int
	for _, name := range names {
		if gid, err := strconv.Atoi(name); err == nil {
			groups = append(groups, gid)
		}
	}
	return groups
}

// Root reports whether the process is root or can become root again.
func Root() bool {
	_, effective, saved := unix.Getresuid()
	return effective == 0 || saved == 0
}

// Sudo reports whether the calling thread acts as the invoker of sudo.
func Sudo() bool {
	_, effective, saved := unix.Getresuid()
	return effective != 0 && saved == 0
}

// AsRoot calls f, under sudo with root regained for the calling thread alone:
// goroutines that f starts remain the invoker.
func AsRoot(f func() error) error {
	if !Sudo() {
		return f()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	invoker := uintptr(os.Geteuid())
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, 0, 0, 0); errno != 0 {
		return fmt.Errorf("regain root: %w", errno)
	}
	defer func() {
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, invoker, invoker, 0); errno != 0 {
			panic(fmt.Sprintf("give up root: %v", errno))
		}
	}()
	return f()
}
