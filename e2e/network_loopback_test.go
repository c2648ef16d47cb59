package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

// serveOnHostLoopback answers HTTP on 127.0.0.1 with "host", and returns the port.
func serveOnHostLoopback(t *testing.T) int {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "host\n") }))
	t.Cleanup(server.Close)
	return server.Listener.Addr().(*net.TCPAddr).Port
}

// serveInside answers HTTP with "inside" on the address and port of its arguments.
const serveInside = `import http.server as h, socket, socketserver, sys
class Page(h.BaseHTTPRequestHandler):
    def do_GET(self): self.send_response(200); self.end_headers(); self.wfile.write(b"inside\n")
    def log_message(*_): pass
class Server(socketserver.TCPServer):
    address_family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
server = Server((sys.argv[1], int(sys.argv[2])), Page)
print("ready", flush=True)
server.serve_forever()`

func TestLocalhostRuleOpensOnePortOfTheHost(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Need("curl")
		port, other := serveOnHostLoopback(t), serveOnHostLoopback(t)
		rule := fmt.Sprint("--allow localhost:", port)
		b.Sh(rule, fmt.Sprintf("for h in localhost 127.0.0.1 '[::1]'; do %s$h:%d; done", box.Curl, port)).Prints("host\nhost\nhost\n").Silent()
		b.Refused(rule, fmt.Sprint(box.Curl, "localhost:", other))
		b.Refused("--allow *:*", fmt.Sprint(box.Curl, "localhost:", port))
	})
}

func TestSandboxHasALoopbackOfItsOwn(t *testing.T) {
	const talkToItself = `import socket
for family, addr in (socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"):
    server = socket.create_server((addr, 80), family=family)
    socket.create_connection((addr, 80)).send(b"ok")
    print(server.accept()[0].recv(2).decode())
ping = socket.socket(socket.AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_ICMP)
ping.sendto(bytes([8, 0, 0, 0, 0, 0, 0, 1]), ("127.0.0.1", 0))
print("reply of type", ping.recv(99)[0])`
	box.Each(t, func(_ *testing.T, b *box.Box) {
		for _, flags := range []string{"", "--net none"} {
			b.Py(flags, talkToItself).Prints("ok\nok\nreply of type 0\n").Silent()
		}
	})
}

func TestNetNoneReachesNothing(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	port := serveOnHostLoopback(t)
	b.Sh("--allow api.internal", box.Curl+"api.internal/ping").Prints("pong\n")
	far := lab.Watch(t)
	for _, url := range []string{"site.test", lab.Forbidden, "[" + lab.Forbidden6 + "]", fmt.Sprint("localhost:", port)} {
		b.Refused("--net none", box.Curl+url)
	}
	if len(far.Queries()) > 0 {
		t.Errorf("lookups left: %v", far.Queries())
	}
	b.Sh("--net none --allow api.internal", "echo ran").Misuse("--net none", "api.internal")
}

func TestPublishReachesAServerInside(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Need("curl")
		for _, addr := range []string{"127.0.0.1", "::1", "0.0.0.0", "192.0.0.6"} {
			p := b.StartPy("--publish 8130:80 --publish "+lab.Host+":8131:80", serveInside, addr, "80")
			p.WaitFor("ready\n")
			b.Outside(box.Curl + "127.0.0.1:8130; " + box.Curl + lab.Host + ":8131").Prints("inside\ninside\n")
			if conn, err := net.Dial("tcp", lab.Host+":8130"); err == nil {
				_ = conn.Close()
				t.Error("a port published with no address is open beyond loopback")
			}
			_ = p.Kill()
			p.Wait()
		}
	})
}

func TestPublishMistakes(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	taken := fmt.Sprint(serveOnHostLoopback(t))
	b.Sh("--publish "+taken+":80", "echo ran").Misuse(taken, "in use")
	b.Sh("--publish 8130:8130 --allow localhost:8130", "echo ran").Misuse("--publish", "loopback rule")

	p := b.StartSh("--publish 8130:80", "echo ready; cat")
	p.WaitFor("ready\n")
	b.Outside(box.Curl + "127.0.0.1:8130 || echo failed").Prints("failed\n")
	p.Finish().Says("no server inside")
}
