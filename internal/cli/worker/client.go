package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// A client is the reader of the replies.
type client struct {
	// ctx is also done once nobody can read a reply any more.
	ctx   context.Context
	close func()
	out   io.Writer
}

func connect(ctx context.Context, out io.Writer) *client {
	ctx, cancel := context.WithCancel(ctx)
	stop := watchHangup(out, cancel)
	return &client{ctx: ctx, out: out, close: func() { stop(); cancel() }}
}

// watchHangup calls gone when out is a pipe without a reader, or a Unix socket that the peer
// has closed. A peer that has only shut down its sending side still waits for replies.
func watchHangup(out io.Writer, gone func()) (stop func()) {
	stop = func() {}
	conn, ok := out.(syscall.Conn)
	if !ok {
		return stop
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return stop
	}
	// If this fails, the client's absence is found by the next write instead.
	stopped, stopper, err := os.Pipe()
	if err != nil {
		return stop
	}
	go func() {
		defer stopped.Close()
		_ = raw.Control(func(fd uintptr) {
			// With no events asked for, poll reports only errors and hangups.
			fds := []unix.PollFd{{Fd: int32(fd)}, {Fd: int32(stopped.Fd())}}
			for {
				if _, err := unix.Poll(fds, -1); !errors.Is(err, unix.EINTR) {
					break
				}
			}
			if fds[0].Revents != 0 {
				gone()
			}
		})
	}()
	return func() { _ = stopper.Close() }
}

// send writes one line, in which bytes that are not UTF-8 become U+FFFD. A client that is gone is no error.
func (c *client) send(reply any) error {
	encoder := json.NewEncoder(c.out)
	encoder.SetEscapeHTML(false)
	_, err := await(c.ctx, func() (any, error) { return nil, encoder.Encode(reply) })
	switch {
	case isHangup(err):
		c.close()
	case err != nil && c.ctx.Err() == nil:
		return fmt.Errorf("write a reply: %w", err)
	}
	return nil
}

// isHangup reports whether a read or write failed because the client has gone. One that
// closes its socket with a reply unread leaves a reset in place of the end of the input.
func isHangup(err error) bool { return errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET) }

// await calls f, which may block on the client, and gives up on it when ctx is done.
func await[T any](ctx context.Context, f func() (T, error)) (T, error) {
	var none, value T
	if ctx.Err() != nil {
		return none, ctx.Err()
	}
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = f()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
