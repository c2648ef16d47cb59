package packaging

import (
	"fmt"
	"testing"

	"github.com/egressbox/egressbox/internal/testing/lab"
)

const (
	// allocate holds that many megabytes, in one copy.
	allocate = `python3 -c 'print(len(b"x" * (%d << 20)) >> 20)'`
	// forks prints how many of 60 children it could start.
	forks = `python3 -c '
import os, time
children = []
try:
    while len(children) < 60:
        children.append(os.fork() or time.sleep(100) or os._exit(0))
except OSError:
    pass
for pid in children: os.kill(pid, 9); os.waitpid(pid, 0)
print("all" if len(children) == 60 else "some" if 10 < len(children) < 20 else len(children))'`
)

func needControllers(t *testing.T) {
	if guest() != "qemu" {
		t.Skip("needs cgroup controllers: run scripts/test-vm")
	}
}

func TestUnitLimitsUseTheDelegatedCgroup(t *testing.T) {
	needControllers(t)
	a := startAgent(t, "capped", "memory = '96M'\npids = 20\ncpus = 0.5")
	equal(t, a.do(fmt.Sprintf(allocate, 16)), "16")
	equal(t, a.do(forks), "some")
	equal(t, startAgent(t, "free", "").do(forks), "all")

	cgroup := "/sys/fs/cgroup" + sh(t, "cut -d: -f3 /proc/$(pgrep -u "+a.show(t, "UID")+" -ox python3)/cgroup")
	contains(t, cgroup, a.show(t, "ControlGroup")+"/")
	equal(t, sh(t, "cd "+cgroup+"; cat memory.max pids.max; awk '{print $1 / $2}' cpu.max"), "100663296\n20\n0.5")

	// systemd starts the reload in a cgroup that now has controllers and children.
	a.systemctl("reload")

	a.do(fmt.Sprintf(allocate, 256) + " >size 2>&1 &")
	logs(t, "EGRESSBOX_NAME=capped EGRESSBOX_EVENT=limit", "memory")
	equal(t, sh(t, "cat "+a.state()+"/size"), "")
	lab.Eventually(t, "a restart", func() bool { return a.show(t, "NRestarts") == "1" && a.show(t, "ActiveState") == "active" })
	equal(t, a.do(forks), "some")
	a.systemctl("stop")
	fails(t, "ls -d /sys/fs/cgroup/system.slice/*/egressbox@capped.service")
}

func TestWorkerLimitsBindEachTask(t *testing.T) {
	needControllers(t)
	startWorker(t, "capped", "memory = '96M'\ncpus = 0.5")
	greedy, modest := dial(t, "capped").send(fmt.Sprintf(allocate, 256)), dial(t, "capped").send(fmt.Sprintf(allocate, 48))
	if got := greedy.receive(); got.Returncode != 137 || got.Stdout != "" {
		t.Errorf("the greedy task: %+v", got)
	}
	equal(t, modest.receive().Stdout, "48\n")
	equal(t, greedy.send("echo next").receive().Stdout, "next\n")
}
