package intercept

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/egressbox/egressbox/internal/testing/lab"
)

const everything = "https://" + site + "/*"

// speak opens a flow that offers one protocol.
func (r *rig) speak(protocol string) (*tls.Conn, *net.TCPConn) {
	config := r.tls.Clone()
	config.NextProtos = []string{protocol}
	c := must(tls.Dial("tcp", r.addr, config))
	r.t.Cleanup(func() { c.Close() })
	_ = c.SetDeadline(time.Now().Add(lab.Patience))
	return c, c.NetConn().(*net.TCPConn)
}

func get(path string) string { return "GET " + path + " HTTP/1.1\r\nHost: " + site + "\r\n\r\n" }

func post(path, body string) string {
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n\r\n%s", path, site, len(body), body)
}

func postChunked(path, body string) string {
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: %s\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", path, site, len(body), body)
}

// h2Request returns the frames of one request. Its body is left open unless complete.
func h2Request(stream uint32, method, path, body string, complete bool) string {
	var frames, block bytes.Buffer
	framer := http2.NewFramer(&frames, nil)
	if stream == 1 {
		frames.WriteString(http2.ClientPreface)
		_ = framer.WriteSettings()
	}
	fields := hpack.NewEncoder(&block)
	for _, f := range [][2]string{{":method", method}, {":scheme", "https"}, {":authority", site}, {":path", path}} {
		_ = fields.WriteField(hpack.HeaderField{Name: f[0], Value: f[1], Sensitive: true})
	}
	_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: block.Bytes(), EndHeaders: true, EndStream: body == ""})
	if body != "" {
		_ = framer.WriteData(stream, complete, []byte(body))
	}
	return frames.String()
}

// halfCloses and closes are the ways in which a client stops sending.
func halfCloses() map[string]func(*tls.Conn, *net.TCPConn) {
	return map[string]func(*tls.Conn, *net.TCPConn){
		"close_notify": func(c *tls.Conn, _ *net.TCPConn) { _ = c.CloseWrite() },
		"FIN":          func(_ *tls.Conn, tcp *net.TCPConn) { _ = tcp.CloseWrite() },
	}
}

func reset(_ *tls.Conn, tcp *net.TCPConn) {
	_ = tcp.SetLinger(0)
	tcp.Close()
}

func closes() map[string]func(*tls.Conn, *net.TCPConn) {
	return map[string]func(*tls.Conn, *net.TCPConn){
		"close": func(c *tls.Conn, _ *net.TCPConn) { c.Close() },
		"exit":  func(_ *tls.Conn, tcp *net.TCPConn) { tcp.Close() },
		"reset": reset,
	}
}

// journal serves site, and tells of each request once it has its body, and again if it is cancelled.
// /poll never answers, and /events and /huge never end. release lets the requests that wait for it go on.
type journal struct {
	t       *testing.T
	entries chan string
	release chan struct{}
}

func newJournal(t *testing.T) *journal {
	j := &journal{t, make(chan string, 100), make(chan struct{})}
	lab.HandleHTTP(t, site, func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		j.entries <- fmt.Sprint(r.URL.Path, " ", len(body), " ", err == nil)
		switch r.URL.Path {
		case "/poll":
			<-r.Context().Done()
			j.entries <- "cancelled"
		case "/deaf":
			<-j.release
		case "/huge", "/events":
			if r.URL.Path == "/huge" {
				w.Header().Set("Content-Length", "1000000000")
			}
			for err = nil; err == nil; {
				_, err = w.Write(make([]byte, 10_000))
			}
		}
	})
	t.Cleanup(func() { close(j.release) })
	return j
}

func (j *journal) expect(entries ...string) {
	j.t.Helper()
	for _, want := range entries {
		select {
		case got := <-j.entries:
			if got != want {
				j.t.Fatalf("the server saw %q, want %q", got, want)
			}
		case <-time.After(lab.Patience):
			j.t.Fatalf("the server never saw %q", want)
		}
	}
}

func (r *rig) awaitEnd() {
	r.t.Helper()
	lab.Eventually(r.t, "the flow to end", func() bool { return r.open.Load() == 0 })
}

