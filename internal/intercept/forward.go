package intercept

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/policy"
)

var errUnaskedUpgrade = errors.New("the server switched to a protocol that was not asked for")

// ServeHTTP judges one request, forwards it if it is allowed, and records it.
func (s *session) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.handling.RLock()
	defer s.handling.RUnlock()
	decision := s.judge(r)
	if decision.Allow && !s.requests.take() {
		decision = policy.Decision{Reason: "the command has too many requests in flight to hosts with HTTP rules or secrets"}
	}
	event := audit.Event{
		Event: audit.HTTP, Verdict: audit.Allow, Addr: s.Dst.Addr(), Port: s.Dst.Port(), Proto: policy.TCP.String(),
		Method: r.Method, Path: rawPath(r), Rule: decision.Rule, Reason: decision.Reason, Fix: decision.Fix,
	}
	if !isAddr(s.Host) {
		event.Host = s.Host
	}
	if !decision.Allow {
		event.Verdict, event.Status = audit.Deny, http.StatusForbidden
		s.recorder.Record(event)
		text := "blocked " + r.Method + " " + s.Host + event.Path + ": " + decision.Reason
		if decision.Fix != "" {
			text += "; to allow it: " + decision.Fix
		}
		answer(w, r, http.StatusForbidden, text)
		return
	}
	defer s.requests.give()
	s.forward(w, r, event)
}

// answer makes a response of our own. An API client shows its user the reason
// only if it finds one in the usual place of a JSON error.
func answer(w http.ResponseWriter, r *http.Request, status int, text string) {
	text = "egressbox: " + audit.Escape(text)
	if !strings.Contains(r.Header.Get("Accept"), "json") {
		http.Error(w, text, status)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]any{"error": map[string]string{"type": "egressbox", "message": text}}) // the client may be gone
}

// forward records the event as soon as the status is known, since a response may stream for hours.
func (s *session) forward(w http.ResponseWriter, r *http.Request, event audit.Event) {
	// Otherwise an early response would make net/http swallow the rest of the request.
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is
	out := &eagerWriter{ResponseWriter: w}
	proxy := httputil.ReverseProxy{
		Rewrite:    s.rewrite,
		Transport:  s.transport,
		BufferPool: copyBuffers{},
		ErrorLog:   silence(),
		ModifyResponse: func(res *http.Response) error {
			if res.StatusCode == http.StatusSwitchingProtocols && !isWebSocket(r) {
				return errUnaskedUpgrade
			}
			event.Status, out.left = res.StatusCode, res.ContentLength
			s.recorder.Record(event)
			// An empty entry stops net/http from making these up.
			w.Header()["Content-Type"], w.Header()["Date"] = nil, nil
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			text := s.authority + " is allowed, but the request failed: " + s.describe(err)
			if r.Context().Err() == nil {
				s.recorder.Notice("request "+s.authority, text)
			}
			if event.Status == 0 {
				event.Status, event.Reason = http.StatusBadGateway, s.describe(err)
				s.recorder.Record(event)
			}
			answer(w, r, http.StatusBadGateway, text)
		},
	}
	proxy.ServeHTTP(out, r)
}

// describe words a failure. The errors of net/http quote pieces of a malformed
// response, which could be pieces of a secret.
func (s *session) describe(err error) string {
	var unverified *tls.CertificateVerificationError
	switch {
	case errors.As(err, &unverified):
		return "its certificate is not trusted by this host: " + unverified.Err.Error()
	case s.secrets == nil, errors.As(err, new(dialError)), errors.Is(err, errEncoding), errors.Is(err, errUnaskedUpgrade):
		return err.Error()
	case errors.Is(err, io.EOF):
		return "the server closed the connection"
	}
	return "the server sent no valid response"
}

// eagerWriter sends each piece of a body on at once. The last piece is left to
// go out with the end of the response, which saves a small one a packet.
type eagerWriter struct {
	http.ResponseWriter
	left int64 // negative if unknown, when ReverseProxy flushes by itself
}

func (w *eagerWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p)
	if w.left -= int64(n); err == nil && w.left > 0 {
		err = http.NewResponseController(w.ResponseWriter).Flush()
	}
	return n, err
}

func (w *eagerWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

type copyBuffer [64 << 10]byte

var spareBuffers sync.Pool

type copyBuffers struct{}

func (copyBuffers) Get() []byte {
	if b, ok := spareBuffers.Get().(*copyBuffer); ok {
		return b[:]
	}
	return new(copyBuffer)[:]
}

func (copyBuffers) Put(b []byte) { spareBuffers.Put((*copyBuffer)(b)) }
