package e2e

import (
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/lab"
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
