package intercept

import (
	"bufio"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
)

var errEncoding = errors.New("the response is in an encoding that cannot be searched for secrets")

// guard is the only place where a secret's value meets a request. Whatever it
// returns has been masked. Its transport must verify the host's certificate.
type guard struct {
	secrets *secrets
	next    http.RoundTripper
}

func (g guard) RoundTrip(req *http.Request) (*http.Response, error) {
	var masked forms
	req = req.Clone(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
		Got1xxResponse: func(_ int, h textproto.MIMEHeader) error {
			masked.maskHeader(http.Header(h))
			return nil
		},
	}))
	masked = g.secrets.insert(req.Header)
	// An echo must come back whole and plain to be recognised. A server is free
	// to ignore each of these headers, so a client has to cope without them.
	for _, name := range []string{"Range", "If-Range", "Request-Range", "Sec-WebSocket-Extensions", "Grpc-Accept-Encoding"} {
		req.Header.Del(name)
	}
	req.Header.Set("Accept-Encoding", "identity")

	res, err := g.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	encoding := strings.ToLower(strings.Join(res.Header.Values("Content-Encoding"), ","))
	masked.maskHeader(res.Header)
	masked.maskHeader(res.Trailer) // so far only names
	res.Header.Del("Accept-Ranges")
	res.Status = ""
	body := res.Body
	if socket, ok := body.(io.ReadWriteCloser); ok && res.StatusCode == http.StatusSwitchingProtocols {
		res.Body = struct {
			io.Reader
			io.WriteCloser
		}{maskFrames(bufio.NewReader(socket), masked, webSocketHeader), socket}
		return res, nil
	}
	plain, err := decode(res, encoding)
	if err != nil {
		body.Close()
		return nil, err
	}
	if kind := res.Header.Get("Content-Type"); kind == "application/grpc" || strings.HasPrefix(kind, "application/grpc+") {
		plain = maskFrames(plain, masked, grpcHeader)
	} else {
		plain = &masker{forms: masked, src: plain}
	}
	res.Body = &guardedBody{Reader: plain, body: body, res: res, masked: masked}
	return res, nil
}

// decode undoes the compression of a server that was asked for none.
func decode(res *http.Response, encoding string) (plain io.Reader, err error) {
	if encoding == "" || encoding == "identity" || res.ContentLength == 0 || res.Request.Method == http.MethodHead ||
		res.StatusCode == http.StatusNoContent || res.StatusCode == http.StatusNotModified {
		return res.Body, nil
	}
	switch encoding {
	case "gzip", "x-gzip":
		plain, err = gzip.NewReader(res.Body)
	case "deflate":
		plain, err = zlib.NewReader(res.Body)
	}
	if plain == nil || err != nil {
		return nil, errEncoding
	}
	res.Header.Del("Content-Encoding")
	res.Header.Del("Content-Length")
	res.ContentLength = -1
	return plain, nil
}

type guardedBody struct {
	io.Reader
	body   io.Closer
	res    *http.Response
	masked forms
}

// Close masks the trailers, which are complete by then and not yet passed on.
func (b *guardedBody) Close() error {
	err := b.body.Close()
	b.masked.maskHeader(b.res.Trailer)
	return err
}
