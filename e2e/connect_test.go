package e2e

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

// probePorts prints what becomes of an exchange with each PROTO/HOST/PORT.
const probePorts = `import errno, socket, sys
for target in sys.argv[1:]:
    proto, host, port = target.split("/")
    kind = socket.SOCK_STREAM if proto == "tcp" else socket.SOCK_DGRAM
    family, _, _, _, addr = socket.getaddrinfo(host, port, type=kind)[0]
    with socket.socket(family, kind) as s:
        s.settimeout(60)
        try:
            s.connect(addr)
            if proto == "udp":
                s.send(b"x")
                s.recv(1)
            print(target, "open")
        except OSError as e:
            print(target, errno.errorcode.get(e.errno, e))`

func TestConnectGivesTheFarSidesAnswer(t *testing.T) {
	lab.AddRecords(t, "two.test A "+lab.Spare, "two.test A "+lab.Site)
	for _, route := range [][]string{{"unreachable", "203.0.113.77"}, {"unreachable", "2001:db8::77"}, {"throw", "203.0.113.78"}} {
		lab.Admin(t, "ip", append([]string{"route", "add"}, route...)...)
		t.Cleanup(func() { lab.Admin(t, "ip", append([]string{"route", "del"}, route...)...) })
	}
	open := serveOnHostLoopback(t)
	flags := fmt.Sprint("--allow api.internal:7001,7003 --allow udp://api.internal:7001,7003 --allow six.test:7001,7003 --allow udp://six.test:7001,7003 ",
		"--allow udp://localhost:7003 --allow 127.0.0.0/8:7004 --allow localhost:7003,", open,
		" --allow two.test:7001,7003 --allow 203.0.113.76/30:7001 --allow [2001:db8::77]:7001")
	var targets []string
	var want string
	for _, c := range [][2]string{
		{"tcp/api.internal/7001", "open"}, {"tcp/api.internal/7003", "ECONNREFUSED"},
		{"tcp/six.test/7001", "open"}, {"tcp/six.test/7003", "ECONNREFUSED"},
		{fmt.Sprint("tcp/127.0.0.1/", open), "open"}, {"tcp/127.0.0.1/7003", "ECONNREFUSED"}, {"tcp/::1/7003", "ECONNREFUSED"},
		{"tcp/127.0.0.9/7004", "ECONNREFUSED"},
		{"udp/api.internal/7001", "open"}, {"udp/api.internal/7003", "ECONNREFUSED"},
		{"udp/six.test/7001", "open"}, {"udp/six.test/7003", "ECONNREFUSED"},
		{"udp/127.0.0.1/7003", "ECONNREFUSED"}, {"udp/::1/7003", "ECONNREFUSED"},
		// A name's other address does not answer in this one's place.
		{"tcp/two.test/7003", "ECONNREFUSED"}, {"tcp/" + lab.Spare + "/7001", "ECONNREFUSED"}, {"tcp/" + lab.Site + "/7001", "open"},
		{"tcp/203.0.113.77/7001", "EHOSTUNREACH"}, {"tcp/2001:db8::77/7001", "EHOSTUNREACH"}, {"tcp/203.0.113.78/7001", "ENETUNREACH"},
	} {
		if onLoopback := strings.Contains(c[0], "/127.") || strings.Contains(c[0], "/::1/"); onLoopback && c[1] != "open" && box.UnderGVisor() {
			continue // the guest init accepts before it knows
		}
		targets, want = append(targets, c[0]), want+c[0]+" "+c[1]+"\n"
	}
	box.Each(t, func(_ *testing.T, b *box.Box) {
		b.RunCmd(b.Command("python3", append([]string{"-c", probePorts}, targets...)...)).Prints(want)
		inside := want
		if box.UnderGVisor() {
			inside = strings.Replace(want, "::77/7001 EHOSTUNREACH", "::77/7001 ENETUNREACH", 1)
		}
		b.Py(flags, probePorts, targets...).Prints(inside).Silent()
	})
}