func TestHalfClosedClientGetsEveryResponse(t *testing.T) {
	for name, halfClose := range halfCloses() {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, true, everything)
			c, tcp := r.speak("http/1.1")
			const text = "one\n\ntwo\r\n\r\n"
			fmt.Fprint(c, get("/ping"), post("/echo", text), postChunked("/echo", text), get("/ping"))
			halfClose(c, tcp)
			replies := bufio.NewReader(c)
			for _, want := range []string{"pong\n", text, text, "pong\n"} {
				res, err := http.ReadResponse(replies, nil)
				if err != nil {
					t.Fatal(err)
				}
				if got := must(io.ReadAll(res.Body)); string(got) != want {
					t.Errorf("got %s %q, want %q", res.Status, got, want)
				}
				res.Body.Close()
			}
			if _, err := replies.ReadByte(); !errors.Is(err, io.EOF) {
				t.Errorf("at the end: %v", err)
			}

			c, tcp = r.speak("h2")
			fmt.Fprint(c, h2Request(1, "GET", "/ping", "", true), h2Request(3, "POST", "/echo", text, true))
			halfClose(c, tcp)
			bodies, framer := map[uint32]string{}, http2.NewFramer(nil, c)
			frame, err := framer.ReadFrame()
			for ; err == nil; frame, err = framer.ReadFrame() {
				if data, ok := frame.(*http2.DataFrame); ok {
					bodies[data.StreamID] += string(data.Data())
				}
			}
			if !errors.Is(err, io.EOF) || bodies[1] != "pong\n" || bodies[3] != text {
				t.Errorf("over HTTP/2: %v, %v", bodies, err)
			}
		})
	}
}

func TestRequestsSentBeforeClosingArrive(t *testing.T) {
	for name, leave := range closes() {
		t.Run(name, func(t *testing.T) {
			r, j := newRig(t, true, everything), newJournal(t)
			c, tcp := r.speak("http/1.1")
			fmt.Fprint(c, post("/a", "12345"), get("/huge"), postChunked("/b", "123"), get("/events"), get("/c"), post("/d", "1"))
			leave(c, tcp)
			j.expect("/a 5 true", "/huge 0 true", "/b 3 true", "/events 0 true", "/c 0 true", "/d 1 true")

			c, tcp = r.speak("h2")
			fmt.Fprint(c, h2Request(1, "POST", "/e", "1234", true))
			leave(c, tcp)
			j.expect("/e 4 true")
			r.awaitEnd()
		})
	}
}

func TestLargeRequestSentBeforeClosingArrives(t *testing.T) {
	r, j := newRig(t, false, everything), newJournal(t)
	for _, request := range []func(string, string) string{post, postChunked} {
		c, _ := r.speak("http/1.1")
		fmt.Fprint(c, request("/a", strings.Repeat("line\n\n", 1_000_000)))
		c.Close()
		j.expect("/a 6000000 true")
	}
}

func TestUnfinishedRequestArrivesUnfinished(t *testing.T) {
	for protocol, request := range map[string]string{
		"http/1.1": strings.TrimSuffix(postChunked("/a", "123"), "0\r\n\r\n"),
		"h2":       h2Request(1, "POST", "/a", "123", false),
	} {
		t.Run(protocol, func(t *testing.T) {
			r, j := newRig(t, false, everything), newJournal(t)
			c, _ := r.speak(protocol)
			fmt.Fprint(c, request)
			_ = c.CloseWrite()
			j.expect("/a 3 false")
			r.awaitEnd()
		})
	}
}

func TestClientThatLeavesCancelsItsRequest(t *testing.T) {
	for name, leave := range closes() {
		for protocol, request := range map[string]string{"http/1.1": get("/poll"), "h2": h2Request(1, "GET", "/poll", "", true)} {
			t.Run(name+" "+protocol, func(t *testing.T) {
				r, j := newRig(t, false, everything), newJournal(t)
				c, tcp := r.speak(protocol)
				fmt.Fprint(c, request)
				j.expect("/poll 0 true")
				leave(c, tcp)
				j.expect("cancelled")
				r.awaitEnd()
			})
		}
	}
	t.Run("a reset behind a pipelined request", func(t *testing.T) {
		r, j := newRig(t, false, everything), newJournal(t)
		c, tcp := r.speak("http/1.1")
		fmt.Fprint(c, get("/poll"), get("/deaf"))
		j.expect("/poll 0 true")
		reset(c, tcp)
		r.awaitEnd()
	})
	t.Run("a reset stream", func(t *testing.T) {
		r, j := newRig(t, false, everything), newJournal(t)
		c, _ := r.speak("h2")
		fmt.Fprint(c, h2Request(1, "GET", "/poll", "", true))
		_ = http2.NewFramer(c, nil).WriteRSTStream(1, http2.ErrCodeCancel)
		j.expect("/poll 0 true", "cancelled")
	})
}

