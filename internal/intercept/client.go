package intercept

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
)

// watchedConn is the client's end of a flow. It tells when net/http is done with it, hijacked or
// not, and passes on no bytes that there is no memory for.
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
}

func (c *watchedConn) Read(p []byte) (int, error) {
	c.endTurn()
	n, err := c.Conn.Read(p)
	if n > 0 && c.takeTurn() != nil {
		return 0, net.ErrClosed
	}
	return n, err
}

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
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
