// Package bridge joins terminals and the loopback inside gVisor to their counterparts on the host's kernel.
// The supervisor works on those, exactly as it does for a native run.
//
// A descriptor can be passed into gVisor, but none comes out. So init makes a Link for each terminal and each
// connection, and passes one end in. Init's side expects the worst of the other.
package bridge

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/runtime/stdio"
)

// maxPayload keeps the buffers of maxConnections within init's memory.
const maxPayload = 32 << 10

// The first byte of each packet on a Link says what the rest is.
const (
	kindData = iota
	// kindEnd is a TCP connection's FIN. A Link that closes without it stands for a reset.
	kindEnd
	// kindState is a terminal's state.
	kindState
)

// A Link is one end of a pair of packet sockets.
type Link struct{ file *os.File }

// NewLink returns a Link, and the other end for OpenLink.
func NewLink() (Link, *os.File, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return Link{}, nil, err
	}
	return Link{os.NewFile(uintptr(pair[0]), "link")}, os.NewFile(uintptr(pair[1]), "link"), nil
}

// OpenLink takes over the other end.
func OpenLink(end *os.File) Link { return Link{end} }

// Close may be called more than once.
func (l Link) Close() { _ = l.file.Close() }

func newPacket() []byte { return append([]byte{kindData}, make([]byte, maxPayload)...) }

func (l Link) send(packet []byte) error {
	_, err := l.file.Write(packet)
	return err
}

// receive returns a packet's kind and payload, in buffer.
func (l Link) receive(buffer []byte) (kind byte, payload []byte, err error) {
	n, err := l.file.Read(buffer)
	if errors.Is(err, unix.ECONNRESET) { // the kernel says this first, and then still has what was sent
		n, err = l.file.Read(buffer)
	}
	if err != nil {
		return 0, nil, err
	}
	return buffer[0], buffer[1:n], nil
}

// stallPatience is how long a broken connection waits for a peer that takes nothing, as in the relay.
const stallPatience = 3 * time.Second

// A carrier copies between a Link and a connection.
type carrier struct {
	link Link
	conn *net.TCPConn
	// broken is set once a write has failed. A peer may then be stuck in a write of its own, and never read again.
	broken atomic.Bool

	// writing is held over each write to conn, whose result is writeErr.
	writing  sync.Mutex
	writeErr error
}

// carry copies both ways until the connection has ended, and closes both. A half-close and a reset each arrive as such.
func (l Link) carry(conn *net.TCPConn) {
	defer l.Close()
	defer conn.Close()
	c, sent := &carrier{link: l, conn: conn}, make(chan struct{})
	go func() {
		defer close(sent)
		if c.copyFrom() != nil {
			_ = stdio.Control(l.file, func(fd int) error { return unix.Shutdown(fd, unix.SHUT_WR) })
		}
	}()
	c.copyTo()
	<-sent
}

// copyFrom returns an error if conn was reset.
func (c *carrier) copyFrom() error {
	for packet := newPacket(); ; {
		n, err := c.conn.Read(packet[1:])
		if errors.Is(err, io.EOF) && !c.lostReset() {
			return c.link.send([]byte{kindEnd})
		}
		if err == nil {
			err = c.wrote(c.link.send(packet[:1+n]))
		}
		if err != nil {
			return err
		}
	}
}

// lostReset reports whether an end of file stands for a reset. The kernel reports one only once, and a write may have collected it.
func (c *carrier) lostReset() bool {
	if events(c.conn)&unix.POLLHUP == 0 {
		return false
	}
	c.writing.Lock() // no write blocks after a hang-up
	defer c.writing.Unlock()
	return errors.Is(c.writeErr, unix.ECONNRESET)
}

func (c *carrier) copyTo() {
	for buffer := newPacket(); ; {
		kind, payload, err := c.link.receive(buffer)
		switch {
		case err != nil:
			reset(c.conn)
			return
		case kind == kindEnd:
			_ = c.conn.CloseWrite()
			return
		}
		c.writing.Lock()
		_, c.writeErr = c.conn.Write(payload)
		c.writing.Unlock()
		if errors.Is(c.writeErr, os.ErrDeadlineExceeded) {
			reset(c.conn)
		}
		if c.wrote(c.writeErr) != nil {
			return // copyFrom ends once it has passed on what came before the reset
		}
	}
}

// wrote follows each write, and returns its error. On a broken connection it gives the next write a deadline.
func (c *carrier) wrote(err error) error {
	if err != nil {
		c.broken.Store(true)
	}
	if c.broken.Load() {
		deadline := time.Now().Add(stallPatience)
		_, _ = c.conn.SetWriteDeadline(deadline), c.link.file.SetWriteDeadline(deadline)
	}
	return err
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}