func TestSentWaitsForRequestsButNotForResponses(t *testing.T) {
	for name, c := range map[string]struct{ protocol, requests, last string }{
		"no body":   {"http/1.1", get("/deaf"), "/deaf 0 true"},
		"a body":    {"http/1.1", post("/deaf", "12"), "/deaf 2 true"},
		"chunks":    {"http/1.1", postChunked("/deaf", "12"), "/deaf 2 true"},
		"HTTP/2":    {"h2", h2Request(1, "POST", "/deaf", "12", true), "/deaf 2 true"},
		"malformed": {"h2", h2Request(1, "GET", "no path", "", true) + h2Request(3, "GET", "/deaf", "", true), "/deaf 0 true"},
	} {
		t.Run(name, func(t *testing.T) {
			r, j := newRig(t, false, everything), newJournal(t)
			conn, _ := r.speak(c.protocol)
			fmt.Fprint(conn, c.requests)
			if j.expect(c.last); r.sent.Load() {
				t.Error("sent, while the client may send more")
			}
			_ = conn.CloseWrite()
			lab.Eventually(t, "Sent", r.sent.Load)
		})
	}
	t.Run("pipelined", func(t *testing.T) {
		r, j := newRig(t, false, everything), newJournal(t)
		conn, _ := r.speak("http/1.1")
		fmt.Fprint(conn, post("/deaf", "1"), postChunked("/deaf", "12"), get("/deaf"), get("/deaf"))
		_ = conn.CloseWrite()
		for _, entry := range []string{"/deaf 1 true", "/deaf 2 true", "/deaf 0 true"} {
			if j.expect(entry); r.sent.Load() {
				t.Errorf("sent at %s, with a request still queued", entry)
			}
			j.release <- struct{}{}
		}
		j.expect("/deaf 0 true")
		lab.Eventually(t, "Sent", r.sent.Load)
	})
}

func TestHTTP10(t *testing.T) {
	r := newRig(t, true, everything)
	lab.HandleHTTP(t, site, func(w http.ResponseWriter, req *http.Request) {
		w.WriteHeader(http.StatusEarlyHints)
		fmt.Fprint(w, "for ", req.Host)
	})
	for _, host := range []string{"Host: " + site + "\r\n", ""} {
		c, _ := r.speak("http/1.0")
		fmt.Fprint(c, "GET / HTTP/1.0\r\n", host, "\r\n")
		if reply := string(must(io.ReadAll(c))); !strings.HasPrefix(reply, "HTTP/1.0 200") || !strings.HasSuffix(reply, "for "+site) {
			t.Errorf("got %q", reply)
		}
	}
}

func TestRequestTrailersArriveUnlessTheySteer(t *testing.T) {
	r := newRig(t, true, everything)
	lab.HandleHTTP(t, site, func(w http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body)
		fmt.Fprint(w, req.Trailer)
	})
	for _, h2 := range []bool{false, true} {
		req, client := must(http.NewRequest("POST", "https://"+site, pieces("body", 2))), r.client(h2)
		req.Trailer = http.Header{"Checksum": {"abc"}, "X-Http-Method-Override": {"DELETE"}, "X_forwarded_host": {"neighbour.test"}}
		res, err := client.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		if got := string(must(io.ReadAll(res.Body))); got != "map[Checksum:[abc]]" {
			t.Errorf("%s: the server saw %s", res.Proto, got)
		}
		res.Body.Close()
		client.CloseIdleConnections()
	}
}

// Each side waits for the other.
func TestHeadDoesNotWaitForItsBody(t *testing.T) {
	r, seen := newRig(t, false, everything), make(chan struct{})
	lab.HandleHTTP(t, site, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "4")
		w.(http.Flusher).Flush()
		<-seen
		fmt.Fprint(w, "late")
	})
	c := r.dial()
	fmt.Fprint(c, get("/"))
	res, err := http.ReadResponse(bufio.NewReader(c), nil)
	if close(seen); err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	if got := must(io.ReadAll(res.Body)); string(got) != "late" {
		t.Errorf("got %q", got)
	}
}

func TestServerMayEndAStreamThatTheClientHoldsOpen(t *testing.T) {
	r := newRig(t, true, everything)
	lab.HandleHTTP(t, site, func(w http.ResponseWriter, req *http.Request) {
		_, _ = req.Body.Read(make([]byte, 1))
		w.(http.Flusher).Flush()
		fmt.Fprint(w, "bye")
	})
	body, requests := io.Pipe()
	defer requests.Close()
	go fmt.Fprint(requests, "x")
	res, err := r.client(true).Post("https://"+site, "text/plain", body)
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	if got, err := io.ReadAll(res.Body); string(got) != "bye" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestWebSocketBytesSentBeforeClosingArrive(t *testing.T) {
	for _, secret := range []bool{false, true} {
		t.Run(fmt.Sprint("secret ", secret), func(t *testing.T) {
			r := newRig(t, secret, everything)
			lab.HandleHTTP(t, site, func(w http.ResponseWriter, _ *http.Request) {
				c, buffered, _ := w.(http.Hijacker).Hijack()
				defer c.Close()
				fmt.Fprint(c, "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
				got, _ := io.ReadAll(buffered)
				fmt.Fprintf(c, "\x81%c%s", len(got), got)
			})
			c, _ := r.speak("http/1.1")
			fmt.Fprint(c, "GET / HTTP/1.1\r\nHost: "+site+"\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nearly")
			_ = c.CloseWrite()
			if reply, err := io.ReadAll(c); !strings.HasSuffix(string(reply), "\x81\x05early") {
				t.Errorf("got %q, %v", reply, err)
			}
		})
	}
}
