package e2e

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

const anyRequestToSpare = "--allow http://spare.test:7003/*"

func TestInterceptedUploadGetsTheAnswerOfAServerThatHangsUp(t *testing.T) {
	lab.Serve(t, lab.Spare+":7003", func(c *net.TCPConn) {
		_, _ = io.CopyN(io.Discard, c, 1<<20)
		_, _ = io.WriteString(c, "HTTP/1.1 413 Too Large\r\nContent-Length: 3\r\n\r\nno\n")
		_ = c.Close() // with bytes unread, so this is a reset
	})
	// The answer and the reset race each other, hence the repeats.
	box.New(t).Py(anyRequestToSpare, `import http.client, socket, threading
def upload(s):
    try: s.sendall(b"POST / HTTP/1.1\r\nHost: spare.test:7003\r\nContent-Length: 30000000\r\n\r\n" + bytes(30_000_000))
    except OSError: pass
for _ in range(40):
    s = socket.create_connection(("spare.test", 7003))
    threading.Thread(target=upload, args=[s]).start()
    response = http.client.HTTPResponse(s)
    response.begin()
    print(response.status, response.read().decode(), end="")`).Prints(strings.Repeat("413 no\n", 40)).Silent()
}

func TestInterceptedServerThatLeavesEarlyFailsTheRun(t *testing.T) {
	listener := lab.Listen(t, lab.Spare+":7003")
	b := box.New(t)
	p := b.StartPy(anyRequestToSpare+" --audit log", `import socket
s = socket.create_connection(("spare.test", 7003))
s.sendall(b"POST / HTTP/1.1\r\nHost: spare.test:7003\r\nContent-Length: 1500000\r\n\r\n" + bytes(1_500_000))`)
	c, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := http.ReadRequest(bufio.NewReader(c)); err != nil {
		t.Fatal(err)
	}
	p.WaitForStderr("waiting for spare.test:7003")
	_ = c.Close()
	p.Wait().Exits(125).Says("lost at least", "ended the connection")
	if lines := readAuditLog(t, b, "log"); countAudited(lines, "event=lost port=7003") != 1 {
		t.Errorf("the log has %v", lines)
	}
}

func TestQuietRunTellsOfADroppedHeader(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	b.Sh(anyRequest+" --quiet", box.Curl+"--http1.1 -H 'Connection: Upgrade' -H 'Upgrade: SPDY/3.1' https://api.site.test/ping").
		Prints("pong\n").Says("without its Upgrade header")
}
