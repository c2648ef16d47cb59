package stdio

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// The kernel does not tell of every read, by the command or by another reader of
// the caller's input. So lent bytes are looked at again: soon, and then less and less often.
const (
	firstLook = 20 * time.Microsecond
	lastLook  = 20 * time.Millisecond
)

var (
	errShared = errors.New("another process read from it at the same time, so bytes may have been repeated or lost; " +
		"give each reader its own input, or this one </dev/null")
	errCannotLend = errors.New("the input cannot be looked at without using it up")
)

// An input passes the caller's input to the command's pipe.
//
// Nothing tells whether the command wants any. So the bytes are only lent: the
// pipe gets a copy, and they are taken from the caller once the command has read
// them. A `while read` loop around egressbox so keeps its lines.
type input struct {
	from, to, stop int
	mode           fs.FileMode

	source source
	// messages is set for a socket from which only a whole message can be taken.
	messages bool
	// lent is in the command's pipe, or was, and is still in the source.
	lent []byte
}

// feed passes input on until it ends, the command closes its pipe, or stop is
// readable. It returns an error if the command did not get the right bytes.
func feed(from *os.File, mode fs.FileMode, to *os.File, stop int) error {
	defer to.Close()
	in := &input{from: int(from.Fd()), to: int(to.Fd()), stop: stop, mode: mode}
	if !in.awaitSource() {
		return nil
	}
	switch {
	case isFile(mode):
		in.source = &fileSource{fd: in.from, buffer: make([]byte, bufferSize)}
	case mode.Type() == fs.ModeSocket:
		in.source, in.messages = socketSource(in.from), !isStreamSocket(in.from)
	case mode.Type() == fs.ModeNamedPipe:
		var through [2]int
		if err := unix.Pipe2(through[:], unix.O_CLOEXEC); err != nil {
			return err
		}
		defer unix.Close(through[0])
		defer unix.Close(through[1])
		in.source = pipeSource(in.from, through)
	default:
		return in.copy()
	}
	switch err := in.lend(); {
	case errors.Is(err, errCannotLend):
		return in.copy()
	case errors.Is(err, errMoved):
		return cmp.Or(in.copy(), errShared)
	default:
		return err
	}
}

// lend returns errMoved if the command has read bytes that another process read too.
func (in *input) lend() error {
	for patience := firstLook; ; patience = min(2*patience, lastLook) {
		more, err := in.source.look(in.lent)
		switch {
		case errors.Is(err, errMoved):
			if err := in.withdraw(); err != nil {
				return err
			}
		case errors.Is(err, io.EOF):
			return nil
		case err == nil:
			if in.offer(more) {
				patience = firstLook
			}
		case again(err) || len(in.lent) > 0: // a lasting error comes again
		case in.mode.Type() == fs.ModeSocket && (errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.EINVAL)):
			return nil // a socket that listens, or was never connected, has no input
		case in.mode.Type() == fs.ModeSocket:
			// A pipe cannot pass on a reset, so the command takes a part of its input for the whole.
			return err
		default:
			// A container's filter may refuse tee, and some of the kernel's files have no offset.
			return errCannotLend
		}
		open := in.awaitCommand(patience)
		if err := in.settle(!open); err != nil || !open {
			return err
		}
	}
}

// offer lends more bytes, and reports whether the pipe took any.
func (in *input) offer(more []byte) bool {
	if len(more) == 0 {
		return false
	}
	resize(in.to, bufferSize)
	n, _ := unix.Write(in.to, more) // if the pipe is closed, awaitCommand finds out
	in.lent = append(in.lent, more[:max(n, 0)]...)
	return n > 0
}

// awaitCommand waits until there may be something to do. It reports false if
// the command has ended or closed its pipe.
func (in *input) awaitCommand(patience time.Duration) bool {
	left := unread(in.to)
	if len(in.lent) == 0 && left == 0 {
		return in.awaitSource()
	}
	// A read wakes a writer only if the pipe was full, so make it as small as will do.
	resize(in.to, max(left, 1))
	fds := []unix.PollFd{on(in.stop, unix.POLLIN), on(in.to, unix.POLLOUT)}
	if await(fds, 0) {
		fds[1].Events = 0
		if left == 0 || unread(in.to) < left { // it has read already
			patience = 0
		}
	}
	await(fds, patience)
	return fds[0].Revents == 0 && fds[1].Revents&unix.POLLERR == 0
}

// awaitSource waits for input. It reports false if the command has ended or closed its pipe.
func (in *input) awaitSource() bool {
	fds := []unix.PollFd{on(in.stop, unix.POLLIN), on(in.to, 0), on(in.from, unix.POLLIN)}
	await(fds, forever)
	return fds[0].Revents == 0 && fds[1].Revents == 0
}

// settle takes from the source what the command has read. The command can write
// to its own pipe, but that only makes it seem to have read less.
func (in *input) settle(last bool) error {
	read := len(in.lent) - unread(in.to)
	if read <= 0 || in.messages && read < len(in.lent) && !last {
		return nil
	}
	err := in.source.take(in.lent[:read])
	in.lent = in.lent[:copy(in.lent, in.lent[read:])]
	return err
}

// withdraw empties the command's pipe of bytes that have gone to another reader.
// It returns errMoved if it came too late.
func (in *input) withdraw() error {
	// A read end that stayed open would hide that the command has closed its own.
	pipe, err := unix.Open("/proc/self/fd/"+strconv.Itoa(in.to), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(pipe)
	if n, _ := unix.Read(pipe, in.lent); n < len(in.lent) {
		return errMoved
	}
	in.lent = in.lent[:0]
	return nil
}

// copy is for input that cannot be lent. It reads ahead of the command.
func (in *input) copy() error {
	resize(in.to, bufferSize)
	buffer := make([]byte, bufferSize)
	for in.awaitSource() {
		n, err := unix.Read(in.from, buffer)
		if again(err) {
			continue
		}
		// Terminals end in errors, and EBADF is how a caller gives no input.
		if err != nil && isFile(in.mode) && !errors.Is(err, unix.EBADF) {
			return err
		}
		if n <= 0 || writeAll(in.to, buffer[:n], in.stop) != nil {
			break
		}
	}
	return nil
}
