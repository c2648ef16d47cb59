package stdio

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// bufferSize is what a pipe holds by default.
	bufferSize = 64 << 10
	// forever is the patience of a wait that has no time limit.
	forever time.Duration = -1
	// none stands for a descriptor that is not waited for.
	none = -1
)

// on says what to wait for on fd. An error or a hang-up always ends the wait.
func on(fd int, events int16) unix.PollFd { return unix.PollFd{Fd: int32(fd), Events: events} }

// await waits for one of fds, and reports false if its patience ran out first.
func await(fds []unix.PollFd, patience time.Duration) bool {
	var timeout *unix.Timespec
	if patience != forever {
		timeout = new(unix.NsecToTimespec(patience.Nanoseconds()))
	}
	for {
		if n, err := unix.Ppoll(fds, timeout, nil); !again(err) {
			return n > 0
		}
	}
}

// writeAll writes data, even to a descriptor that does not block. It gives up,
// with ECANCELED, once stop is readable.
func writeAll(fd int, data []byte, stop int) error {
	for len(data) > 0 {
		n, err := unix.Write(fd, data)
		if err == nil {
			data = data[n:]
			continue
		}
		if !again(err) {
			return err
		}
		fds := []unix.PollFd{on(stop, unix.POLLIN), on(fd, unix.POLLOUT)}
		await(fds, forever)
		if fds[0].Revents != 0 {
			return unix.ECANCELED
		}
	}
	return nil
}

func again(err error) bool { return errors.Is(err, unix.EINTR) || errors.Is(err, unix.EAGAIN) }

// unread returns the number of bytes in a pipe.
func unread(pipe int) int {
	n, _ := unix.IoctlGetUint32(pipe, unix.TIOCINQ)
	return int(n)
}

// capacity returns the most that a pipe can hold.
func capacity(pipe int) int {
	size, err := unix.FcntlInt(uintptr(pipe), unix.F_GETPIPE_SZ, 0)
	if err != nil {
		return bufferSize
	}
	return size
}

// resize changes a pipe's capacity to the next power of two pages. The kernel
// refuses if the pipe holds more than that, or the user's pipes are over their quota.
func resize(pipe, size int) bool {
	_, err := unix.FcntlInt(uintptr(pipe), unix.F_SETPIPE_SZ, size)
	return err == nil
}

func isStreamSocket(fd int) bool {
	kind, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	return err == nil && kind == unix.SOCK_STREAM
}
