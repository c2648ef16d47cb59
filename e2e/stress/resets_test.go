package stress

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

// resetMidFlow reads from each flow a random part of a stream, as does the server, and whichever
// is done first resets the flow. It prints how many ended as if the stream had been whole.
const resetMidFlow = `import random, socket, struct, sys
random.seed(1)
print('ready'); input()
whole = 0
for _ in range(int(sys.argv[1])):
    with socket.create_connection((socket.gethostbyname('spare.test'), 9000), 60) as s:
        s.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 0))
        try:
            s.sendall(bytes(random.randrange(1, 1 << 16)))
            left = random.randrange(1 << 20)
            while left > 0 and (data := s.recv(1 << 16)): left -= len(data)
            whole += left > 0
        except ConnectionError: pass
print(whole, 'whole'); input()`

func TestResetsMidFlow(t *testing.T) {
	h := watchHost(t, box.New(t), "--allow spare.test:9000 --audit log --quiet")
	h.Need("python3")
	h.Deadline = longRun()
	lab.Serve(t, lab.Spare+":9000", func(conn *net.TCPConn) {
		_ = conn.SetLinger(0)
		if _, err := io.CopyN(io.Discard, conn, 1); err == nil {
			_, _ = conn.Write(make([]byte, rand.IntN(1<<20)))
		}
	})
	flows := size(50, 5000)
	p := h.StartCmd(h.command("", "--", "python3", "-uc", resetMidFlow, fmt.Sprint(flows)))
	p.WaitFor("ready\n")
	idle := descriptors(p.Pid)
	p.Send("\n")
	p.WaitFor("whole\n")
	lab.Eventually(t, "every flow is logged as closed, and released", func() bool {
		return strings.Count(h.Read("log"), `"event":"close"`) == flows && descriptors(p.Pid) <= idle+idlePipeEnds
	})
	p.Send("\n")
	p.Wait().Prints("ready\n0 whole\n")
	h.isClean()
}
