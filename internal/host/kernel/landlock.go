package kernel

import "golang.org/x/sys/unix"

// LandlockWithSockets is the first version of Landlock that can refuse a connection to a socket file.
const LandlockWithSockets = 9

// LandlockVersion returns the version of the running kernel's Landlock. The error is the system call's.
func LandlockVersion() (int, error) {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0, errno
	}
	return int(version), nil
}
