package e2e

import (
	"io"
	"net"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

func TestEveryWayOutSharesTheUploadBudget(t *testing.T) {
	const spend = `import http.client, socket, sys
def tcp():
    s = socket.create_connection(("site.test", 7000), 30); s.sendall(bytes(60_000)); s.shutdown(socket.SHUT_WR)
    assert s.recv(99) == b"60000 bytes\n"
def udp():
    s = socket.socket(type=socket.SOCK_DGRAM); s.settimeout(30); s.connect(("site.test", 7001))
    for _ in range(60): s.send(bytes(1000)); s.recv(1000)
def intercepted():
    c = http.client.HTTPSConnection("www.site.test", timeout=30); c.request("POST", "/echo", bytes(60_000))
    assert len(c.getresponse().read()) == 60_000
def published():
    server = socket.create_server(("127.0.0.1", 8000)); print("listening", file=sys.stderr, flush=True)
    visitor = server.accept()[0]; visitor.sendall(bytes(60_000)); visitor.recv(1)
for way in sys.argv[1:]:
    try: globals()[way](); print("sent")
    except (OSError, AssertionError, http.client.IncompleteRead): print("cut")`
	const flags = "--max-upload 100K --allow site.test:7000 --allow udp://site.test:7001 --allow 'POST https://www.site.test/echo' --publish 8131:8000"
	b := box.New(t)
	for _, way := range []string{"tcp", "udp", "intercepted"} {
		b.Py(flags, spend, way).Prints("sent\n").Silent()
		b.Py(flags, spend, way, "tcp").Prints("sent\ncut\n").Says("--max-upload")
	}
	b.Py(flags, spend, "tcp", "intercepted").Prints("sent\ncut\n").Says("--max-upload")

	p := b.StartPy(flags, spend, "published", "tcp")
	p.WaitForStderr("listening")
	visitor, err := net.Dial("tcp", "127.0.0.1:8131")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := io.CopyN(io.Discard, visitor, 60_000); err != nil {
		t.Error(err)
	}
	visitor.Close()
	p.Wait().Prints("sent\ncut\n").Says("--max-upload")
}

func TestDatagramsPastTheUploadBudgetStayInside(t *testing.T) {
	b := box.New(t)
	b.Py("--max-upload 2500 --allow udp://"+lab.Spare+":9000", `import socket, sys
s = socket.socket(type=socket.SOCK_DGRAM)
for _ in range(9): s.sendto(bytes(1000), (sys.argv[1], 9000))`, lab.Spare).Prints("").Says("--max-upload")
	if n := b.Far.Packets(lab.Spare); n != 2 {
		t.Errorf("%d datagrams arrived, want 2", n)
	}
}
