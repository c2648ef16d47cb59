package stdio

import (
	"io"
	"slices"

	"golang.org/x/sys/unix"
)

// maxPiece is the most that a Unix socket takes at once.
const maxPiece = 32 << 10

// A pageReader reads a pipe, and finds out where its pages end.
type pageReader struct {
	pipe   int
	size   int // of a page
	buffer []byte
	// through is a pipe with room for one page, so a splice into it moves exactly one.
	through []int
}

// read is called once poll finds the pipe ready. It returns what the pipe holds,
// in pieces that another pipe will divide only at the same places.
// A piece is one page that is partly filled, or several full ones.
func (r *pageReader) read() (pieces [][]byte, err error) {
	waiting, room := unread(r.pipe), capacity(r.pipe)
	r.buffer = slices.Grow(r.buffer[:0], 2*room)[:2*room] // the last page may grow meanwhile
	// There is nothing to find out if it all fits in one page, or if every page is full.
	if waiting <= r.size || waiting == room {
		return r.readPlain(waiting)
	}
	start, end := 0, 0
	for end < min(waiting, room) {
		n := r.readPage(r.buffer[end:])
		if n == 0 && end == 0 { // a container's filter may refuse splice
			return r.readPlain(waiting)
		}
		if n == 0 {
			break
		}
		if joins := n == r.size && (end-start)%r.size == 0 && end-start < maxPiece; !joins && end > start {
			pieces, start = append(pieces, r.buffer[start:end]), end
		}
		end += n
	}
	return append(pieces, r.buffer[start:end]), nil
}

// readPlain reads the bytes that were waiting, and none that have come since.
func (r *pageReader) readPlain(waiting int) ([][]byte, error) {
	n, err := unix.Read(r.pipe, r.buffer[:min(max(waiting, 1), len(r.buffer))])
	if n == 0 {
		return nil, io.EOF
	}
	return slices.Collect(slices.Chunk(r.buffer[:max(n, 0)], max(r.size, maxPiece))), err
}

// readPage returns 0 if it could not read one.
func (r *pageReader) readPage(buffer []byte) int {
	if r.through == nil {
		through := make([]int, 2)
		if err := unix.Pipe2(through, unix.O_CLOEXEC); err != nil {
			return 0
		}
		r.through = through
		resize(through[1], r.size)
	}
	n, err := unix.Splice(r.pipe, nil, r.through[1], nil, len(buffer), unix.SPLICE_F_NONBLOCK)
	read, _ := collect(r.through[0], buffer[:max(n, 0)], err)
	return read
}

func (r *pageReader) close() {
	for _, fd := range r.through {
		_ = unix.Close(fd)
	}
}
