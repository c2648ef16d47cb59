package bridge

import (
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/runtime/stdio"
)

// readable reports whether something is waiting to be read or accepted.
func readable(conn syscall.Conn) bool { return events(conn)&unix.POLLIN != 0 }

// events returns those that a reader would meet now. A closed conn has none.
func events(conn syscall.Conn) (found int16) {
	_ = stdio.Control(conn, func(fd int) error {
		fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
		_, _ = unix.Poll(fds, 0) // no handler can interrupt it, since init has none
		found = fds[0].Revents
		return nil
	})
	return found
}
