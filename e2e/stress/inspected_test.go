package stress

import (
	"bytes"
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// These clients speak HTTP/2 frame by frame to a host with an HTTP rule. Each opens a window of
// zero bytes, so that no response body can be delivered.

const inspectedHost = "www.site.test"

var inspectedAddr = sync.OnceValue(func() string { return must(net.LookupHost(inspectedHost))[0] })

func dialInspected() (*tls.Conn, error) {
	conn, err := hold("tcp", inspectedAddr(), "443")
	if err != nil {
		return nil, err
	}
	secured := tls.Client(conn, &tls.Config{ServerName: inspectedHost, NextProtos: []string{"h2"}})
	return secured, secured.Handshake()
}

// requests encodes the start of a connection. Its heads are of nearly the greatest size, yet
// take a few bytes each on the wire.
func requests(count int, method, path string) []byte {
	out := bytes.NewBufferString(http2.ClientPreface)
	framer := http2.NewFramer(out, nil)
	check(framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize}))

	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	fields := slices.Concat([]string{":method", method, ":scheme", "https", ":authority", inspectedHost, ":path", path},
		slices.Repeat([]string{"cookie", strings.Repeat("x", 3500)}, 17))
	for n := range uint32(count) {
		block.Reset()
		for field := range slices.Chunk(fields, 2) {
			check(encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]}))
		}
		check(framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 2*n + 1, BlockFragment: block.Bytes(), EndHeaders: true, EndStream: true}))
	}
	return out.Bytes()
}

// sendRequests fails unless each request is answered with status.
func sendRequests(count int, method, path, status string) error {
	conn, err := dialInspected()
	if err == nil {
		_, err = conn.Write(requests(count, method, path))
	}
	if err != nil {
		return err
	}
	framer := http2.NewFramer(nil, conn)
	framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	for count > 0 {
		frame, err := framer.ReadFrame()
		if err != nil {
			return err
		}
		if head, ok := frame.(*http2.MetaHeadersFrame); ok {
			if count--; head.PseudoValue("status") != status {
				return errors.New(head.PseudoValue("status"))
			}
		}
	}
	return nil
}

func openInspected(int) error { return sendRequests(1, "GET", "/bytes/0", "200") }

func leaveInspectedUnread(int) error { return sendRequests(1, "GET", "/bytes/100000000", "200") }

// leaveRefusalsUnread fills a connection with requests that no rule allows, and so no cap counts.
func leaveRefusalsUnread(int) error { return sendRequests(100, "DELETE", "/", "403") }

// burst is leaveRefusalsUnread on many connections at one moment, before any could be refused.
func burst(int) error {
	conns, data := make([]*tls.Conn, 1000), requests(100, "DELETE", "/")
	var dials tally
	dials.attempt(func(i int) (err error) {
		conns[i-1], err = dialInspected()
		return err
	}, len(conns))
	if dials.Served < len(conns) {
		return errors.New("not every connection was made")
	}
	for _, conn := range conns {
		_, _ = conn.Write(data) // The later ones may have been reset.
	}
	return nil
}
