package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

func TestLimitSaysWhenItsCgroupCannotBeMade(t *testing.T) {
	b := box.NewAs(t, box.Root)
	mount := "/sys/fs/cgroup"
	if b.Exists(mount + "/unified") {
		mount += "/unified"
	}
	_, own, _ := strings.Cut(b.Read("/proc/self/cgroup"), "0::")
	if !b.Exists(mount + "/cgroup.max.descendants") {
		t.Skip("needs cgroup v2")
	}
	full, err := os.MkdirTemp(mount+strings.TrimSpace(own), "egressbox-test-")
	if err != nil {
		t.Skip("cannot make a cgroup:", err)
	}
	t.Cleanup(func() { lab.Eventually(t, "the cgroup to be empty", func() bool { return os.Remove(full) == nil }) })
	// v1's hierarchy would be preferred.
	v1, _ := filepath.Glob("/sys/fs/cgroup/*cpuacct")
	for _, dir := range v1 {
		mountTmpfs(t, b, dir)
	}
	run := "echo $$ >" + full + "/cgroup.procs; exec " + box.Binary() + " --cpu-time 1m -- echo ran"
	b.Outside(run).Prints("ran\n").Silent()
	b.Outside("echo 0 >"+full+"/cgroup.max.descendants; "+run).Prints("ran\n").Says("--cpu-time is kept by a watchdog", full)

	// A host that offers no cgroup is no fault.
	hideCgroups(t)
	b.Sh("--cpu-time 1m --memory 100M --pids 9", "echo ran").Prints("ran\n").Silent()
}
