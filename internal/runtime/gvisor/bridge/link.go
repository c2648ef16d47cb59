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

	"golang.org/x/sys/unix"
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

func newPacket() []byte { return make([]byte, 1+maxPayload) }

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

// carry copies both ways until the connection has ended, and closes both. A half-close and a reset each arrive as such.
func (l Link) carry(conn *net.TCPConn) {
	defer l.Close()
	defer conn.Close()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		if l.copyFrom(conn) != nil {
			_ = control(l.file, func(fd int) error { return unix.Shutdown(fd, unix.SHUT_WR) })
		}
	}()
	l.copyTo(conn)
	<-sent
}

// copyFrom returns an error if conn was reset.
func (l Link) copyFrom(conn *net.TCPConn) error {
	for packet := newPacket(); ; {
		n, err := conn.Read(packet[1:])
		if errors.Is(err, io.EOF) {
			return l.send([]byte{kindEnd})
		}
		if err == nil {
			err = l.send(packet[:1+n])
		}
		if err != nil {
			return err
		}
	}
}

func (l Link) copyTo(conn *net.TCPConn) {
	for buffer := newPacket(); ; {
		kind, payload, err := l.receive(buffer)
		switch {
		case err != nil:
			reset(conn)
			return
		case kind == kindEnd:
			_ = conn.CloseWrite()
			return
		}
		if _, err := conn.Write(payload); err != nil {
			return // conn was reset, and copyFrom ends once it has passed on what came before that
		}
	}
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}
