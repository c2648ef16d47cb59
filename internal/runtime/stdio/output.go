package stdio

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxGathered and gatherTime bound what is held back to keep a long write to a file whole.
	maxGathered = 4 << 20
	gatherTime  = 250 * time.Millisecond
)

// An output passes one of the command's pipes to the caller's descriptor. Other
// processes may write there too, so it ends its own writes only where the
// command's ended.
//
// The bytes are always copied. If they were spliced, the command could change
// pages after they were passed on.
type output struct {
	from, to int
	// watched is to, if poll tells when its reader has left.
	watched int
	// stop becomes readable when the command has ended. A process that it left running may
	// still hold the pipe, so the copy then ends at lastCall, with the bytes that are owed: those in the pipe.
	stop     int
	lastCall time.Time
	stopped  bool
	owed     int
}

func newOutput(from, to *os.File, mode fs.FileMode, stop int) *output {
	out := &output{from: int(from.Fd()), to: int(to.Fd()), watched: none, stop: stop}
	if mode.Type() == fs.ModeNamedPipe || isStreamSocket(out.to) {
		out.watched = out.to
	}
	return out
}

// drain passes output on until the command has closed its pipe or ended, or the reader has left.
func (out *output) drain(mode fs.FileMode) error {
	if isFile(mode) {
		return out.copyToFile()
	}
	err := out.copyPages()
	if hungUp := mode&fs.ModeCharDevice != 0 && errors.Is(err, unix.EIO); hungUp {
		return io.EOF
	}
	return err
}

// unlessReaderLeft drops the errors in which a copy ends without any fault.
func unlessReaderLeft(err error) error {
	for _, usual := range []error{io.EOF, io.ErrClosedPipe, unix.EPIPE, unix.ECONNRESET} {
		if errors.Is(err, usual) {
			return nil
		}
	}
	return err
}

// await waits for output, and reports false if no more is to be copied. It returns EPIPE
// once the reader has left, so that the command's very next write fails.
func (out *output) await(patience time.Duration) (more bool, err error) {
	fds := []unix.PollFd{on(out.from, unix.POLLIN), on(out.watched, 0), on(out.stop, unix.POLLIN)}
	await(fds, patience)
	if fds[1].Revents != 0 {
		return false, unix.EPIPE
	}
	if fds[2].Revents == 0 || fds[0].Revents&unix.POLLHUP != 0 {
		return true, nil // with no writer left, the copy goes on to the pipe's end
	}
	if out.lastCall.IsZero() {
		out.lastCall = time.Now().Add(Afterglow)
	}
	if left := time.Until(out.lastCall); left > 0 && await(fds[:1], left) {
		return true, nil
	}
	if !out.stopped {
		out.stopped, out.owed = true, unread(out.from)
	}
	return out.owed > 0 && unread(out.from) > 0, nil
}

// copyToWriter is for a writer in this process.
func (out *output) copyToWriter(to io.Writer) error {
	if err := unix.SetNonblock(out.from, true); err != nil {
		return err
	}
	buffer := make([]byte, bufferSize)
	for {
		if more, err := out.await(forever); !more {
			return err
		}
		n, err := unix.Read(out.from, buffer)
		switch {
		case again(err):
			continue
		case err != nil:
			return err
		case n == 0:
			return io.EOF
		}
		out.owed -= n
		if _, err := to.Write(buffer[:n]); err != nil {
			return err
		}
	}
}

// copyPages is for a pipe, a socket or a device. A pipe keeps its bytes in pages,
// and never spreads a write of up to PIPE_BUF bytes over two. So such a write
// stays whole if ours end where a page did.
func (out *output) copyPages() error {
	pages := pageReader{pipe: out.from, size: os.Getpagesize()}
	defer pages.close()
	for {
		if more, err := out.await(forever); !more {
			return err
		}
		pieces, err := pages.read()
		for _, piece := range pieces {
			out.owed -= len(piece)
			if err := writeAll(out.to, piece, none); err != nil {
				return err
			}
		}
		if err != nil && !again(err) {
			return err
		}
	}
}

// copyToFile keeps writes of any length whole, as a file does. A read that empties
// the pipe ends where a write did, unless the pipe was full and the writer had to
// wait. In that case the rest is gathered first.
func (out *output) copyToFile() error {
	var held []byte
	var deadline time.Time
	for {
		patience := max(time.Until(deadline), 0)
		if len(held) == 0 {
			patience = forever
		}
		if more, _ := out.await(patience); !more { // a file has no reader that could leave
			return writeAll(out.to, held, none)
		}
		if len(held) == 0 {
			deadline = time.Now().Add(gatherTime)
		}
		size := capacity(out.from)
		held = slices.Grow(held, size)
		n, err := unix.Read(out.from, held[len(held):][:size])
		held = held[:len(held)+max(n, 0)]
		out.owed -= max(n, 0)

		whole := len(held)
		// A write starts a new page if it does not fit in the last, so a full pipe may be half empty.
		if mayBeCut := n > size/2; mayBeCut {
			if len(held) < maxGathered && time.Now().Before(deadline) {
				continue
			}
			whole, deadline = likelyEnd(held), time.Now().Add(gatherTime)
		}
		if err := writeAll(out.to, held[:whole], none); err != nil {
			return err
		}
		held = held[:copy(held, held[whole:])]
		if n == 0 {
			return io.EOF
		}
		if err != nil && !again(err) {
			return err
		}
	}
}

// likelyEnd guesses where the last whole write ends in output that never pauses:
// in text after the last line, and otherwise at the end.
func likelyEnd(data []byte) int {
	end := bytes.LastIndexByte(data, '\n') + 1
	if end == 0 || bytes.IndexByte(data, 0) >= 0 {
		return len(data)
	}
	return end
}
