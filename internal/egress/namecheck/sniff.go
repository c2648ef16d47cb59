package namecheck

import (
	"bytes"
	"errors"
)

const http2Preface = "PRI * HTTP/2.0\r\n"

var errHTTP2 = errors.New("it speaks HTTP/2 without TLS, where names cannot be checked")

// sniff decides what the client speaks, from as few bytes as will tell.
func sniff(c *Checker, s *side, data []byte) (int, error) {
	switch first := data[0]; {
	case first == recordHandshake || first == recordAlert:
		return sniffTLS(c, s, data)
	case c.mode != Strict && (first == '\r' || first == '\n'):
		return 1, nil // servers skip these before a request
	case c.mode == Strict && first == '\r':
		return blankLine(data)
	}
	end, ok := c.requestLineEnd(s, data)
	switch {
	case !ok:
		return c.other(data)
	case end == 0 && c.mode == Lenient && len(data) == maxHead:
		return c.other(data)
	case end == 0:
		return 0, nil
	case string(data[:end]) == http2Preface && c.mode == Lenient:
		return c.other(data)
	case string(data[:end]) == http2Preface:
		return 0, errHTTP2
	case !c.resemblesRequest(data[:end]):
		return c.other(data)
	}
	c.protocol = HTTP
	c.server = side{step: responseHead}
	s.step, s.scanned, c.pastMethod = requestHead, 0, false
	return requestHead(c, s, data)
}

func sniffTLS(c *Checker, s *side, data []byte) (int, error) {
	if c.mode == Lenient {
		// A binary protocol may begin with the same byte, so ask for more: the
		// version, and ClientHello as the first message.
		if data[0] != recordHandshake || len(data) > 1 && data[1] != 3 || len(data) > 2 && data[2] > 4 {
			return c.other(data)
		}
		if len(data) <= recordHeader {
			return 0, nil
		}
		if data[recordHeader] != typeClientHello {
			return c.other(data)
		}
	}
	c.protocol = TLS
	c.server = side{step: serverRecord}
	s.step = clientHello
	return clientHello(c, s, data)
}

// other handles a flow that is neither TLS nor HTTP.
func (c *Checker) other(data []byte) (int, error) {
	if c.mode == Strict {
		return 0, errUnknown
	}
	c.release()
	return len(data), nil
}

// requestLineEnd returns the length of the first line, or 0 while it is
// unfinished. It gives up as soon as the line cannot be a method and more.
func (c *Checker) requestLineEnd(s *side, data []byte) (end int, ok bool) {
	for ; s.scanned < len(data); s.scanned++ {
		switch b := data[s.scanned]; {
		case b == '\n':
			return s.scanned + 1, true
		case b == ' ' || b == '\t':
			c.pastMethod = true
		case b == 0, !c.pastMethod && !isToken(b):
			return 0, false
		}
	}
	return 0, true
}

// resemblesRequest reports whether some server might take line for a request.
// It is far wider than what requestHead accepts, so that sloppy HTTP is refused
// rather than passed as another protocol.
func (c *Checker) resemblesRequest(line []byte) bool {
	words := bytes.Fields(line)
	if len(words) < 2 {
		return false
	}
	if hasPrefixFold(words[len(words)-1], "http/") {
		return true
	}
	// HTTP/0.9 has no version, yet names a host in an absolute target.
	if string(words[0]) == "GET" && len(words) == 2 && bytes.Contains(words[1], []byte("://")) {
		return true
	}
	return c.mode != Lenient && (words[1][0] == '/' || bytes.Contains(words[1], []byte("://")))
}
