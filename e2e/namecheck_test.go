package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"

	"golang.org/x/net/websocket"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

// pyStatuses sends argv[3] to argv[1]:argv[2], and prints the status of each response.
const pyStatuses = `import re, socket, sys
s = socket.create_connection((sys.argv[1], int(sys.argv[2])), 30); s.sendall(sys.argv[3].encode())
reply = b""
try:
    while data := s.recv(9999): reply += data
except ConnectionResetError: pass
print(*(code.decode() for code in re.findall(rb"HTTP/1.1 (\d+)", reply)))`

// pyWebSocket sends "yes" to the echo server at argv[1] with the key in $KEY, and prints two messages.
const pyWebSocket = `import os, socket, ssl, sys, urllib.parse
url = urllib.parse.urlsplit(sys.argv[1]); secure = url.scheme == "wss"
s = socket.create_connection((url.hostname, 443 if secure else 80), 30)
if secure: s = ssl.create_default_context().wrap_socket(s, server_hostname=url.hostname)
s.sendall(f"GET {url.path} HTTP/1.1\r\nHost: {url.hostname}\r\nOrigin: http://a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    f"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nX-Key: key {os.getenv('KEY')}\r\n\r\n".encode())
reply = s.makefile("rb"); status = reply.readline().split()[1].decode(); print(status)
if status == "101":
    while reply.readline() != b"\r\n": pass
    s.sendall(b"\x81\x83\0\0\0\0yes")
    for _ in range(2): print(reply.read(reply.read(2)[1]).decode())`

// serveWebSocketEcho tells the handshake's X-Key header, and then echoes.
func serveWebSocketEcho(t *testing.T, host string) {
	lab.HandleHTTP(t, host, websocket.Handler(func(c *websocket.Conn) {
		fmt.Fprint(c, c.Request().Header.Get("X-Key"))
		_, _ = io.Copy(c, c)
	}).ServeHTTP)
}

func plainGet(host, more string) string {
	return "GET /page HTTP/1.1\r\nHost: " + host + "\r\n" + more + "\r\n"
}

func TestNeighbourOnASharedAddressIsRefused(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	tricks := []string{
		"--connect-to ::www.site.test: https://neighbour.test/",
		"--connect-to ::www.site.test: https://neighbour.test:8443/",
		"-H Host:neighbour.test http://www.site.test/",
		"-H Host:neighbour.test http://www.site.test:8080/",
		"--request-target http://neighbour.test/ http://www.site.test/",
	}
	const rules = "--allow www.site.test:80,443,8080,8443"
	for _, trick := range tricks {
		b.Refused(rules, box.Curl+trick).Says("--allow neighbour.test")
		b.Refused("--allow *:* --deny neighbour.test", box.Curl+trick).Says("denied by rule neighbour.test")
	}
	if b.Far.Visited("neighbour") {
		t.Errorf("the neighbour was reached: %+v", b.Far.Requests())
	}
	for _, trick := range tricks {
		b.Sh(rules+" --allow neighbour.test:*", box.Curl+trick).Prints("hello from neighbour.test\n").Silent()
		b.Sh("--allow tcp://www.site.test:*", box.Curl+trick).Prints("hello from neighbour.test\n").Silent()
	}
}

func TestEveryPlainRequestIsChecked(t *testing.T) {
	b := box.New(t)
	good, bad := plainGet("www.site.test", ""), plainGet("neighbour.test", "")
	for requests, statuses := range map[string]string{
		good + plainGet("www.site.test", "Connection: close\r\n"): "200 200\n",
		good + bad: "200 403\n",
		plainGet("www.site.test", "Connection: Upgrade\r\nUpgrade: websocket\r\n") + bad: "200 403\n",
		plainGet("www.site.test", "Host: neighbour.test\r\n"):                            "403\n",
		"CONNECT neighbour.test:80 HTTP/1.1\r\nHost: www.site.test\r\n\r\n":              "403\n",
		"CONNECT www.site.test:22 HTTP/1.1\r\nHost: www.site.test\r\n\r\n":               "403\n",
	} {
		r := b.Py("--allow www.site.test", pyStatuses, "www.site.test", "80", requests).Exits(0)
		// On a busy machine the answer to the first request may come too late to be waited for.
		if r.Stdout != statuses && (statuses != "200 403\n" || r.Stdout != "\n") {
			t.Errorf("%q got %s", requests, r)
		}
	}
	for _, seen := range b.Far.Requests() {
		if seen.Host != "www.site.test" || seen.Method != http.MethodGet {
			t.Errorf("arrived: %+v", seen)
		}
	}
}