// listenersAt has what opens port 7003 on the far side, and on the host's loopback.
func listenersAt(t *testing.T) map[string]func() net.Listener {
	return map[string]func() net.Listener{
		lab.Spare:   func() net.Listener { return lab.Listen(t, lab.Spare+":7003") },
		"127.0.0.1": func() net.Listener { l, _ := net.Listen("tcp", "127.0.0.1:7003"); return l },
	}
}

func TestWaitingForAPortWaits(t *testing.T) {
	const wait = `import socket, sys
def is_open():
    with socket.socket() as s: return s.connect_ex((sys.argv[1], 7003)) == 0
for _ in range(3):
    print(is_open(), flush=True)
    sys.stdin.readline()`
	for host, listen := range listenersAt(t) {
		p := box.New(t).StartPy("--allow "+host+":7003", wait, host)
		p.WaitFor("False\n")
		server := listen()
		p.Send("\n")
		p.WaitFor("False\nTrue\n")
		_ = server.Close()
		p.Finish().Prints("False\nTrue\nFalse\n").Silent()
	}
}

func TestPortThatClosesAfterABurstIsRefusedAgain(t *testing.T) {
	// A connection that was accepted unheld may be reset before connect returns. That is not yet the refusal.
	const code = `import errno, socket, sys
def connect():
    with socket.socket() as s: return s.connect_ex((sys.argv[1], 7003))
print(all(connect() == 0 for _ in range(200)), flush=True)
print(next(True for _ in range(100000) if connect() == errno.ECONNREFUSED), any(connect() == 0 for _ in range(50)))`
	for host, listen := range listenersAt(t) {
		server := listen()
		go func() {
			for c, err := server.Accept(); err == nil; c, err = server.Accept() {
				_ = c.Close()
			}
		}()
		p := box.New(t).StartPy("--allow "+host+":7003", code, host)
		p.WaitFor("True\n")
		_ = server.Close()
		p.Wait().Prints("True\nTrue False\n")
	}
}

func TestClosedPortIsNamedOnlyIfTheCommandFails(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	const flags, attempt = "--allow api.internal:7003", box.Curl + "api.internal:7003 2>/dev/null"
	b.Sh(flags, attempt).Exits(7).Says("api.internal:7003 is allowed, but could not be reached: connection refused")
	b.Sh(flags, attempt+"; true").Exits(0).Silent()
}

func TestConnectToASilentHostTimesOut(t *testing.T) {
	const code = `import socket, sys
try: socket.create_connection((sys.argv[1], 80), 1.5)
except TimeoutError: print("timed out")`
	box.New(t).Py("--allow "+lab.Blackhole+":80", code, lab.Blackhole).Prints("timed out\n").Silent()
}

// A server that accepts once, as nc -l does, must get the client's connection and no other.
func TestEachConnectMakesOneConnection(t *testing.T) {
	const connections = 300
	got := make(chan string, 2*connections)
	lab.Serve(t, lab.Spare+":7003", func(c *net.TCPConn) {
		text, _ := io.ReadAll(c)
		got <- string(text)
	})
	const code = `import socket, sys
from concurrent.futures import ThreadPoolExecutor
def one(_):
    with socket.create_connection((sys.argv[1], 7003)) as s:
        s.sendall(b"\0"); s.shutdown(socket.SHUT_WR); s.recv(1)
list(ThreadPoolExecutor(50).map(one, range(int(sys.argv[2]))))`
	box.New(t).Py("--allow "+lab.Spare+":7003", code, lab.Spare, fmt.Sprint(connections)).Prints("")
	lab.Eventually(t, "every connection has ended", func() bool { return len(got) >= connections })
	var all strings.Builder
	for len(got) > 0 {
		all.WriteString(<-got + ".")
	}
	if all.String() != strings.Repeat("\x00.", connections) {
		t.Errorf("the server got %q", all.String())
	}
}

func TestHostWithoutIPv6IsToldOnlyOfNamesThatHaveNothingElse(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	lab.Admin(t, "ip", "route", "add", "unreachable", lab.Site6)
	t.Cleanup(func() { lab.Admin(t, "ip", "route", "del", "unreachable", lab.Site6) })
	b.Sh("--allow dual.test", box.Curl+"dual.test/ping").Prints("pong\n").Silent()
	b.Refused("--allow six.test", box.Curl+"six.test/ping").Says("only IPv6 addresses")
}
