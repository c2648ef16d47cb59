package intercept

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
)

// watchedConn is the client's end of a flow. It tells when net/http is done with it, hijacked or
// not, and how the client left. It passes on no bytes that there is no memory for.
//
// One read of HTTP/2 can hold a hundred compressed heads, which become megabytes. If every flow
// asked for memory at the same moment all would get it, so they take turns. A turn lasts until
// the next read, by when the bytes have cost what they will.
type watchedConn struct {
	net.Conn
	ctx    context.Context
	closed func()
	afford func() error

	turns   slots // nil unless the flow is HTTP/2, whose reader never waits for a request to be served
	hasTurn atomic.Bool

	fin        latch // the client has closed its socket, or only the sending half
	gone       latch // the client can receive nothing more
	writing    sync.Mutex
	halfClosed atomic.Bool // by CloseWrite
}

func (c *watchedConn) Read(p []byte) (int, error) {
	c.endTurn()
	n, err := c.Conn.Read(p)
	if n > 0 && c.takeTurn() != nil {
		return 0, net.ErrClosed
	}
	if errors.Is(err, io.EOF) {
		c.fin.set()
	} else if err != nil && !isDeadline(err) {
		c.gone.set()
	}
	return n, err
}

// Write hides from net/http that the client is gone. It would stop reading, and so
// lose the requests that the client sent before it went.
func (c *watchedConn) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	n, err := c.Conn.Write(p)
	if err == nil || isDeadline(err) {
		return n, err
	}
	c.gone.set()
	return len(p), nil
}

// probe finds out whether the client is gone, which no read can after its end of file. An empty
// write sends nothing, but fails once the kernel has had a reset. A keep-alive
// packet draws one from a socket that was closed a minute ago.
func (c *watchedConn) probe() {
	if !c.writing.TryLock() {
		return // that write will find out
	}
	defer c.writing.Unlock()
	if _, err := c.Conn.Write(nil); err != nil && !isDeadline(err) && !c.halfClosed.Load() {
		c.gone.set()
	}
}

// isDeadline tells an interruption by net/http or crypto/tls from a failure.
func isDeadline(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }

func (c *watchedConn) takeTurn() error {
	if c.turns != nil {
		select {
		case c.turns <- struct{}{}:
			c.hasTurn.Store(true)
		case <-c.ctx.Done():
		}
	}
	err := errors.Join(c.afford(), c.ctx.Err())
	if err != nil {
		c.endTurn()
	}
	return err
}

func (c *watchedConn) endTurn() {
	if c.hasTurn.Swap(false) {
		c.turns.give()
	}
}

func (c *watchedConn) Close() error {
	defer c.closed()
	return c.Conn.Close()
}

func (c *watchedConn) CloseWrite() error {
	c.halfClosed.Store(true)
	return closeWrite(c.Conn)
}

func closeWrite(conn io.Writer) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// clientBuffer holds one TLS record.
const clientBuffer = 16 << 10

// A clientStream is the client's end above any TLS. It is read through buffer, by an http1Conn or an http2Conn.
type clientStream struct {
	net.Conn
	raw    *watchedConn
	ledger *ledger
	buffer *bufio.Reader

	err         error       // how the stream ended
	saidGoodbye atomic.Bool // with TLS's close_notify
}

func newClientStream(conn net.Conn, raw *watchedConn, l *ledger) *clientStream {
	c := &clientStream{Conn: conn, raw: raw, ledger: l}
	c.buffer = bufio.NewReaderSize(readerFunc(c.fill), clientBuffer)
	return c
}

// fill returns bytes or an error, never both.
func (c *clientStream) fill(p []byte) (int, error) {
	if c.err != nil {
		return 0, c.err
	}
	n, err := c.Read(p)
	if err != nil && !isDeadline(err) {
		c.end(err)
	}
	if n > 0 {
		return n, nil
	}
	return 0, err
}

func (c *clientStream) end(err error) {
	c.err = err
	c.raw.endTurn()
	switch {
	case !errors.Is(err, io.EOF):
		c.raw.gone.set()
	case !c.raw.fin.isSet():
		c.saidGoodbye.Store(true)
		go io.Copy(io.Discard, c.raw) //nolint:errcheck // raw notes how the socket ends
	}
}

// Write spares TLS the work of encrypting for a client that is gone.
func (c *clientStream) Write(p []byte) (int, error) {
	if c.raw.gone.isSet() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c *clientStream) CloseWrite() error { return closeWrite(c.Conn) }
