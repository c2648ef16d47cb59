package relay

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/policy"
)

func noise(size int) []byte {
	p := make([]byte, size)
	_, _ = rand.Read(p[1:]) // the leading NUL makes it neither TLS nor HTTP
	return p
}

func TestBulkArrivesIntactAndIsCounted(t *testing.T) {
	r := newRig(t, "a.test:7001", Options{})
	c, data := r.serve("a.test", 7001, lab.Site)(), noise(20<<20)
	go func() {
		_, _ = c.Write(data)
		_ = c.CloseWrite()
	}()
	if got, err := io.ReadAll(c); err != nil || !bytes.Equal(got, data) {
		t.Fatalf("got %d of %d bytes back: %v", len(got), len(data), err)
	}
	e := r.event("close", func(e audit.Event) bool { return e.Event == audit.Close })
	if e.Host != "a.test" || e.BytesUp != int64(len(data)) || e.BytesDown != e.BytesUp {
		t.Errorf("close event: %+v", e)
	}
}

func TestRequestAfterASplicedBodyIsChecked(t *testing.T) {
	r, far := newRig(t, "site.test", Options{}), lab.Watch(t)
	c, body := r.serve("site.test", 80, lab.Site)(), noise(8<<20)
	responses := bufio.NewReader(c)
	for range 2 {
		go send(c, fmt.Sprintf("POST /echo HTTP/1.1\r\nHost: site.test\r\nContent-Length: %d\r\n\r\n%s", len(body), body))
		res, err := http.ReadResponse(responses, nil)
		if err != nil {
			t.Fatal(err)
		}
		if got := must(io.ReadAll(res.Body)); !bytes.Equal(got, body) {
			t.Fatalf("got %d of %d bytes back", len(got), len(body))
		}
		res.Body.Close()
	}
	send(c, "GET / HTTP/1.1\r\nHost: neighbour.test\r\n\r\n")
	if got := string(must(io.ReadAll(responses))); !strings.HasPrefix(got, "HTTP/1.1 403") || !strings.Contains(got, "--allow neighbour.test") {
		t.Errorf("the refusal reads %q", got)
	}
	if far.Visited("neighbour") {
		t.Error("the refused request arrived")
	}
}

func TestRefusalWaitsItsTurnOrResets(t *testing.T) {
	r := newRig(t, "a.test:9000", Options{})
	const half = "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"
	lab.Serve(t, lab.Spare+":9000", func(c *net.TCPConn) {
		_, _ = c.Read(make([]byte, 99))
		send(c, half)
		_, _ = io.Copy(io.Discard, c)
	})
	c := r.serve("a.test", 9000, lab.Spare)()
	send(c, "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n")
	expect(t, c, half)
	send(c, "GET / HTTP/1.1\r\nHost: b.test\r\n\r\n")
	if got, err := io.ReadAll(c); len(got) > 0 || err == nil {
		t.Errorf("in the middle of a response came %q, %v", got, err)
	}
}

func TestHelloRetryWorks(t *testing.T) {
	r := newRig(t, "a.test:443", Options{})
	cert := must(lab.Certificate("a.test"))
	lab.Serve(t, lab.Spare+":443", func(c *net.TCPConn) {
		server := tls.Server(c, &tls.Config{Certificates: []tls.Certificate{*cert}, CurvePreferences: []tls.CurveID{tls.CurveP384}})
		_, _ = io.Copy(server, server)
	})
	dial := r.serve("a.test", 443, lab.Spare)
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		c := tls.Client(dial(), &tls.Config{ServerName: "a.test", MaxVersion: version})
		expectEcho(t, c)
		if retried := c.ConnectionState().HelloRetryRequest; retried != (version == tls.VersionTLS13) {
			t.Errorf("version %x: retried: %v", version, retried)
		}
		c.Close()
	}
}

func TestResetsPropagate(t *testing.T) {
	r := newRig(t, "a.test:9000", Options{})
	far := lab.Listen(t, lab.Spare+":9000")
	dial := r.serve("a.test", 9000, lab.Spare)
	for _, fromClient := range []bool{true, false} {
		for _, halfClosed := range []bool{false, true} {
			quitter, other := dial(), must(far.Accept()).(*net.TCPConn)
			if !fromClient {
				quitter, other = other, quitter
			}
			send(other, "\x00")
			expect(t, quitter, "\x00")
			send(quitter, "\x00last words")
			if halfClosed {
				_ = quitter.CloseWrite()
			}
			newEnd(quitter).reset()
			expect(t, other, "\x00last words")
			r.awaitIdle()
			expectReset(t, other)
			other.Close()
		}
	}
}

// The kernel reports a reset once. If a write collects it, the read sees only an end of file.
func TestResetThatAWriteCollectedIsNoOrderlyEnd(t *testing.T) {
	r, far := newRig(t, "", Options{}), lab.Listen(t, lab.Spare+":9000")
	pair := func() (*end, *net.TCPConn) {
		return must(dialTCP(t.Context(), far.Addr().String())), must(far.Accept()).(*net.TCPConn)
	}
	inside, client := pair()
	defer client.Close()
	outside, server := pair()
	newEnd(server).reset()
	outside.awaitError()
	f := r.open(far.Addr().(*net.TCPAddr).AddrPort(), policy.TCP)
	go func() {
		defer f.finish()
		newStream(f, inside, outside).run()
	}()
	_ = client.SetDeadline(time.Now().Add(lab.Patience))
	if _, err := client.Read(make([]byte, 1)); !errors.Is(err, unix.ECONNRESET) {
		t.Errorf("the client read %v", err)
	}
}

