package e2e

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

// startUnread runs a script under gVisor, on a terminal that nobody reads yet.
func startUnread(t *testing.T, b *box.Box, flags, script string) (_ *box.Process, screen *os.File) {
	t.Helper()
	screen, tty, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = screen.Close(), tty.Close() })
	cmd := b.Command(box.Binary(), append(box.Split(gvisor+flags), "--", "sh", "-c", script)...)
	cmd.Stdin, cmd.Stdout = tty, tty
	return b.StartCmd(cmd), screen
}

// The output is little enough to leave gVisor, and too much for the terminals outside it.
func TestGVisorEndsTheWaitForATerminalAtASignal(t *testing.T) {
	b := withRunsc(t, box.New(t))
	p, _ := startUnread(t, b, "", "trap '' TERM; head -c 100000 /dev/zero; echo up >&2")
	p.WaitForStderr("up\n")
	lab.Eventually(t, "the run to end", func() bool { return p.Signal(syscall.SIGTERM) != nil })
	p.Wait().Exits(143).Says("output was dropped")
}

func TestGVisorListsChangesThoughATerminalHasStalled(t *testing.T) {
	b := withRunsc(t, box.New(t))
	p, _ := startUnread(t, b, "--timeout 3s --overlay .", "touch made; cat /dev/zero")
	p.Wait().Exits(124).Says("output was dropped", "added "+b.Path("made"))
}

// Each newline becomes two bytes, after gVisor's terminal has taken it.
func TestGVisorShowsAllThatAFullTerminalHeld(t *testing.T) {
	b := withRunsc(t, box.New(t))
	b.Need("python3")
	b.Write("fill.py", `import os, select, sys
os.set_blocking(1, False)
count = 0
while select.select([], [1], [], 0.5)[1]:
    count += os.write(1, b"\n" * 1000)
print(count, "written", file=sys.stderr)`)
	p, screen := startUnread(t, b, "", "python3 fill.py")
	p.WaitForStderr(" written\n")
	lab.Eventually(t, "the command to end", func() bool { return len(box.Running("python3", "fill.py")) == 0 })
	shown := make(chan string)
	go func() {
		text, _ := bufio.NewReader(screen).ReadString('.')
		shown <- text
	}()
	written := p.Wait().Exits(0).Stderr
	_, _ = screen.WriteString(".") // its echo follows the output
	if got := fmt.Sprint(strings.Count(<-shown, "\n"), " written\n"); got != written {
		t.Errorf("the command says %q, and the screen has %q", written, got)
	}
}

func TestGVisorExplainsAClosedPortBeforeTheCommandsStatus(t *testing.T) {
	b := withRunsc(t, box.New(t))
	b.Need("bash")
	s := startSession(t, b, gvisor)
	for range 3 {
		port := serveOnHostLoopback(t)
		s.sh(fmt.Sprintf(`bash -c 'for port in $(yes 7003 | head -50) %d; do : </dev/tcp/127.0.0.1/$port; done' 2>/dev/null`, port)).Says(fmt.Sprint("localhost:", port))
	}
}

func TestGVisorEndsWithAFullBacklog(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		for c, err := listener.Accept(); err == nil; c, err = listener.Accept() {
			defer c.Close()
		}
	}()
	port := fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
	withRunsc(t, box.New(t)).Py(gvisor+"--allow localhost:"+port, `import os, socket, sys
held = [socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK) for _ in range(3000)]
for s in held: s.connect_ex(("127.0.0.1", int(sys.argv[1])))
os._exit(0)`, port).Exits(0).Says("at most 512")
}
