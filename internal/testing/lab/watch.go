package lab

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Query is a question that the resolver received.
type Query struct {
	Name  string // Lower case, without the trailing dot.
	Type  string // "A", "TXT"
	Proto string // "udp", "tcp"
}

// Request is a request that the web server received.
type Request struct {
	Host, Method, URI string
	Proto             string // "HTTP/1.1", "HTTP/2.0"
	TLS               bool
	ServerName        string
	Local, Remote     string // address:port
	Header            http.Header
}

// The logs are files of JSON lines, so that programs in any language can read them.
// An entry is written before its answer is sent.
var dnsLog, httpLog, tlsLog *os.File

func openLogs() error {
	var errs error
	open := func(name string) *os.File {
		f, err := os.OpenFile(filepath.Join(Dir(), name), os.O_CREATE|os.O_RDWR|os.O_APPEND, 0o644)
		errs = errors.Join(errs, err)
		return f
	}
	dnsLog, httpLog, tlsLog = open("dns.log"), open("http.log"), open("tls.log")
	return errs
}

func record(log *os.File, entry any) {
	if err := json.NewEncoder(log).Encode(entry); err != nil {
		panic(err) // A gap in the log would let a test of a refusal pass.
	}
}

// Watcher tells what the far side has seen since [Watch].
type Watcher struct {
	t       testing.TB
	offsets map[*os.File]int64
	packets map[string]uint64
}

// Watch starts watching the far side.
func Watch(t testing.TB) *Watcher {
	t.Helper()
	mustBeInside(t)
	counts, err := packets()
	check(t, err)
	w := &Watcher{t: t, offsets: map[*os.File]int64{}, packets: counts}
	for _, log := range []*os.File{dnsLog, httpLog, tlsLog} {
		info, err := log.Stat()
		check(t, err)
		w.offsets[log] = info.Size()
	}
	return w
}

func entries[T any](w *Watcher, log *os.File) []T {
	w.t.Helper()
	text, err := io.ReadAll(io.NewSectionReader(log, w.offsets[log], math.MaxInt32))
	check(w.t, err)
	var all []T
	for line := range bytes.Lines(text[:bytes.LastIndexByte(text, '\n')+1]) {
		var entry T
		check(w.t, json.Unmarshal(line, &entry))
		all = append(all, entry)
	}
	return all
}

// Queries returns the resolver's log.
func (w *Watcher) Queries() []Query { return entries[Query](w, dnsLog) }

// Requests returns the web server's log.
func (w *Watcher) Requests() []Request { return entries[Request](w, httpLog) }

// ServerNames returns the name in each TLS ClientHello, finished handshake or not.
func (w *Watcher) ServerNames() []string { return entries[string](w, tlsLog) }

// Asked reports whether the name in any query contained part.
func (w *Watcher) Asked(part string) bool {
	return slices.ContainsFunc(w.Queries(), func(q Query) bool { return strings.Contains(q.Name, part) })
}

// Visited reports whether any request's Host or any TLS server name contained part.
func (w *Watcher) Visited(part string) bool {
	names := w.ServerNames()
	for _, r := range w.Requests() {
		names = append(names, r.Host)
	}
	return slices.ContainsFunc(names, func(name string) bool { return strings.Contains(strings.ToLower(name), part) })
}

// Packets counts the packets of any kind sent to one of the far side's named addresses.
func (w *Watcher) Packets(addr string) uint64 {
	w.t.Helper()
	now, err := packets()
	check(w.t, err)
	if _, ok := now[addr]; !ok {
		w.t.Fatalf("lab: packets to %s are not counted", addr)
	}
	return now[addr] - w.packets[addr]
}

// Leaked counts the packets sent to forbidden.test.
func (w *Watcher) Leaked() uint64 { return w.Packets(Forbidden) + w.Packets(Forbidden6) }
