package intercept

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

// lastWordsGrace is how long a failed write waits for the response that came ahead of the failure to be read.
const lastWordsGrace = 2 * time.Second

// newTransport returns the flow's client for the far side. It offers HTTP/2 only if the command speaks it.
func (s *session) newTransport(offerHTTP2 bool) *http.Transport {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(offerHTTP2)
	offer := []string{"http/1.1"}
	if offerHTTP2 {
		offer = []string{"h2", "http/1.1"}
	}
	// Both ignore the address that net/http asks for: the flow's destination is fixed.
	return &http.Transport{
		DialContext:            func(ctx context.Context, _, _ string) (net.Conn, error) { return s.dial(ctx) },
		DialTLSContext:         func(ctx context.Context, _, _ string) (net.Conn, error) { return s.dialTLS(ctx, offer) },
		Protocols:              &protocols,
		DisableCompression:     true,
		ExpectContinueTimeout:  continueTimeout,
		MaxResponseHeaderBytes: maxResponseHead,
		HTTP2:                  &http.HTTP2Config{MaxReceiveBufferPerStream: serverWindow},
	}
}

// dialError marks a failure to connect, whose text holds nothing that a server sent.
type dialError struct{ error }

func (s *session) dial(ctx context.Context) (net.Conn, error) {
	tcp, err := s.Dial(ctx)
	if err != nil {
		return nil, dialError{err}
	}
	return &farConn{Conn: tcp, tcp: tcp, closed: newLatch()}, nil
}

func (s *session) dialTLS(ctx context.Context, offer []string) (net.Conn, error) {
	tcp, err := s.Dial(ctx)
	if err != nil {
		return nil, dialError{err}
	}
	secured := tls.Client(tcp, &tls.Config{ServerName: s.Host, RootCAs: s.trust.roots(), NextProtos: offer, MinVersion: tls.VersionTLS12})
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	if err := secured.HandshakeContext(ctx); err != nil {
		tcp.Close()
		return nil, err
	}
	if secured.ConnectionState().NegotiatedProtocol == "h2" {
		return secured, nil // net/http speaks HTTP/2 only on this very type
	}
	return &farConn{Conn: secured, tcp: tcp, closed: newLatch()}, nil
}

// A farConn is an HTTP/1 connection to the far side.
type farConn struct {
	net.Conn
	tcp        net.Conn               // beneath any TLS
	afterWrite atomic.Pointer[func()] // called once, if the next write succeeds
	closed     latch
}

// Write holds back its error. A server may refuse an upload with a 413 and hang up, and
// net/http would report the failed write in place of that response.
func (c *farConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if after := c.afterWrite.Swap(nil); after != nil && err == nil {
		(*after)()
	}
	if err != nil {
		select {
		case <-c.closed.Done(): // net/http has read the response, or found that there is none
		case <-time.After(lastWordsGrace):
		}
	}
	return n, err
}

func (c *farConn) Close() error {
	c.closed.set()
	return c.Conn.Close()
}

func (c *farConn) CloseWrite() error { return closeWrite(c.Conn) }
