// Package stress puts the built binary under load and faults, inside the lab. The sizes are
// small unless EGRESSBOX_STRESS=1, which scripts/stress sets; run with -v to see the figures.
//
// The test binary is also the sandboxed command: its first argument names one of programs.
package stress

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

var programs = map[string]func(args []string){"load": runLoads, "pester": pester, "probe": probe, "launch": launch}

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && programs[os.Args[1]] != nil {
		programs[os.Args[1]](os.Args[2:])
		return
	}
	box.Main(m)
}

func fullSize() bool { return os.Getenv("EGRESSBOX_STRESS") == "1" }

func size(everyday, full int) int {
	if fullSize() {
		return full
	}
	return everyday
}

// longRun is the deadline of a run that lasts as long as its load.
func longRun() time.Duration { return time.Duration(size(2, 8)) * lab.Patience }

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// self is a copy of the test binary that every user can run.
func self() string {
	path := filepath.Join(lab.Dir(), "bin", "stress")
	if _, err := os.Stat(path); err != nil {
		check(os.WriteFile(path, must(os.ReadFile("/proc/self/exe")), 0o755))
	}
	return path
}

// eachMode runs a test through the relay as an ordinary user, and routed as root. Root's runs
// have cgroups, and rules in a FORWARD chain that drops by default.
func eachMode(t *testing.T, test func(t *testing.T, h *host)) {
	t.Run("relay", func(t *testing.T) { test(t, watchHost(t, box.New(t), "")) })
	t.Run("routed", func(t *testing.T) {
		b := box.NewAs(t, box.Root)
		forward(t)
		test(t, watchHost(t, b, "--net routed --memory 1G --pids 200"))
	})
}

func forward(t *testing.T) {
	lab.Sysctl(t, "net.ipv4.ip_forward", "1")
	lab.Sysctl(t, "net.ipv6.conf.all.forwarding", "1")
	lab.Admin(t, "iptables-nft", "-P", "FORWARD", "DROP")
	t.Cleanup(func() { lab.Admin(t, "nft", "flush", "ruleset") })
}

// logged counts the events that the audit lines holding all parts stand for.
func logged(log string, parts ...string) (events int) {
	for line := range strings.Lines(log) {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			event := struct{ Count int }{Count: 1}
			check(json.Unmarshal([]byte(line), &event))
			events += event.Count
		}
	}
	return events
}
