package e2e

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

// listenUnvisited listens on the lab's host, and fails the test if anything connects.
func listenUnvisited(t *testing.T, host string) (port string) {
	t.Helper()
	l, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = l.(*net.TCPListener).SetDeadline(time.Now().Add(10 * time.Millisecond))
		if _, err := l.Accept(); err == nil {
			t.Error("something connected to the host's server")
		}
		_ = l.Close()
	})
	return strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
}

func TestRefusedPortOfTheHostsLoopbackIsExplained(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Need("curl")
		for i, host := range []string{"127.0.0.1", "::1", "0.0.0.0"} {
			port, log := listenUnvisited(t, host), fmt.Sprint("log", i)
			r := b.Sh("--fail-on-block --audit "+log, "curl -s localhost:"+port+"; curl -s localhost:"+port+"; true")
			r.Exits(123).Says("blocked localhost:"+port, "--allow localhost:"+port)
			if got := countAudited(readAuditLog(t, b, log), "event=connect verdict=deny host=localhost port="+port); got != 1 {
				t.Errorf("%d refusals were logged:\n%s", got, b.Read(log))
			}
		}
		if b.Caller == box.Root && !box.UnderGVisor() { // which refuses --net routed
			lab.Sysctl(t, "net.ipv4.ip_forward", "1")
			port := listenUnvisited(t, "127.0.0.1")
			b.Refused("--net routed", "curl -s localhost:"+port).Says("--net relay --allow localhost:" + port)
		}
	})
}

func TestHostsLoopbackHintWorksInASession(t *testing.T) {
	b := box.New(t)
	s := startSession(t, b, "--ask")
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	port := strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
	connect := "bash -c ': </dev/tcp/127.0.0.1/" + port + "'"
	s.sh(connect).Exits(1).Says("egressbox allow " + s.name + " localhost:" + port)
	s.start(connect + "; read line").WaitForStderr("blocked localhost:" + port) // told while it runs on
	b.Run("allow", s.name, "localhost:"+port).Prints("")
	s.sh(connect).Prints("").Silent()
}

func TestOwnLoopbackMakesNoRefusal(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	b.Sh("--fail-on-block", "curl -s localhost:1; true").Prints("").Silent()
	b.Sh("--fail-on-block --publish 18123:18123", "curl -s localhost:18123; true").Prints("").Silent()
	b.Sh("--fail-on-block", "curl -s localhost:"+listenUnvisited(t, lab.Host)+"; true").Prints("").Silent()

	// The host uses the same port as the server that the command waits for.
	port := listenUnvisited(t, "127.0.0.1")
	b.Sh("--fail-on-block", fmt.Sprintf(`curl -s localhost:%[1]s
		/usr/bin/python3 -m http.server -b 127.0.0.1 %[1]s >/dev/null 2>&1 &
		until curl -so /dev/null localhost:%[1]s; do sleep 0.05; done`, port)).Prints("").Silent()
	b.Py("--fail-on-block", fmt.Sprintf(`
import socket
assert socket.socket().connect_ex(("127.0.0.1", %[1]s))
with socket.create_server(("127.0.0.1", %[1]s)) as server, socket.create_connection(("127.0.0.1", %[1]s)):
    server.accept()[0].close()`, port)).Prints("").Silent()
}

func TestScanDoesNotListTheHostsServers(t *testing.T) {
	var ports []string
	for range 40 {
		ports = append(ports, listenUnvisited(t, "127.0.0.1"))
	}
	r := box.New(t).Py("", "import socket, sys\nfor port in sys.argv[1:]: socket.socket().connect_ex(('127.0.0.1', int(port)))", ports...)
	if named := strings.Count(r.Exits(0).Stderr, "blocked localhost"); named != 32 {
		t.Errorf("%d of the host's ports were named, want 32", named)
	}
}

func TestWaitForAnotherCommandsServerIsNoRefusal(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	port := listenUnvisited(t, "127.0.0.1")
	s := startSession(t, b, "--fail-on-block")
	waiter := s.start("until curl -so /dev/null localhost:" + port + "; do echo waiting; sleep 0.05; done")
	waiter.WaitFor("waiting")
	s.sh("true").Prints("").Silent()
	s.sh("/usr/bin/python3 -m http.server -b 127.0.0.1 " + port + " >/dev/null 2>&1 &").Prints("").Silent()
	waiter.Finish().Exits(0).Silent()
	b.Run("stop", s.name).Prints("").Silent()
}
