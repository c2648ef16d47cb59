// Package namecheck finds every host name that a client presents on a TCP
// flow: the server name of each TLS ClientHello and the Host of each plain HTTP
// request. It holds back the bytes that carry a name until that name is judged.
//
// The package does no I/O. Whatever it cannot read with certainty is an error,
// because a stream that we and the server read differently hides a name.
package namecheck

import (
	"bytes"
	"errors"
	"math"
	"sync"
)

// maxHead bounds one HTTP head or ClientHello. Servers stop at 8 to 64 KiB.
const maxHead = 64 << 10

// Protocol is what a flow turned out to speak.
type Protocol uint8

// The protocols that carry a name. Other also stands for "not known yet".
const (
	Other Protocol = iota
	TLS
	HTTP
)

// A Claim is one name that the client presented.
type Claim struct {
	Protocol Protocol
	Host     string // without port or brackets; empty if the client named none
	Port     uint16 // set only for the target of a CONNECT
}

// Mode says what happens to a flow that does not begin as TLS or HTTP/1.
type Mode uint8

const (
	// Strict refuses it, and clears no byte before a name has been judged.
	Strict Mode = iota
	// Wary lets it pass, unless a lenient web server might still understand it.
	Wary
	// Lenient lets it pass.
	Lenient
)

var (
	errUnknown    = errors.New("it speaks neither TLS nor HTTP/1")
	errTooLong    = errors.New("its request head or TLS hello is over 64 KiB")
	errUnfinished = errors.New("it ended before its request head or TLS hello did")
)

// A step reads one unit (a head, a chunk line, a record header) from the start
// of data and returns its length, or 0 if the unit is not complete yet.
type step func(c *Checker, s *side, data []byte) (int, error)

// side is the state of one direction.
type side struct {
	step      step   // nil once there is nothing more to look for
	afterBody step   // what follows the chunked body being read
	skip      int64  // payload bytes before the next unit
	buf       []byte // the unfinished unit
	scanned   int    // how much of it step has been through, so that dribbling costs linear time
}

// A Checker follows one flow. Its two directions may be fed concurrently.
type Checker struct {
	mode  Mode
	judge func(Claim) error

	mu             sync.Mutex
	client, server side
	protocol       Protocol
	early          int  // bytes of client.buf that were cleared while the protocol was in doubt
	pastMethod     bool // the first word of the unfinished request line has ended
	lineChecked    bool // the first line of the unfinished request head is well-formed
	helloBytes     []byte
	asked          []request // sent and not yet answered, oldest first
}

// New returns a Checker that calls judge for each name. An error from judge
// ends the flow, and is returned by FromClient. Judge must not call the Checker.
func New(mode Mode, judge func(Claim) error) *Checker {
	return &Checker{mode: mode, judge: judge, client: side{step: sniff}}
}

// FromClient takes the client's next bytes and returns those now cleared for
// the server, which may alias p. After an error they are the last ones.
func (c *Checker) FromClient(p []byte) ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := &c.client
	data := s.join(p)
	done, start := 0, 0 // start: where the current request began
	for done < len(data) {
		if s.afterBody == nil {
			start = done
		}
		n, err := s.advance(c, data[done:])
		if err != nil {
			s.buf, s.skip = bytes.Clone(data[start:]), 0
			s.step = func(*Checker, *side, []byte) (int, error) { return 0, err }
			return data[min(c.early, start):start], err
		}
		if n == 0 {
			break
		}
		done += n
	}
	cleared := max(done, c.early)
	if c.protocol == Other && c.mode != Strict {
		// Another protocol's client may be waiting for an answer to these bytes.
		// They stop short of the end of a request line, so no server acts on them.
		cleared = len(data)
	}
	out := data[c.early:cleared]
	c.early = cleared - done
	s.keep(data, done)
	return out, nil
}

// FromServer takes the server's next bytes, before the client gets them. They
// only ever tell when the check may stop, so nothing in them is an error.
func (c *Checker) FromServer(p []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := &c.server
	data := s.join(p)
	done := 0
	for done < len(data) {
		n, err := s.advance(c, data[done:])
		if err != nil {
			c.loseServer()
			return
		}
		if n == 0 {
			break
		}
		done += n
	}
	s.keep(data, done)
}

// End reports whether the client may stop sending here.
func (c *Checker) End() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.client.buf) > c.early {
		return errUnfinished
	}
	return nil
}

// Unseen returns how many of one direction's next bytes need not be shown to
// the Checker. Report those that were moved that way to Skipped.
func (c *Checker) Unseen(fromClient bool) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.side(fromClient)
	switch {
	case len(s.buf) > 0:
		return 0
	case s.step == nil && (fromClient || c.protocol != Other || c.client.step == nil):
		return math.MaxInt64
	}
	return s.skip
}

// Skipped accounts for n bytes that Unseen allowed.
func (c *Checker) Skipped(fromClient bool, n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.side(fromClient)
	s.skip = max(0, s.skip-int64(n))
}

// Held returns the memory that unfinished units take up.
func (c *Checker) Held() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return cap(c.client.buf) + cap(c.server.buf) + cap(c.helloBytes)
}

// Refused returns the client's bytes from the start of the refused request or hello.
func (c *Checker) Refused() []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.client.buf
}

// Protocol returns what the flow speaks, as far as is known.
func (c *Checker) Protocol() Protocol {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.protocol
}

// Answered reports whether the flow is HTTP with no response due or under way,
// so that a response of our own would be read as such.
func (c *Checker) Answered() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := &c.server
	return c.protocol == HTTP && s.step != nil && len(c.asked) == 0 && s.skip == 0 && len(s.buf) == 0 && s.afterBody == nil
}

func (c *Checker) side(client bool) *side {
	if client {
		return &c.client
	}
	return &c.server
}

// release ends the check: no further name can be read from this flow.
func (c *Checker) release() {
	c.client.step, c.client.skip = nil, 0
	c.helloBytes = nil
	c.loseServer()
}

// loseServer stops following the server, and with that any chance of a release.
func (c *Checker) loseServer() {
	c.server = side{}
	c.asked = nil
}

// advance consumes payload or one unit.
func (s *side) advance(c *Checker, data []byte) (int, error) {
	if s.step == nil {
		return len(data), nil
	}
	if s.skip > 0 {
		n := min(s.skip, int64(len(data)))
		s.skip -= n
		return int(n), nil
	}
	n, err := s.step(c, s, data[:min(len(data), maxHead)])
	if n > 0 {
		s.scanned = 0
	} else if err == nil && len(data) >= maxHead {
		err = errTooLong
	}
	return n, err
}

func (s *side) join(p []byte) []byte {
	if len(s.buf) == 0 {
		return p
	}
	s.buf = append(s.buf, p...)
	return s.buf
}

// keep remembers what follows the first done bytes of data, which came from join.
func (s *side) keep(data []byte, done int) {
	switch {
	case done == len(data):
		s.buf = nil
	case done > 0 || len(s.buf) == 0:
		s.buf = bytes.Clone(data[done:])
	}
}
