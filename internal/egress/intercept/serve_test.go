package intercept

import (
	"bufio"
	"compress/gzip"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/egress/relay"
	"github.com/egressbox/egressbox/internal/host/certvars"
	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/policy"
)

const site = "api.site.test"

// rig hands loopback connections to an Interceptor as TLS flows to site.
type rig struct {
	*Interceptor
	t           *testing.T
	addr        string
	tls         *tls.Config
	placeholder string
	far         *lab.Watcher
	sent        atomic.Bool  // a flow has said that its requests have left
	open        atomic.Int32 // flows being served

	mu     sync.Mutex
	events []audit.Event
}

func newRig(t *testing.T, secret bool, rules ...string) *rig {
	r, cfg := &rig{t: t, far: lab.Watch(t)}, &policy.Config{}
	if t.Setenv("KEY", value); secret {
		cfg.Secret = []policy.Secret{{Name: "KEY", Host: site}}
	}
	r.Interceptor = must(build(cfg, func(e audit.Event) { r.mu.Lock(); r.events = append(r.events, e); r.mu.Unlock() }, rules...))
	r.placeholder, r.tls = r.placeholders["KEY"], &tls.Config{ServerName: site, RootCAs: x509.NewCertPool()}
	r.tls.RootCAs.AddCert(r.ca.cert)
	dst := netip.MustParseAddrPort(lab.Site + ":443")
	lookup := r.judge.Lookup(site, dns.TypeA, func(name policy.Name) []policy.Name { return []policy.Name{name} })
	answer := lookup.Answer(site)
	answer.Add([]netip.Addr{dst.Addr()}, nil)
	if _, _, err := r.judge.Admit(answer); err != nil {
		t.Fatal(err)
	}
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	r.addr = l.Addr().String()
	var flows sync.WaitGroup
	flows.Go(func() {
		for c, err := l.Accept(); err == nil; c, err = l.Accept() {
			flows.Go(func() {
				defer c.Close()
				r.open.Add(1)
				defer r.open.Add(-1)
				_ = r.Serve(t.Context(), relay.Intercepted{Client: c, Host: site, Dst: dst, TLS: true, Afford: func() error { return nil }, Sent: func() { r.sent.Store(true) },
					Linger:     func() func() { return func() {} },
					Unanswered: func() {}, Dial: func(context.Context) (net.Conn, error) { return net.Dial("tcp", dst.String()) }})
			})
		}
	})
	t.Cleanup(func() {
		l.Close()
		flows.Wait()
		if log := fmt.Sprintf("%+v", r.events); strings.Contains(log, value[:6]) {
			t.Errorf("the secret is in the log: %s", log)
		}
	})
	return r
}

func (r *rig) dial() net.Conn {
	c := must(tls.Dial("tcp", r.addr, r.tls))
	r.t.Cleanup(func() { c.Close() })
	_ = c.SetDeadline(time.Now().Add(lab.Patience))
	return c
}

// raw sends one HTTP/1.1 request as written, and returns all that comes back.
func (r *rig) raw(line string, fields ...string) string {
	if !slices.ContainsFunc(fields, func(f string) bool { return strings.HasPrefix(f, "Host:") }) {
		fields = append(fields, "Host: "+site)
	}
	c := r.dial()
	fmt.Fprintf(c, "%s HTTP/1.1\r\n%s\r\nConnection: close\r\n\r\n", line, strings.Join(fields, "\r\n"))
	reply, _ := io.ReadAll(c) // an aborted response is judged by what it holds
	return string(reply)
}

func (r *rig) client(h2 bool) *http.Client {
	return &http.Client{Timeout: lab.Patience, Transport: &http.Transport{
		TLSClientConfig: r.tls.Clone(), ForceAttemptHTTP2: h2,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("tcp", r.addr) },
	}}
}