func TestWebPortsRefuseWhatNamesNoHost(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	const nameless = `python3 -c "import socket, ssl
c = ssl.create_default_context(); c.check_hostname = False; c.verify_mode = ssl.CERT_NONE
c.wrap_socket(socket.create_connection(('www.site.test', %d), 30))"`
	b.Refused("--allow www.site.test", fmt.Sprintf(nameless, 443)).Says("names no server", "--allow tcp://www.site.test:443")
	b.Refused("--allow www.site.test", box.Curl+"--http2-prior-knowledge http://www.site.test/").Says("--allow tcp://www.site.test:80")
	if len(b.Far.ServerNames())+len(b.Far.Requests()) > 0 {
		t.Error("a nameless client got through")
	}
	b.Sh("--allow tcp://www.site.test:443", fmt.Sprintf(nameless, 443)).Prints("").Silent()
	b.Sh("--allow www.site.test:8443", fmt.Sprintf(nameless, 8443)).Prints("").Silent()
}

func TestOtherPortsCarryAnyProtocolWithoutStalling(t *testing.T) {
	box.New(t).Py("--allow site.test:7001", `import socket
for first in b"x", b"GET key", b"\x16", b"\0\0\0\x08\x04\xd2\x16\x2f", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n":
    s = socket.create_connection(("site.test", 7001), 30); s.sendall(first)
    assert s.makefile("rb").read(len(first)) == first`).Prints("").Silent()
}

func TestPlainHTTPFeaturesSurviveTheCheck(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	serveWebSocketEcho(t, "ws.site.test")
	b.Py("--allow ws.site.test", pyWebSocket, "ws://ws.site.test/").Prints("101\nkey None\nyes\n").Silent()
	for _, options := range []string{"-H Expect:100-continue --expect100-timeout 60", "-H Transfer-Encoding:chunked", "--http2", "--http1.0"} {
		b.Sh("--allow site.test", box.Curl+options+" -d body http://site.test/echo http://site.test/echo").Prints("bodybody").Silent()
	}
	for _, seen := range b.Far.Requests() {
		if seen.Header.Get("Upgrade") == "h2c" {
			t.Errorf("the server was offered h2c: %+v", seen)
		}
	}
}

func TestBytesSentJustBeforeExitArrive(t *testing.T) {
	b := box.New(t)
	arrived := make(chan int64, 2)
	lab.Serve(t, lab.Spare+":9000", func(c *net.TCPConn) {
		n, _ := io.Copy(io.Discard, c)
		arrived <- n
	})
	datagrams := lab.ListenPacket(t, lab.Spare+":9000")
	go func() {
		n, _, _ := datagrams.ReadFrom(make([]byte, 99))
		arrived <- int64(n)
	}()
	b.Py("--allow "+lab.Spare+":9000 --allow udp://"+lab.Spare+":9000", `import os, socket, sys
s = socket.create_connection((sys.argv[1], 9000)); s.sendall(bytes(20_000_000))
socket.socket(type=socket.SOCK_DGRAM).sendto(b"bye", (sys.argv[1], 9000)); os._exit(0)`, lab.Spare).Prints("").Silent()
	lab.Eventually(t, "both arrive", func() bool { return len(arrived) == 2 })
	if total := <-arrived + <-arrived; total != 20_000_003 {
		t.Errorf("%d bytes arrived", total)
	}
}
