package intercept

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/egressbox/egressbox/internal/relay"
)

const (
	handshakeTimeout = 30 * time.Second
	// continueTimeout is how long a server gets to answer Expect: 100-continue, as in curl.
	continueTimeout = time.Second

	maxRequestHead  = 64 << 10
	maxResponseHead = 256 << 10
	maxStreams      = 100 // on one HTTP/2 connection, as most servers allow
	// The HTTP/2 windows bound what is buffered for a peer that does not read.
	// The command is close by, so a small one does not slow it.
	clientWindow = 256 << 10
	serverWindow = 1 << 20
)

// A session is one intercepted flow. Its connections to the far side are its
// own, so they end with it and count towards it.
type session struct {
	*Interceptor
	relay.Intercepted
	secrets   *secrets // nil unless this is TLS to a host that has some
	authority string   // Host and the port
	transport http.RoundTripper
	handling  sync.RWMutex // read-held by each request
}

// Serve answers the requests of one flow, and returns when it is over.
func (i *Interceptor) Serve(ctx context.Context, flow relay.Intercepted) error {
	if !i.flows.take() {
		return errTooManyFlows
	}
	defer i.flows.give()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s := &session{Interceptor: i, Intercepted: flow, authority: net.JoinHostPort(flow.Host, strconv.Itoa(int(flow.Dst.Port())))}

	watched := &watchedConn{Conn: flow.Client, ctx: ctx, closed: cancel, afford: flow.Afford}
	defer watched.endTurn()
	var client net.Conn = watched
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	transport := &http.Transport{
		DialContext:            s.dial,
		Protocols:              &protocols,
		DisableCompression:     true,
		TLSHandshakeTimeout:    handshakeTimeout,
		ExpectContinueTimeout:  continueTimeout,
		MaxResponseHeaderBytes: maxResponseHead,
		HTTP2:                  &http.HTTP2Config{MaxReceiveBufferPerStream: serverWindow},
	}
	defer transport.CloseIdleConnections()
	s.transport = transport
	if flow.TLS {
		secured, err := s.handshake(ctx, client)
		if secured == nil {
			return err
		}
		client = secured
		protocols.SetHTTP2(secured.ConnectionState().NegotiatedProtocol == "h2")
		if protocols.HTTP2() {
			watched.turns = i.turns
			if watched.takeTurn() != nil { // the handshake may have read ahead
				return nil
			}
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: i.trust.roots(), MinVersion: tls.VersionTLS12}
		if s.secrets = i.secrets[flow.Host]; s.secrets != nil {
			s.transport = guard{secrets: s.secrets, next: transport}
		}
	}
	server := &http.Server{
		Handler:                      s,
		BaseContext:                  func(net.Listener) context.Context { return ctx },
		MaxHeaderBytes:               maxRequestHead,
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     silence(),
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams, MaxReadFrameSize: 16 << 10,
			MaxReceiveBufferPerConnection: clientWindow, MaxReceiveBufferPerStream: clientWindow,
		},
	}
	_ = server.Serve(&oneConn{conn: client, addr: client.LocalAddr(), done: ctx.Done()}) // always an error: the end of the flow
	s.handling.Lock()
	defer s.handling.Unlock() // the last request has been recorded
	return nil
}

// silence keeps net/http from printing what a peer sent.
func silence() *log.Logger { return log.New(io.Discard, "", 0) }

// handshake returns nil and no error if it was the client that gave up.
func (s *session) handshake(ctx context.Context, client net.Conn) (*tls.Conn, error) {
	if !s.ca.covers(s.Host) {
		return nil, fmt.Errorf("HTTP rules apply to this address, but none names %s; write them for that name", s.Host)
	}
	leaf, err := s.ca.leaf(s.Host)
	if err != nil {
		return nil, fmt.Errorf("make a certificate: %w", err)
	}
	secured := tls.Server(client, &tls.Config{
		Certificates: []tls.Certificate{*leaf},
		NextProtos:   []string{"h2", "http/1.1"},
		MinVersion:   tls.VersionTLS12,
		// Each flow has its own keys, so a ticket could never be used.
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true,
	})
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	if err := secured.HandshakeContext(ctx); err != nil {
		s.recorder.Notice("handshake "+s.Host, fmt.Sprintf(
			"TLS to %s is intercepted for its HTTP rules or secret, and the client broke off (%v); it must speak HTTP and trust %s",
			s.Host, err, bundleInside))
		client.Close()
		return nil, nil
	}
	return secured, nil
}

// dialError marks a failure to connect, whose text holds nothing that a server sent.
type dialError struct{ error }

// dial ignores the address that net/http asks for: the flow's destination is fixed.
func (s *session) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	conn, err := s.Dial(ctx)
	if err != nil {
		return nil, dialError{err}
	}
	return conn, nil
}

// oneConn is a listener that yields a single connection, and then waits for done.
type oneConn struct {
	conn net.Conn
	addr net.Addr
	done <-chan struct{}
}

func (l *oneConn) Accept() (net.Conn, error) {
	if conn := l.conn; conn != nil {
		l.conn = nil
		return conn, nil
	}
	<-l.done
	return nil, net.ErrClosed
}

func (l *oneConn) Close() error   { return nil }
func (l *oneConn) Addr() net.Addr { return l.addr }
