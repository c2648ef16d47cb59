package bridge

import (
	"bytes"
	"cmp"
	"errors"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/initrpc"
	"github.com/egressbox/egressbox/internal/runtime/stdio"
)

// On a pipe of the host's, gVisor ends a write once the pipe is full, where Linux would wait. Many programs, python -u
// among them, then drop the rest without a word. So a command writes to pipes of gVisor's own, and the guest init copies.

const (
	// pipeSize lets one read empty a pipe, and so end where a write did.
	pipeSize = 64 << 10
	// wholeWrite is PIPE_BUF: a write up to this size does not mix with another's.
	wholeWrite = 4096
)

// Outputs are the pipes of one command. The zero value has none.
type Outputs struct {
	mu    sync.Mutex
	pumps []*pump
}

// A pump copies from one of gVisor's pipes to one of the host's.
type pump struct {
	from, to *os.File

	mu      sync.Mutex
	changed *sync.Cond
	// taken counts the bytes that were read, and passed those that were written.
	taken, passed int
	ended         bool
}

// Add takes over the write end of a pipe of the host's, and returns the one for the command.
func (o *Outputs) Add(host *os.File) (*os.File, error) {
	defer host.Close()
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	p := &pump{}
	p.changed = sync.NewCond(&p.mu)
	from, inner := os.NewFile(uintptr(ends[0]), "pipe"), os.NewFile(uintptr(ends[1]), "pipe")
	defer from.Close()
	var fromErr, toErr error
	p.from, fromErr = stdio.Interruptible(from)
	p.to, toErr = stdio.Interruptible(host)
	if err := errors.Join(fromErr, toErr); err != nil {
		initrpc.CloseAll([]*os.File{p.from, p.to, inner})
		return nil, err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.pumps = append(o.pumps, p)
	go p.watchReader()
	go func() {
		p.run()
		o.mu.Lock()
		defer o.mu.Unlock()
		o.pumps = slices.DeleteFunc(o.pumps, func(other *pump) bool { return other == p })
	}()
	return inner, nil
}

// Flush returns once all that has been written so far is in the host's pipes, or their readers have left.
func (o *Outputs) Flush() {
	o.mu.Lock()
	pumps := slices.Clone(o.pumps)
	o.mu.Unlock()
	for _, p := range pumps {
		p.mu.Lock()
		for owed := p.taken + stdio.Unread(p.from); p.passed < owed && !p.ended; {
			p.changed.Wait()
		}
		p.mu.Unlock()
	}
}

var buffers = sync.Pool{New: func() any { return new([pipeSize]byte) }}

// run ends by closing both pipes, so an end of file and a broken pipe each reach the other side.
func (p *pump) run() {
	buffer := buffers.Get().(*[pipeSize]byte)
	defer buffers.Put(buffer)
	for more := true; more; {
		data := p.take(buffer[:])
		more = len(data) > 0 && writeByLines(p.to, data) == nil
		p.mu.Lock()
		p.passed, p.ended = p.taken, !more
		p.changed.Broadcast()
		p.mu.Unlock()
	}
	_, _ = p.from.Close(), p.to.Close()
}

// watchReader ends the copy when the host's reader leaves, since a program such as tail waits for that without writing.
func (p *pump) watchReader() {
	if raw, err := p.to.SyscallConn(); err == nil {
		_ = raw.Read(func(uintptr) bool { return events(p.to)&unix.POLLERR != 0 })
		_ = p.from.Close()
	}
}

// take reads under the lock, so that Flush finds each byte either taken or in the pipe. It returns nothing at the end.
func (p *pump) take(buffer []byte) (data []byte) {
	raw, err := p.from.SyscallConn()
	if err != nil {
		return nil
	}
	_ = raw.Read(func(fd uintptr) bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		n, err := unix.Read(int(fd), buffer)
		data = buffer[:max(n, 0)]
		p.taken += len(data)
		return !errors.Is(err, unix.EAGAIN)
	})
	return data
}

// writeByLines keeps lines whole where several runs share one output.
func writeByLines(to *os.File, data []byte) error {
	for len(data) > 0 {
		size := len(data)
		if size > wholeWrite {
			size = cmp.Or(bytes.LastIndexByte(data[:wholeWrite], '\n')+1, size)
		}
		if _, err := to.Write(data[:size]); err != nil {
			return err
		}
		data = data[size:]
	}
	return nil
}
