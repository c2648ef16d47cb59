package relay

import (
	"errors"
	"io"
	"math"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// spliceFrom is the read size from which a flow counts as bulk. Below it a
	// copy is cheaper than the pipe's bookkeeping.
	spliceFrom = 8 << 10
	maxSplice  = 1 << 20
)

// errWrite stands for any failure of the destination. Its kind does not matter:
// the source is reset.
var errWrite = errors.New("the destination took no more")

// A pump moves one direction of a flow.
//
// Its system calls are raw: the sockets never block, and announcing each call
// to the Go scheduler would wake another thread for every message.
type pump struct {
	flow     *flow
	src, dst *end
	up       bool // from the command to the outside

	// What the last read left for the write: bytes in data, or n bytes in pipe.
	large *buffer
	data  []byte
	pipe  *pipe
	n     int
	errno unix.Errno
	bulk  bool
}

// run returns nil once the source has ended in an orderly way.
func (p *pump) run() error {
	defer p.release()
	read, write := p.read, p.write // bound once, since a method value allocates
	for {
		if err := p.fill(read); err != nil {
			return err
		}
		if err := p.flow.ctx.Err(); err != nil {
			return err // cut, though the sockets may not be reset yet
		}
		if p.n == 0 {
			return p.flow.ended(p.up)
		}
		p.bulk = p.n >= spliceFrom
		var refusal error
		if p.pipe == nil {
			p.data, refusal = p.flow.inspect(p.up, p.data)
			p.n = len(p.data)
		} else if p.flow.check != nil {
			p.flow.check.Skipped(p.up, p.n)
		}
		if err := p.drain(write); err != nil && refusal == nil {
			return err
		}
		if refusal != nil {
			return refusal
		}
		p.release()
	}
}

func (p *pump) fill(read func(uintptr) bool) error {
	if p.src.tls == nil {
		if err := p.src.raw.Read(read); err != nil {
			return err
		}
		if p.errno != 0 {
			return p.errno
		}
		return nil
	}
	// TLS gives no warning of data, so this wait holds a buffer: a small one, unless the flow is bulk.
	var err error
	buf := p.buffer(p.bulk)
	p.bulk = false
	if p.n, err = p.src.tls.Read(buf); p.n > 0 || errors.Is(err, io.EOF) {
		p.data, err = buf[:p.n], nil
	}
	return err
}

func (p *pump) buffer(large bool) []byte {
	if large {
		p.large = p.flow.relay.buffers.get()
	}
	if p.large == nil {
		return make([]byte, smallBuffer)
	}
	return p.large[:]
}

// read tries to take bytes from the source, and holds nothing if there are none.
func (p *pump) read(fd uintptr) (done bool) {
	limit := int64(math.MaxInt64)
	if p.bulk && p.flow.check != nil {
		limit = p.flow.check.Unseen(p.up)
	}
	if p.bulk && limit >= spliceFrom && p.dst.tls == nil {
		p.pipe = p.flow.relay.pipes.get()
	}
	if p.pipe != nil {
		p.n, p.errno = splice(fd, uintptr(p.pipe.w), int(min(limit, maxSplice)))
		if p.n > 0 {
			return true
		}
		// Splice stops at urgent data, and cannot tell that from the end or
		// from an empty queue. A plain read steps over it.
		p.release()
		if p.errno != 0 && p.errno != unix.EAGAIN {
			return true
		}
	}
	buf := p.buffer(true)
	p.n, p.errno = transfer(unix.SYS_RECVFROM, fd, buf)
	p.data = buf[:p.n]
	if p.errno == unix.EAGAIN {
		p.release()
		return false
	}
	return true
}

// drain writes what fill read, as far as the upload budget reaches.
func (p *pump) drain(write func(uintptr) bool) error {
	if p.n == 0 {
		return nil
	}
	if err := p.flow.clear(); err != nil {
		return err
	}
	wanted := p.n
	granted := p.flow.charge(p.up, wanted)
	var err error
	if p.dst.tls != nil {
		_, err = p.dst.tls.Write(p.data[:granted])
	} else {
		p.n = granted
		err = p.dst.raw.Write(write)
		p.n += wanted - granted // still in the pipe, which is then not reused
	}
	switch {
	case granted < wanted:
		return errBudget
	case err != nil || p.errno != 0:
		return errWrite
	}
	return nil
}

func (p *pump) write(fd uintptr) (done bool) {
	for p.n > 0 {
		var n int
		if p.pipe != nil {
			n, p.errno = splice(uintptr(p.pipe.r), fd, p.n)
		} else {
			n, p.errno = transfer(unix.SYS_SENDTO, fd, p.data[:p.n])
			p.data = p.data[n:]
		}
		if p.errno != 0 {
			return p.errno != unix.EAGAIN
		}
		p.n -= n
	}
	return true
}

func (p *pump) release() {
	if p.large != nil {
		p.flow.relay.buffers.put(p.large, true)
	}
	if p.pipe != nil {
		p.flow.relay.pipes.put(p.pipe, p.n == 0)
	}
	p.large, p.data, p.pipe = nil, nil, nil
}

// transfer is recvfrom or sendto, which skip the file layer that read and write pass through.
func transfer(call, fd uintptr, p []byte) (int, unix.Errno) {
	for {
		n, _, errno := unix.RawSyscall6(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), unix.MSG_NOSIGNAL, 0, 0)
		if errno == 0 {
			return int(n), 0
		}
		if errno != unix.EINTR {
			return 0, errno
		}
	}
}

func splice(from, to uintptr, limit int) (int, unix.Errno) {
	for {
		n, _, errno := unix.RawSyscall6(unix.SYS_SPLICE, from, 0, to, 0, uintptr(limit), unix.SPLICE_F_NONBLOCK)
		if errno == 0 {
			return int(n), 0
		}
		if errno != unix.EINTR {
			return 0, errno
		}
	}
}