func TestUrgentDataDoesNotStallBulk(t *testing.T) {
	r := newRig(t, "a.test:7000", Options{})
	c := r.serve("a.test", 7000, lab.Site)()
	must(c.Write(noise(1 << 20)))
	_ = newEnd(c).raw.Write(func(fd uintptr) bool { return unix.Send(int(fd), []byte("!"), unix.MSG_OOB) == nil })
	must(c.Write(noise(1 << 20)))
	_ = c.CloseWrite()
	expect(t, c, "2097152 bytes\n")
}

func TestOtherAddressesAreTried(t *testing.T) {
	r := newRig(t, "a.test:7001 b.test:7001", Options{})
	c := r.serve("a.test", 7001, lab.Blackhole, lab.Spare, lab.Site)()
	expectEcho(t, c)
	c.Close()

	t.Setenv("HTTPS_PROXY", "http://proxy.test:3128")
	expectReset(t, r.serve("b.test", 7001, lab.Spare, lab.Spare6)())
	r.notice("b.test:7001 is allowed, but could not be reached: connection refused; HTTPS_PROXY is set, so you may need --proxy env")
}

func TestCloseDeliversWhatWasSent(t *testing.T) {
	r := newRig(t, "a.test:9000", Options{})
	got := make(chan int64, 21)
	lab.Serve(t, lab.Spare+":9000", func(c *net.TCPConn) {
		n, _ := io.Copy(io.Discard, c)
		got <- n
	})
	dial := r.serve("a.test", 9000, lab.Spare)
	dial().Close()
	<-got // the relay is serving
	for range 20 {
		c := dial()
		must(c.Write(noise(50_000)))
		c.Close()
	}
	r.close()
	lab.Eventually(t, "every flow arrives", func() bool { return len(got) == 20 })
	for range 20 {
		if n := <-got; n != 50_000 {
			t.Errorf("%d bytes arrived", n)
		}
	}
}

func TestLastBytesAreSentAgainAfterClose(t *testing.T) {
	r := newRig(t, "a.test:9000", Options{})
	far := lab.Listen(t, lab.Spare+":9000")
	c := r.serve("a.test", 9000, lab.Spare)()
	server := newEnd(must(far.Accept()).(*net.TCPConn))
	defer server.tcp.Close()
	_ = server.raw.Control(func(fd uintptr) {
		loseAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
		if err := unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &loseAll); err != nil {
			t.Error(err)
		}
	})
	send(c, "\x00last words")
	c.Close()
	r.close()
	_ = server.raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0) })
	_ = server.tcp.SetDeadline(time.Now().Add(lab.Patience))
	if got, err := io.ReadAll(server.tcp); string(got) != "\x00last words" || err != nil {
		t.Errorf("the far side got %q, %v", got, err)
	}
}

func TestRecheck(t *testing.T) {
	for name, c := range map[string]struct {
		before, after, first string
		cut                  bool
	}{
		"unchanged":               {"a.test:7001", "a.test:7001 b.test", "\x00", false},
		"rule gone":               {"a.test:7001", "a.test:80", "\x00", true},
		"address denied":          {"a.test:7001", "a.test:7001 !" + lab.Site, "\x00", true},
		"presented name gone":     {"a.test:7001 b.test:7001", "a.test:7001", "GET / HTTP/1.1\r\nHost: b.test\r\n\r\n", true},
		"presented name stays":    {"a.test:7001 b.test:7001", "a.test:7001", "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n", false},
		"new HTTP rule":           {"a.test:7001", "a.test:7001 !http://a.test:7001/x", "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n", true},
		"unchecked HTTP":          {"*:7001", "*:7001 !c.test", "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n", true},
		"unchecked and nameless":  {"*:7001", "*:7001 !c.test", "\x00", false},
		"unchecked, name allowed": {"*:7001", "*:7001 !c.test", clientHello("b.test"), false},
		"unchecked, name denied":  {"*:7001", "*:7001 !c.test", clientHello("c.test"), true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, c.before, Options{})
			conn := r.serve("a.test", 7001, lab.Site)()
			defer conn.Close()
			send(conn, c.first)
			expect(t, conn, c.first)
			if err := r.opts.Judge.Reload(compile(c.after)); err != nil {
				t.Fatal(err)
			}
			if r.Recheck(); c.cut {
				expectReset(t, conn)
				r.refusal("")
			} else {
				send(conn, c.first)
				expect(t, conn, c.first)
			}
		})
	}
}

func clientHello(name string) string {
	client, server := net.Pipe()
	defer server.Close()
	go tls.Client(client, &tls.Config{ServerName: name}).Handshake() //nolint:errcheck // ends when the pipe does
	buf := make([]byte, 1<<14)
	return string(buf[:must(server.Read(buf))])
}
