package relay

import (
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// maxFlushPoll bounds the pause between looks at a draining send queue. The
// kernel has no event for "everything was sent".
const maxFlushPoll = 50 * time.Millisecond

// An end is one of the two connections of a flow.
type end struct {
	tcp  *net.TCPConn
	raw  syscall.RawConn
	tls  *tls.Conn  // set if the bytes travel inside TLS, to an https:// proxy
	addr netip.Addr // of the far side, if the relay dialled it by address

	halfClosed atomic.Bool // by closeWrite
}

func newEnd(c *net.TCPConn) *end {
	raw, _ := c.SyscallConn() // fails only for a nil connection
	return &end{tcp: c, raw: raw}
}

func (e *end) conn() net.Conn {
	if e.tls != nil {
		return e.tls
	}
	return e.tcp
}

func (e *end) closeWrite() error {
	e.halfClosed.Store(true)
	if e.tls != nil {
		if err := e.tls.CloseWrite(); err != nil {
			return err
		}
	}
	return e.tcp.CloseWrite()
}

// reset closes the connection so that its peer sees an error, not an orderly end.
func (e *end) reset() {
	_ = e.tcp.SetLinger(0) // fails only if already closed
	e.tcp.Close()
}

// A sendQueue is what has become of the bytes written to a connection.
type sendQueue struct {
	unsent int64 // have yet to leave the kernel
	acked  int64
	failed bool // the connection was reset or has timed out, so the unsent never will
}

// sendQueue is zero once the connection is closed on this side.
func (e *end) sendQueue() (q sendQueue) {
	_ = e.raw.Control(func(fd uintptr) {
		if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			q = sendQueue{unsent: int64(info.Notsent_bytes), acked: int64(info.Bytes_acked), failed: info.State == unix.BPF_TCP_CLOSE}
		}
	})
	return q
}

// unread returns how many bytes have arrived and wait to be read.
func (e *end) unread() (n int64) {
	_ = e.raw.Control(func(fd uintptr) {
		if queued, err := unix.IoctlGetInt(int(fd), unix.SIOCINQ); err == nil {
			n = int64(queued)
		}
	})
	return n
}

// peerFinished reports whether the peer will send no more than has arrived.
func (e *end) peerFinished() bool { return poll(e.tcp)&unix.POLLRDHUP != 0 }

// flush waits for unsent bytes to leave, since a reset would discard them. It
// gives up when none has left for the time of stall, or the connection has ended.
func (e *end) flush(stall time.Duration) {
	e.whileSending(stall, func(q sendQueue) bool { return q.unsent > 0 && !q.failed })
}

// whileSending waits while busy holds, until the peer has taken nothing for the time of stall.
func (e *end) whileSending(stall time.Duration, busy func(sendQueue) bool) {
	pause, moved := time.Millisecond, time.Now()
	for q := e.sendQueue(); busy(q) && time.Since(moved) < stall; pause = min(2*pause, maxFlushPoll) {
		time.Sleep(pause)
		before := q
		if q = e.sendQueue(); q != before {
			moved = time.Now()
		}
	}
}

// awaitError blocks, once the peer has stopped sending, until the connection
// fails or is closed. That is how a peer that has gone altogether is noticed.
func (e *end) awaitError() (failed bool) {
	return e.raw.Read(func(fd uintptr) bool {
		errno, err := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_ERROR)
		return err != nil || errno != 0
	}) == nil
}

// lostReset reports whether the end of file that was just read stands for a reset. The kernel
// reports one only once, and a write may have collected it.
func (e *end) lostReset() bool {
	return !e.halfClosed.Load() && poll(e.tcp)&(unix.POLLHUP|unix.POLLERR) == unix.POLLHUP &&
		!e.halfClosed.Load() // a half-close meanwhile would hang up too
}

// readable reports whether a read or accept on c would return at once.
func readable(c syscall.Conn) bool { return poll(c) != 0 }

// poll returns what c has to report to a reader.
func poll(c syscall.Conn) int16 {
	fds := [1]unix.PollFd{{Events: unix.POLLIN | unix.POLLRDHUP}}
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			fds[0].Fd = int32(fd)
			for err = unix.EINTR; errors.Is(err, unix.EINTR); {
				_, err = unix.Poll(fds[:], 0)
			}
		})
	}
	return fds[0].Revents
}
