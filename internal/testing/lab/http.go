package lab

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
)

type site struct {
	host    string
	handler http.HandlerFunc
}

var sites registry[site]

// HandleHTTP hands the requests whose Host is host, on every web port, to handler
// until the test ends. They are still logged. Names under site.test resolve
// already; others need [AddRecords].
func HandleHTTP(t testing.TB, host string, handler http.HandlerFunc) {
	sites.add(t, site{host, handler})
}

func handleRequest(w http.ResponseWriter, r *http.Request) {
	entry := Request{
		Host: r.Host, Method: r.Method, URI: r.RequestURI, Proto: r.Proto, Header: r.Header,
		Local: fmt.Sprint(r.Context().Value(http.LocalAddrContextKey)), Remote: r.RemoteAddr,
	}
	if r.TLS != nil {
		entry.TLS, entry.ServerName = true, r.TLS.ServerName
	}
	record(httpLog, entry)

	host := strings.TrimSuffix(strings.ToLower((&url.URL{Host: r.Host}).Hostname()), ".")
	for _, s := range sites.newestFirst() {
		if s.host == host {
			s.handler(w, r)
			return
		}
	}
	if err := standardPage(w, r, host); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

func standardPage(w http.ResponseWriter, r *http.Request, host string) (err error) {
	switch path := r.URL.Path; {
	case path == "/ping":
		_, err = io.WriteString(w, "pong\n")
	case path == "/echo":
		_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is.
		_, err = io.Copy(w, r.Body)
	case path == "/redirect":
		http.Redirect(w, r, r.FormValue("to"), http.StatusFound)
	case path == "/leaked":
		var counts map[string]uint64
		if counts, err = packets(); err == nil {
			_, err = fmt.Fprintln(w, counts[Forbidden]+counts[Forbidden6])
		}
	case strings.HasPrefix(path, "/bytes/"):
		var size int64
		if size, err = strconv.ParseInt(path[len("/bytes/"):], 10, 64); err == nil {
			w.Header().Set("Content-Length", fmt.Sprint(size))
			_, err = io.CopyN(w, zeros{}, size)
		}
	default:
		if _, err = io.Copy(io.Discard, r.Body); err == nil {
			_, err = fmt.Fprintln(w, "hello from", host)
		}
	}
	return err
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func certificateFor(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	record(tlsLog, hello.ServerName)
	if hello.ServerName != "" {
		return Certificate(hello.ServerName)
	}
	return Certificate(hello.Conn.LocalAddr().(*net.TCPAddr).IP.String())
}

func serveHTTP() error {
	server := &http.Server{
		Handler:  http.HandlerFunc(handleRequest),
		ErrorLog: log.New(io.Discard, "", 0), // Tests break connections on purpose.
	}
	// Without resumption every handshake asks for a certificate, and so is logged.
	secure := &tls.Config{GetCertificate: certificateFor, NextProtos: []string{"h2", "http/1.1"}, SessionTicketsDisabled: true}
	configs := map[string]*tls.Config{":8080": nil}
	for _, addr := range servedAddrs() {
		configs[net.JoinHostPort(addr, "80")] = nil
		configs[net.JoinHostPort(addr, "443")] = secure
		configs[net.JoinHostPort(addr, "8443")] = secure
	}
	for addr, config := range configs {
		l, err := listen(addr)
		if err != nil {
			return err
		}
		if config != nil {
			l = tls.NewListener(l, config)
		}
		go serveForever(func() error { return server.Serve(l) })
	}
	return nil
}
