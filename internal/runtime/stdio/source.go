package stdio

import (
	"bytes"
	"errors"
	"io"
	"io/fs"

	"golang.org/x/sys/unix"
)

// errMoved means that another process has read from a source.
var errMoved = errors.New("the input has moved on")

// A source is input that can be looked at without using it up. No method waits.
type source interface {
	// look returns bytes that follow lent, at most bufferSize with it. It returns
	// errMoved if the input no longer starts with lent, and io.EOF if it is at its end.
	look(lent []byte) ([]byte, error)
	// take uses up the start of the input, and returns errMoved if that was not read.
	take(read []byte) error
}

// A fileSource is a file, whose offset other processes may share.
type fileSource struct {
	fd     int
	offset int64 // where the lent bytes start
	buffer []byte
}

func (f *fileSource) look(lent []byte) ([]byte, error) {
	offset, err := unix.Seek(f.fd, 0, io.SeekCurrent)
	if err != nil {
		return nil, err
	}
	if len(lent) > 0 && offset != f.offset {
		return nil, errMoved
	}
	f.offset = offset
	n, err := unix.Pread(f.fd, f.buffer[len(lent):], offset+int64(len(lent)))
	if err != nil {
		return nil, err
	}
	if n+len(lent) == 0 {
		return nil, io.EOF
	}
	return f.buffer[len(lent):][:n], nil
}

func (f *fileSource) take(read []byte) error {
	offset, err := unix.Seek(f.fd, int64(len(read)), io.SeekCurrent)
	f.offset += int64(len(read))
	if err == nil && offset != f.offset {
		return errMoved
	}
	return err
}

// A queueSource is a pipe or a socket. It has no offset, so only its content
// shows that another process has read from it.
type queueSource struct {
	peek, read func([]byte) (int, error)
	buffer     []byte
}

func (q *queueSource) look(lent []byte) ([]byte, error) {
	n, err := q.peek(q.buffer)
	switch {
	case errors.Is(err, unix.EINTR):
		return nil, err
	case !bytes.HasPrefix(q.buffer[:max(n, 0)], lent):
		return nil, errMoved
	case err != nil:
		return nil, err
	case n == 0:
		return nil, io.EOF
	}
	return q.buffer[len(lent):n], nil
}

func (q *queueSource) take(read []byte) error {
	for len(read) > 0 {
		n, err := q.read(q.buffer[:len(read)])
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if n <= 0 || !bytes.HasPrefix(read, q.buffer[:n]) {
			return errMoved
		}
		read = read[n:]
	}
	return nil
}

func socketSource(fd int) source {
	receive := func(flags int) func([]byte) (int, error) {
		return func(buffer []byte) (int, error) {
			n, _, err := unix.Recvfrom(fd, buffer, flags|unix.MSG_DONTWAIT)
			return n, err
		}
	}
	return &queueSource{peek: receive(unix.MSG_PEEK), read: receive(0), buffer: make([]byte, bufferSize)}
}

// pipeSource reads through a second pipe. tee needs one, and splice, unlike
// read, can be told not to wait without a change to the caller's descriptor.
func pipeSource(fd int, through [2]int) source {
	return &queueSource{
		peek: func(buffer []byte) (int, error) {
			n, err := unix.Tee(fd, through[1], len(buffer), unix.SPLICE_F_NONBLOCK)
			return collect(through[0], buffer[:max(n, 0)], err)
		},
		read: func(buffer []byte) (int, error) {
			n, err := unix.Splice(fd, nil, through[1], nil, len(buffer), unix.SPLICE_F_NONBLOCK)
			return collect(through[0], buffer[:max(n, 0)], err)
		},
		buffer: make([]byte, bufferSize),
	}
}

// collect fills buffer with what tee or splice has just put in a pipe, unless that call failed with err.
func collect(pipe int, buffer []byte, err error) (int, error) {
	filled := 0
	for err == nil && filled < len(buffer) {
		var n int
		n, err = unix.Read(pipe, buffer[filled:])
		filled += max(n, 0)
	}
	return filled, err
}

// isFile is true of a disk too.
func isFile(mode fs.FileMode) bool { return mode.IsRegular() || mode.Type() == fs.ModeDevice }
