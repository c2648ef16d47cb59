package box

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/egressbox/egressbox/internal/testing/lab"
)

// UnderGVisor reports whether EGRESSBOX_TEST_RUNTIME=gvisor adds --runtime gvisor to each run that a Box starts.
func UnderGVisor() bool { return os.Getenv("EGRESSBOX_TEST_RUNTIME") == "gvisor" }

// NativeOnly skips a test under gVisor, where why makes it meaningless or impossible.
func NativeOnly(t *testing.T, why string) {
	t.Helper()
	if UnderGVisor() {
		t.Skip("not under gVisor: " + why)
	}
}

// Runsc returns the path of the runsc that scripts/runsc has built.
func Runsc(t *testing.T) string {
	t.Helper()
	path := fmt.Sprintf("/var/tmp/egressbox-test-%d/gvisor/runsc", os.Geteuid())
	if _, err := os.Stat(path); err != nil {
		lab.Missing(t, "there is no runsc in "+filepath.Dir(path))
	}
	return path
}

// Kernels returns the ids of the lab's gVisor kernels.
func Kernels() []int {
	return matching(func(cmdline string) bool { return strings.HasPrefix(cmdline, "runsc-sandbox\x00") })
}

// runningInGVisor is Running for the processes inside each gVisor. For each, it returns the id of gVisor's kernel.
func runningInGVisor(args []string) (pids []int) {
	for _, kernel := range Kernels() {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", kernel))
		_, parent, _ := strings.Cut(string(status), "PPid:\t")
		parent, _, _ = strings.Cut(parent, "\n")
		// One thread of init has runsc's root.
		sockets, _ := filepath.Glob("/proc/" + parent + "/task/*/root/tmp/state/*.sock")
		if len(sockets) == 0 {
			continue
		}
		for _, process := range listProcesses(sockets[0]) {
			if slices.Equal(slices.DeleteFunc(process.Args, func(arg string) bool { return arg == "" }), args) {
				pids = append(pids, kernel)
			}
		}
	}
	return pids
}

type guestProcess struct{ Args []string }

// listProcesses asks on runsc's control socket. It returns none if gVisor has ended.
func listProcesses(socket string) []guestProcess {
	conn, err := net.Dial("unix", socket)
	if err != nil {
		return nil
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(lab.Patience))
	_, _ = io.WriteString(conn, `{"method": "containerManager.ProcfsDump", "arg": {}}`)
	var reply struct{ Result []guestProcess }
	_ = json.NewDecoder(conn).Decode(&reply)
	return reply.Result
}

// withRuntime adds the flag to a command line that starts a sandbox, even through another program.
func withRuntime(args []string) []string {
	at := slices.Index(args, Binary()) + 1
	if !UnderGVisor() || at == 0 || at == len(args) {
		return args
	}
	if slices.Contains([]string{"run", "start", "worker", "learn", "check"}, args[at]) {
		at++
	} else if !strings.HasPrefix(args[at], "-") {
		return args
	}
	return slices.Insert(args, at, "--runtime", "gvisor")
}
