package hostfs

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Inherited returns a copy of a descriptor that the process was started with,
// for writing. The process's own are close-on-exec, and are refused.
func Inherited(fd int) (*os.File, error) {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	mode, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err != nil || flags&unix.FD_CLOEXEC != 0 || mode&unix.O_ACCMODE == unix.O_RDONLY {
		return nil, fmt.Errorf("descriptor %d is not open for writing; redirect it, as in %[1]d>FILE", fd)
	}
	copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(copied), fmt.Sprint("/dev/fd/", fd)), nil
}
