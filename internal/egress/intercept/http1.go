package intercept

import "sync/atomic"

// http1Conn never lets net/http read beyond the request that it is on. So when net/http meets the
// end of the stream, no pipelined request is waiting in its buffer. This is bookkeeping only:
// net/http alone decides where a request ends.
//
// A request ends after a body of known length, or else with an empty line.
type http1Conn struct {
	*clientStream
	bodyLeft  atomic.Int64 // set by the request's handler
	lineEmpty bool         // the current line, so far
}

func (c *http1Conn) Read(p []byte) (n int, err error) {
	if left := c.bodyLeft.Load(); left > 0 {
		n, err = c.buffer.Read(p[:min(int64(len(p)), left)])
		c.bodyLeft.Add(int64(-n))
	} else if _, err = c.buffer.Peek(1); err == nil {
		ahead, _ := c.buffer.Peek(min(len(p), c.buffer.Buffered())) // cannot fail
		n, err = c.buffer.Read(p[:c.throughEmptyLine(ahead)])
	}
	if err != nil && !isDeadline(err) {
		c.ledger.finish()
	}
	return n, err
}

// throughEmptyLine returns the length of text up to the end of its first empty line, or else all of it.
func (c *http1Conn) throughEmptyLine(text []byte) int {
	for i, b := range text {
		switch {
		case b == '\n' && c.lineEmpty:
			return i + 1
		case b != '\r':
			c.lineEmpty = b == '\n'
		}
	}
	return len(text)
}