func TestRequestsThatAreRefused(t *testing.T) {
	r := newRig(t, true, "GET,POST,TRACE https://"+site+"/v1/*", "!POST https://"+site+"/v1/admin", "neighbour.test")
	for _, request := range [][]string{
		{"DELETE /v1/a"}, {"GET /admin"}, {"POST /v1/admin"}, {"post /v1/admin"}, {"OPTIONS *"},
		{"GET /v1/../admin"}, {"GET /v1/%2e%2e/admin"}, {"GET /v1/..%2fadmin"}, {"GET /v1/..;/admin"}, {"POST /v1//admin"}, {"POST /v1/admin#x"},
		{"GET https://" + site + "/admin"}, {"GET https://neighbour.test/v1/a"}, {"GET /v1/a", "Host: neighbour.test"},
		{"CONNECT " + site + ":443"}, {"TRACE /v1/a"},
		{"POST /v1/a", "X-HTTP-Method-Override: delete"}, {"GET /v1/admin", "X_Method_Override: POST"}, {"POST /v1/a?x&%5Fmethod=DELETE"},
		{"POST /v1/a?.method=DELETE"}, {"POST /v1/a?+_method=DELETE"}, {"POST /v1/a?_method%00x=DELETE"}, {"POST /v1/a", "X.HTTP.Method.Override: DELETE"},
		{"GET /v1/a", "X-Original-URL: /admin"}, {"POST /v1/a", "X-HTTP-Method-Override: TRACE"},
	} {
		if reply := r.raw(request[0], request[1:]...); !strings.HasPrefix(reply, "HTTP/1.1 403") || !strings.Contains(reply, "egressbox: blocked") {
			t.Errorf("%q: %s", request, reply)
		}
	}
	if seen := r.far.Requests(); len(seen) > 0 {
		t.Errorf("arrived: %+v", seen)
	}
	if reply := r.raw("POST /v1/a?token=t", "X-HTTP-Method-Override: GET", "Host: API.site.test.:443"); !strings.HasPrefix(reply, "HTTP/1.1 200") {
		t.Errorf("the allowed twin: %s", reply)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	first, last := r.events[0], r.events[len(r.events)-1]
	if first.Verdict != audit.Deny || first.Status != 403 || last.Verdict != audit.Allow || last.Status != 200 || last.Path != "/v1/a" {
		t.Errorf("events: %+v ... %+v", first, last)
	}
}

func TestRequestArrivesAsItWasSent(t *testing.T) {
	r := newRig(t, false, "GET https://"+site+"/*")
	const target = "/a%2Fb|%41?x=1;y=%zz"
	r.raw("GET "+target, "Range: bytes=1-", "Connection: Upgrade, X-Hop", "Upgrade: h2c", "X-Hop: 1", "Proxy-Authorization: x", "X-Forwarded-Host: neighbour.test", "X_Forwarded_Host: neighbour.test")
	seen := r.far.Requests()
	if len(seen) != 1 || seen[0].URI != target || fmt.Sprint(seen[0].Header) != "map[Range:[bytes=1-]]" {
		t.Errorf("arrived: %+v", seen)
	}
}

func TestEchoedSecretIsMasked(t *testing.T) {
	r := newRig(t, true, site)
	lab.HandleHTTP(t, site, func(w http.ResponseWriter, req *http.Request) {
		echo := req.Header.Get("Authorization")
		w.Header().Set("Echo", echo)
		switch req.URL.Path {
		case "/hints":
			w.WriteHeader(http.StatusEarlyHints)
		case "/trailer":
			w.Header().Set("Trailer", "Late")
			fmt.Fprint(w, "body")
			w.Header().Set("Late", echo)
			w.Header().Set(http.TrailerPrefix+"Unannounced", echo)
		case "/dribble":
			for i := range echo {
				fmt.Fprint(w, echo[i:i+1])
				w.(http.Flusher).Flush()
			}
		case "/range":
			http.ServeContent(w, req, "", time.Time{}, strings.NewReader(echo))
		case "/gzip", "/br":
			w.Header().Set("Content-Encoding", req.URL.Path[1:])
			zipped := gzip.NewWriter(w)
			fmt.Fprint(zipped, echo)
			zipped.Close()
		case "/garbage":
			c, _, _ := w.(http.Hijacker).Hijack()
			fmt.Fprint(c, echo+"\r\n\r\n")
			c.Close()
		}
	})
	masked := "Bearer " + stars(value)
	for path, want := range map[string]string{
		"/hints": "103 Early Hints\r\nEcho: " + masked, "/trailer": "Unannounced: " + masked, "/range": "\r\n\r\n******",
		"/gzip": "\r\n" + masked, "/br": "502 Bad Gateway", "/garbage": "502 Bad Gateway",
	} {
		if reply := r.raw("GET "+path, "Authorization: Bearer "+r.placeholder, "Range: bytes=7-12"); !strings.Contains(reply, want) || strings.Contains(reply, value[:6]) {
			t.Errorf("%s: %q", path, reply)
		}
	}
	for _, h2 := range []bool{false, true} {
		req, client := must(http.NewRequest("GET", "https://"+site+"/dribble", nil)), r.client(h2)
		req.SetBasicAuth("user", r.placeholder)
		res, err := client.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		token := base64.StdEncoding.EncodeToString([]byte("user:" + value))
		body, seen := string(must(io.ReadAll(res.Body))), r.far.Requests()
		res.Body.Close()
		client.CloseIdleConnections()
		if sent := seen[len(seen)-1]; sent.Header.Get("Authorization") != "Basic "+token || sent.Proto != res.Proto || body != "Basic "+stars(token) {
			t.Errorf("%s: sent %+v, got %q", res.Proto, sent, body)
		}
	}
}

func TestSecretIsNotSentToAnUnverifiedServer(t *testing.T) {
	t.Setenv("SSL_CERT_FILE", write(t.TempDir()+"/other.pem", string(must(newAuthority([]policy.Host{{Name: site}})).pem)))
	for _, variable := range certvars.All()[1:] {
		t.Setenv(variable, "")
	}
	r := newRig(t, true, site)
	if reply := r.raw("GET /", "Authorization: "+r.placeholder); !strings.Contains(reply, "502") || !strings.Contains(reply, "not trusted") || len(r.far.Requests()) > 0 {
		t.Errorf("got %s; arrived: %+v", reply, r.far.Requests())
	}
}

// Each side waits for the other, so any buffering would hang.
func TestBothDirectionsStreamAndTrailersArrive(t *testing.T) {
	r := newRig(t, true, site)
	lab.HandleHTTP(t, site, func(w http.ResponseWriter, req *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex()
		w.Header().Set("Content-Type", "application/grpc")
		w.(http.Flusher).Flush()
		for message := make([]byte, 8); ; w.(http.Flusher).Flush() {
			if _, err := io.ReadFull(req.Body, message); err != nil {
				break
			}
			_, _ = w.Write(message)
		}
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
	})
	for _, h2 := range []bool{false, true} {
		const message = "\x00\x00\x00\x00\x03yes" // ends as the secret starts
		body, requests := io.Pipe()
		client := r.client(h2)
		go fmt.Fprint(requests, message)
		res, err := client.Post("https://"+site, "application/grpc", body)
		if err != nil {
			t.Fatal(err)
		}
		responses, got := bufio.NewReader(res.Body), make([]byte, len(message))
		for range 3 {
			must(io.ReadFull(responses, got))
			fmt.Fprint(requests, message)
		}
		requests.Close()
		if rest := must(io.ReadAll(responses)); string(rest) != message || res.Trailer.Get("Grpc-Status") != "0" {
			t.Errorf("%s: %q, trailers %v", res.Proto, rest, res.Trailer)
		}
		res.Body.Close()
		client.CloseIdleConnections()
	}
}

func TestRequestsInFlightAreCapped(t *testing.T) {
	r := newRig(t, true, site)
	for range maxRequests {
		r.requests.take()
	}
	if reply := r.raw("GET /"); !strings.Contains(reply, "too many requests") {
		t.Errorf("at the cap: %s", reply)
	}
	if r.requests.give(); !strings.HasPrefix(r.raw("GET /"), "HTTP/1.1 200") {
		t.Error("refused below the cap")
	}
}
