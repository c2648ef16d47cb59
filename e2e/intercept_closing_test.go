package e2e

import (
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

const anyRequest = "--allow http://api.site.test/* --allow https://api.site.test/*"

// pyConnect defines s, a connection to api.site.test on the port in the first argument.
const pyConnect = `import os, socket, ssl, sys
s = socket.create_connection(("api.site.test", int(sys.argv[1])))
if sys.argv[1] == "443": s = ssl.create_default_context().wrap_socket(s, server_hostname="api.site.test")
`

func TestInterceptedClientMayHalfClose(t *testing.T) {
	for _, port := range []string{"80", "443"} {
		box.New(t).Py(anyRequest, pyConnect+`s.sendall(b"GET /ping HTTP/1.1\r\nHost: api.site.test\r\n\r\n" * 3)
socket.socket.shutdown(s, socket.SHUT_WR)
print(s.makefile("rb").read().count(b"pong"))`, port).Prints("3\n").Silent()
	}
}

func TestInterceptedHostServesHTTP10(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	b.Sh(anyRequest, box.Curl+"--http1.0 https://api.site.test/ping http://api.site.test/ping").Prints("pong\npong\n").Silent()
}

func TestInterceptedRequestOutlivesTheCommand(t *testing.T) {
	arrived, over := make(chan string, 2), make(chan struct{})
	defer close(over)
	lab.HandleHTTP(t, "api.site.test", func(_ http.ResponseWriter, r *http.Request) {
		n, err := io.Copy(io.Discard, r.Body)
		arrived <- fmt.Sprint(n, err)
		<-over // a response that never comes must not hold up the exit
	})
	for _, port := range []string{"80", "443"} {
		for _, size := range []string{"0", "5", "6000000"} {
			box.New(t).Py(anyRequest, pyConnect+`size = int(sys.argv[2])
s.sendall(b"POST / HTTP/1.1\r\nHost: api.site.test\r\nContent-Length: %d\r\n\r\n" % size + bytes(size))
os._exit(0)`, port, size).Prints("").Silent()
			select {
			case got := <-arrived:
				if got != size+" <nil>" {
					t.Errorf("port %s: of %s bytes, %s", port, size, got)
				}
			case <-time.After(lab.Patience):
				t.Fatalf("port %s: a request of %s bytes never arrived", port, size)
			}
		}
	}
}

func TestInterceptedHTTP2UploadOutlivesTheCommand(t *testing.T) {
	arrived, over := make(chan string, 1), make(chan struct{})
	defer close(over)
	lab.HandleHTTP(t, "api.site.test", func(_ http.ResponseWriter, r *http.Request) {
		n, err := io.Copy(io.Discard, r.Body)
		arrived <- fmt.Sprint(r.Proto, " ", n, " ", err)
		<-over
	})
	b := box.New(t)
	b.Write("x.py", `import fcntl, h2.connection, os, socket, ssl, termios
context = ssl.create_default_context(); context.set_alpn_protocols(["h2"])
s = context.wrap_socket(socket.create_connection(("api.site.test", 443)), server_hostname="api.site.test")
s.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
c = h2.connection.H2Connection(); c.initiate_connection()
c.send_headers(1, [(":method", "POST"), (":scheme", "https"), (":authority", "api.site.test"), (":path", "/")])
for left in reversed(range(600)):
    while c.local_flow_control_window(1) < 10_000: c.receive_data(s.recv(65536))
    c.send_data(1, bytes(10_000), end_stream=not left)
    s.sendall(c.data_to_send())
# Closing with frames unread is a reset, at which the kernel drops what it has not sent.
while any(fcntl.ioctl(s, termios.TIOCOUTQ, bytes(4))): pass
os._exit(0)`)
	b.Run(append(box.Split(anyRequest), "--", pythonWith(t, "h2"), "x.py")...).Prints("").Silent()
	select {
	case got := <-arrived:
		if got != "HTTP/2.0 6000000 <nil>" {
			t.Errorf("arrived: %s", got)
		}
	case <-time.After(lab.Patience):
		t.Fatal("the request never arrived")
	}
}

func TestServerSeesAnInterceptedClientClose(t *testing.T) {
	lab.HandleHTTP(t, "api.site.test", func(w http.ResponseWriter, r *http.Request) {
		<-r.Context().Done()
		fmt.Fprint(w, "the client has finished")
	})
	for _, port := range []string{"80", "443"} {
		box.New(t).Py(anyRequest, pyConnect+`s.sendall(b"GET /poll HTTP/1.1\r\nHost: api.site.test\r\n\r\n")
socket.socket.shutdown(s, socket.SHUT_WR)
print(s.makefile("rb").read().endswith(b"the client has finished"))`, port).Prints("True\n").Silent()
	}
}
