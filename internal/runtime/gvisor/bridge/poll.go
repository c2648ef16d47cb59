package bridge

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// control calls use with the descriptor, which stays open meanwhile and keeps its blocking mode.
func control(conn syscall.Conn, use func(fd int) error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var useErr error
	err = raw.Control(func(fd uintptr) { useErr = use(int(fd)) })
	return errors.Join(err, useErr)
}

// readable reports whether something is waiting to be read or accepted.
func readable(conn syscall.Conn) bool { return events(conn)&unix.POLLIN != 0 }

// events returns those that a reader would meet now. A closed conn has none.
func events(conn syscall.Conn) (found int16) {
	_ = control(conn, func(fd int) error {
		fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
		_, _ = unix.Poll(fds, 0) // no handler can interrupt it, since init has none
		found = fds[0].Revents
		return nil
	})
	return found
}
