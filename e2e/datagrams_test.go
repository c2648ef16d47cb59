package e2e

import (
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

// sendBursts sends bursts of numbered datagrams. It starts burst N once the file go.N exists, and then makes done.N.
const sendBursts = `import os, socket, sys, time
s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
print("ready", flush=True)
for burst, size in enumerate(sys.argv[2:]):
    for _ in range(9000):
        if os.path.exists(f"go.{burst}"): break
        time.sleep(0.01)
    for n in range(int(size)): s.sendto(n.to_bytes(4, "big"), (sys.argv[1], 7003))
    open(f"done.{burst}", "w")`

// collectDatagrams returns a function that stops collecting, and returns the numbers that have arrived.
func collectDatagrams(c net.PacketConn) func() []uint32 {
	_ = c.(*net.UDPConn).SetReadBuffer(4 << 20)
	var numbers []uint32
	done := make(chan struct{})
	go func() {
		defer close(done)
		for buf := make([]byte, 4); ; {
			if _, _, err := c.ReadFrom(buf); err != nil {
				return
			}
			numbers = append(numbers, binary.BigEndian.Uint32(buf))
		}
	}()
	return func() []uint32 {
		_ = c.SetReadDeadline(time.Now().Add(time.Second))
		<-done
		return numbers
	}
}

// burstSize is as many small datagrams as fit the buffer that this host grants a socket, up to 5,000.
func burstSize(t *testing.T) int {
	text, err := os.ReadFile("/proc/sys/net/core/rmem_max")
	if err != nil {
		t.Fatal(err)
	}
	granted, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return min(5000, granted/800)
}

func TestBurstOfDatagramsArrivesWholeAndInOrder(t *testing.T) {
	onHost, err := net.ListenPacket("udp", "127.0.0.1:7003")
	if err != nil {
		t.Fatal(err)
	}
	defer onHost.Close()
	size := burstSize(t)
	for host, c := range map[string]net.PacketConn{lab.Spare: lab.ListenPacket(t, lab.Spare+":7003"), "127.0.0.1": onHost} {
		arrived := collectDatagrams(c)
		b := box.New(t)
		b.Write("go.0", "")
		b.Py("--rw . --allow udp://"+host+":7003", sendBursts, host, fmt.Sprint(size)).Exits(0).Silent()
		numbers := arrived()
		for i, n := range numbers {
			if int(n) != i {
				t.Fatalf("%s: datagram %d came in place %d", host, n, i)
			}
		}
		if len(numbers) != size {
			t.Errorf("%s: %d of %d arrived", host, len(numbers), size)
		}
	}
}

func TestDroppedDatagramsAreCounted(t *testing.T) {
	const flood = 30_000
	for name, before := range map[string]int{"at the flow's start": 0, "later": 1} {
		t.Run(name, func(t *testing.T) {
			b := box.New(t)
			far := lab.ListenPacket(t, lab.Spare+":7003")
			b.Write("go.0", "")
			p := b.StartPy("--rw . --audit log --allow udp://"+lab.Spare+":7003", sendBursts, lab.Spare, fmt.Sprint(before), fmt.Sprint(flood))
			p.WaitFor("ready\n")
			for range before {
				_, _, _ = far.ReadFrom(make([]byte, 4))
			}
			_ = p.Signal(syscall.SIGSTOP)
			b.Write("go.1", "")
			lab.Eventually(t, "the flood has been sent", func() bool { return b.Exists("done.1") })
			_ = p.Signal(syscall.SIGCONT)
			p.Finish().Exits(0).Says("lost", "datagrams")

			lines := readAuditLog(t, b, "log")
			carried := 0
			for _, line := range lines {
				if line["event"] == "close" {
					bytes, _ := strconv.Atoi(line["bytes_up"])
					carried += bytes / 4
				}
			}
			if lost := countAudited(lines, "event=lost proto=udp"); lost == 0 || carried+lost != before+flood {
				t.Errorf("of %d datagrams, the log has %d as carried and %d as lost", before+flood, carried, lost)
			}
		})
	}
}
