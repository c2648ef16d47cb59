package relay

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A flow holds a buffer or a pipe only from the moment its source is readable
// until its destination has taken the bytes. Flows whose destination has stalled
// can use up the large ones; the others then carry on with small buffers.
const (
	largeBuffer     = 64 << 10 // holds any datagram
	smallBuffer     = 2 << 10
	maxLargeBuffers = 128

	// maxPipes, each of maxSplice bytes, keeps a run far below the pipe memory that
	// the kernel allows a user (64 MiB), past which all that user's new pipes shrink.
	maxPipes = 4

	// Up to maxIdle of each kind are kept for the next flow, for up to idleTime:
	// a user's many quiet runs must not hold that allowance either.
	maxIdle  = 4
	idleTime = 100 * time.Millisecond
)

// A pool lends out at most limit items.
type pool[T any] struct {
	limit   int
	create  func() *T // nil if it cannot
	destroy func(*T)

	mu     sync.Mutex
	idle   []*T
	lent   int
	expiry *time.Timer // set while a clear is due
}

// get returns nil if there is none to be had.
func (p *pool[T]) get() (item *T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := len(p.idle); n > 0 {
		item, p.idle = p.idle[n-1], p.idle[:n-1]
	} else if p.lent < p.limit {
		item = p.create()
	}
	if item != nil {
		p.lent++
	}
	return item
}

func (p *pool[T]) put(item *T, reusable bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lent--
	if !reusable || len(p.idle) == maxIdle {
		p.destroy(item)
		return
	}
	if p.idle = append(p.idle, item); p.expiry == nil {
		p.expiry = time.AfterFunc(idleTime, p.clear)
	}
}

// clear destroys the idle items.
func (p *pool[T]) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, item := range p.idle {
		p.destroy(item)
	}
	p.idle, p.expiry = nil, nil
}

type buffer [largeBuffer]byte

func newBufferPool() *pool[buffer] {
	var spare sync.Pool // spares the collector when more than maxIdle flows are busy
	return &pool[buffer]{
		limit: maxLargeBuffers,
		create: func() *buffer {
			if b, ok := spare.Get().(*buffer); ok {
				return b
			}
			return new(buffer)
		},
		destroy: func(b *buffer) { spare.Put(b) },
	}
}

type pipe struct{ r, w int }

func newPipePool() *pool[pipe] {
	return &pool[pipe]{
		limit: maxPipes,
		create: func() *pipe {
			var fds [2]int
			if unix.Pipe2(fds[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil {
				return nil
			}
			_, _ = unix.FcntlInt(uintptr(fds[0]), unix.F_SETPIPE_SZ, maxSplice) // a smaller pipe is only slower
			return &pipe{r: fds[0], w: fds[1]}
		},
		destroy: func(p *pipe) {
			unix.Close(p.r)
			unix.Close(p.w)
		},
	}
}
