package e2e

import (
	"fmt"
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

// fillAndLeave writes until every buffer on the way is full, closes the socket, and prints how much it wrote.
const fillAndLeave = `import socket, sys
if sys.argv[1] == "serve":
    server = socket.create_server(("127.0.0.1", 80))
    print("ready", file=sys.stderr, flush=True)
    s = server.accept()[0]
else:
    s = socket.create_connection((sys.argv[1], 7003))
s.settimeout(0.5)
sent = 0
try:
    while sent < 1 << 30: sent += s.send(bytes(1 << 16))
except TimeoutError: s.close()
print(sent, flush=True)`

const toSpare = " --allow " + lab.Spare + ":7003"

// readSlowly reads c to its end, with pauses that are longer than any grace for a flow that has nothing to send.
func readSlowly(c net.Conn) string {
	var total int64
	for range 2 {
		time.Sleep(2500 * time.Millisecond)
		n, _ := io.CopyN(io.Discard, c, 1<<20)
		total += n
	}
	n, err := io.Copy(io.Discard, c)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintln(total + n)
}

// acceptFilled returns the first connection to the spare address, once the command has finished writing to it.
func acceptFilled(t *testing.T, b *box.Box, flags string) (*box.Process, net.Conn) {
	t.Helper()
	listener := lab.Listen(t, lab.Spare+":7003")
	defer listener.Close()
	p := b.StartPy(flags+toSpare, fillAndLeave, lab.Spare)
	c, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	p.WaitFor("\n")
	return p, c
}

func TestSlowReaderGetsAllThatWasWritten(t *testing.T) {
	inEachMode(t, func(t *testing.T, b *box.Box, mode string) {
		p, c := acceptFilled(t, b, mode)
		got := readSlowly(c)
		p.Wait().Prints(got)
	})
}

func TestSlowVisitorGetsAllThatWasWritten(t *testing.T) {
	p := box.New(t).StartPy("--publish 8130:80", fillAndLeave, "serve")
	p.WaitForStderr("ready")
	c, err := net.Dial("tcp", "127.0.0.1:8130")
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	p.WaitFor("\n")
	got := readSlowly(c)
	p.Wait().Prints(got)
}

func TestFarSideThatTakesNothingFailsTheRun(t *testing.T) {
	b := box.New(t)
	p, _ := acceptFilled(t, b, "--quiet --audit log")
	p.Wait().Exits(125).Says("lost at least", lab.Spare+":7003", "took nothing for 20s")
	lines := readAuditLog(t, b, "log")
	if countAudited(lines, "event=lost port=7003") != 1 || countAudited(lines, "event=exit exit_code=125") != 1 {
		t.Errorf("the log has %v", lines)
	}
}

func TestFarSideThatLeavesEarlyFailsTheRun(t *testing.T) {
	p, c := acceptFilled(t, box.New(t), "")
	p.WaitForStderr("waiting for " + lab.Spare + ":7003")
	_ = c.Close()
	p.Wait().Exits(125).Says("lost at least", "ended the connection")
}

func TestDeliveryEndsWithTheRunsTime(t *testing.T) {
	inEachMode(t, func(t *testing.T, b *box.Box, mode string) {
		p, _ := acceptFilled(t, b, mode+" --timeout 4s")
		p.Wait().Exits(124).Says("lost at least", "the run")
	})
}

func TestDeliveryEndsAtASignal(t *testing.T) {
	p, _ := acceptFilled(t, box.New(t), "")
	p.WaitForStderr("waiting for")
	_ = p.Signal(syscall.SIGTERM)
	p.Wait().Exits(125).Says("lost at least", "the run was ended")
}

// The reader's acknowledgements reach a socket that has been closed, which resets the command's end.
func TestReaderThatTalksBackGetsWhatWasAcknowledged(t *testing.T) {
	const lingering = `import fcntl, socket, struct, sys, termios, time
s = socket.create_connection((sys.argv[1], 7003))
s.sendall(bytes(3 << 20))
for _ in range(6000):
    if not struct.unpack("i", fcntl.ioctl(s, termios.TIOCOUTQ, bytes(4)))[0]: break
    time.sleep(0.01)`
	got := make(chan int64, 1)
	lab.Serve(t, lab.Spare+":7003", func(c *net.TCPConn) {
		var total int64
		for n := int64(1); n > 0; total += n {
			time.Sleep(100 * time.Millisecond)
			n, _ = io.CopyN(io.Discard, c, 64<<10)
			_, _ = io.WriteString(c, "got some\n")
		}
		got <- total
	})
	box.New(t).Py(toSpare, lingering, lab.Spare).Prints("")
	if total := <-got; total != 3<<20 {
		t.Errorf("%d bytes arrived", total)
	}
}
