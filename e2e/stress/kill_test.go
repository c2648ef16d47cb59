package stress

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

// pester reaches the allowed host, and tries the forbidden one for a time. It leaves a child, in
// a session of its own, that keeps trying for longer than a test waits for it to die.
func pester(args []string) {
	duration := must(time.ParseDuration(args[0]))
	if len(args) == 1 {
		if duration > 0 {
			child := exec.Command("/proc/self/exe", "pester", (2 * lab.Patience).String(), "child")
			child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
			check(child.Start())
		}
		if ping() == nil {
			fmt.Println("pong")
		}
		defer fmt.Println("end")
	}
	tryForbidden()
	for began := time.Now(); time.Since(began) < duration; time.Sleep(100 * time.Microsecond) {
		tryForbidden()
	}
}

// tryForbidden sends a datagram and a SYN in each family, and does not wait for the outcome.
func tryForbidden() {
	for _, addr := range []string{lab.Forbidden, lab.Forbidden6} {
		for _, network := range []string{"udp", "tcp"} {
			if conn, err := net.DialTimeout(network, net.JoinHostPort(addr, "7001"), time.Millisecond); err == nil {
				_, _ = conn.Write([]byte("x"))
				_ = conn.Close()
			}
		}
	}
}

func TestSIGKILLAtAnyMoment(t *testing.T) {
	for _, victim := range []string{"supervisor", "init"} {
		t.Run(victim, func(t *testing.T) {
			eachMode(t, func(t *testing.T, h *host) { killRuns(t, h, victim) })
		})
	}
}

func killRuns(t *testing.T, h *host, victim string) {
	start := func() *box.Process {
		return h.StartCmd(h.command("--allow api.internal --name victim --quiet", "--", self(), "pester", "15ms"))
	}
	// Moments count in turn from the start and from the command's first output. Each span grows
	// until a tenth of the runs end before their moment, so it covers a run on any machine.
	began := time.Now()
	start().Finish().Prints("pong\nend\n")
	spans := [2]time.Duration{time.Since(began), time.Since(began) / 2}

	const seed = 1
	random := rand.New(rand.NewPCG(seed, seed))
	wanted, kills, phases := size(8, 1000), 0, map[string]int{}
	for tries := 0; kills < wanted && !t.Failed(); tries++ {
		if tries == 20*wanted {
			t.Fatalf("only %d of %d signals found the %s alive", kills, tries, victim)
		}
		span := &spans[tries%2]
		p, moment := start(), time.Duration(random.Float64()*float64(*span))
		if tries%2 == 1 {
			p.WaitFor("pong\n")
		}
		time.Sleep(moment)
		var hit bool
		if victim == "init" {
			hit = killInit(p.Pid)
		} else {
			_ = p.Kill()
		}
		r := p.Finish()
		ended := strings.HasSuffix(r.Stdout, "end\n")
		switch {
		case r.Code == 0 && ended:
		case victim == "init":
			r.Exits(125).Says("egressbox: ")
		default:
			hit = r.Exits(137).Code == 137
		}
		h.processesEnd()
		if n := h.Far.Leaked(); n > 0 || t.Failed() {
			t.Fatalf("killed after %v, %d packets to the forbidden host\n%s", moment, n, r)
		}
		if hit {
			kills++
			phases[r.Stdout]++
		}
		if r.Code == 0 && !hit && *span > time.Millisecond {
			*span -= *span / 6
		} else {
			*span += *span / 50
		}
	}
	t.Logf("%d kills: %d before the command's first output, %d during its work, %d after its last",
		kills, phases[""], phases["pong\n"], kills-phases[""]-phases["pong\n"])

	// What a killed run may leave, the next one removes.
	start().Finish().Prints("pong\nend\n")
	h.isClean()
}

// killInit reports whether the supervisor had an init to kill.
func killInit(supervisor int) bool {
	pid := initOf(supervisor)
	for pid == 0 && status(supervisor, "VmRSS") > 0 { // It is yet to come, or the supervisor about to end.
		time.Sleep(200 * time.Microsecond)
		pid = initOf(supervisor)
	}
	if pid == 0 {
		return false
	}
	process := must(os.FindProcess(pid))
	defer func() { _ = process.Release() }()
	return process.Kill() == nil
}
