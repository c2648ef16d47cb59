package stdio

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	bufferSize = 64 << 10
	// lentPages is how much of a pipe is lent before the command counts as its reader.
	lentPages = 16
)

// feed copies the caller's input to the command's pipe until stop is readable.
// What the command leaves unread stays with the caller where that is possible,
// so that a `while read` loop around egressbox keeps its lines.
// It returns an error if a file could not be read to its end.
func feed(from *os.File, mode fs.FileMode, to *os.File, stop int) error {
	defer to.Close()
	source, sink := int(from.Fd()), int(to.Fd())
	if mode&fs.ModeNamedPipe != 0 && !lend(source, sink, stop) {
		return nil
	}
	var buffer, pending []byte
	taken := 0
	if mode.IsRegular() {
		// The write end is closed at the end of the file; a read end counts what is left.
		kept, err := unix.Open("/proc/self/fd/"+strconv.Itoa(sink), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err == nil {
			defer func() {
				_ = to.Close()
				ready(-1, 0, stop)
				// The command can write to its own pipe, so the count is not to be trusted.
				_, _ = from.Seek(-int64(min(taken, len(pending)+unread(kept))), io.SeekCurrent)
				_ = unix.Close(kept)
			}()
		}
	}
	for len(pending) == 0 && ready(source, unix.POLLIN, stop) {
		if buffer == nil {
			buffer = make([]byte, bufferSize)
		}
		n, err := unix.Read(source, buffer)
		if n <= 0 && !again(err) {
			// Sockets and terminals end in errors, and EBADF is how a caller gives no input.
			if mode.IsRegular() && !errors.Is(err, unix.EBADF) {
				return err
			}
			return nil
		}
		taken += max(n, 0)
		pending = writeAll(sink, buffer[:max(n, 0)], stop)
	}
	return nil
}

// lend shows the command the start of a pipe a page at a time, and takes from
// the source only what it has read. It reports whether there may be more.
func lend(source, sink, stop int) bool {
	page := os.Getpagesize()
	// A pipe of one page is writable exactly when it is empty.
	if _, err := unix.FcntlInt(uintptr(sink), unix.F_SETPIPE_SZ, page); err != nil {
		return true
	}
	taken := make([]byte, page)
	for range lentPages {
		if !ready(source, unix.POLLIN, stop) {
			return false
		}
		lent, err := unix.Tee(source, sink, page, unix.SPLICE_F_NONBLOCK)
		if lent <= 0 && !again(err) {
			return err != nil && !errors.Is(err, unix.EPIPE) // where tee is refused, a copy still works
		}
		more := ready(sink, unix.POLLOUT, stop)
		left := unread(sink)
		if read := int(lent) - left; read > 0 && unread(source) > 0 {
			_, _ = unix.Read(source, taken[:read])
		}
		if !more || left > 0 {
			return false
		}
	}
	_, _ = unix.FcntlInt(uintptr(sink), unix.F_SETPIPE_SZ, bufferSize)
	return true
}

// writeAll writes to a non-blocking descriptor, and returns what it could not.
func writeAll(fd int, data []byte, stop int) []byte {
	for len(data) > 0 {
		n, err := unix.Write(fd, data)
		if err != nil && (!again(err) || !ready(fd, unix.POLLOUT, stop)) {
			break
		}
		data = data[max(n, 0):]
	}
	return data
}

// ready waits for an event on fd, and reports false if stop came first.
func ready(fd int, events int16, stop int) bool {
	fds := []unix.PollFd{{Fd: int32(stop), Events: unix.POLLIN}, {Fd: int32(fd), Events: events}}
	for {
		if _, err := unix.Poll(fds, -1); !again(err) {
			return err == nil && fds[0].Revents == 0
		}
	}
}

func again(err error) bool { return errors.Is(err, unix.EINTR) || errors.Is(err, unix.EAGAIN) }

// unread returns the number of bytes in a pipe.
func unread(pipe int) int {
	n, _ := unix.IoctlGetUint32(pipe, unix.TIOCINQ)
	return int(n)
}
