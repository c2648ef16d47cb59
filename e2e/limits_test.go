package e2e

import (
	"crypto/rand"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

const killed = 128 + int(unix.SIGKILL)

// startLimited starts a run that lasts until its input closes, and returns the names of
// the cgroups that the host sees it in.
func startLimited(b *box.Box, flags string) (*box.Process, []string) {
	script := "echo ready; read line; : " + rand.Text()
	p := b.StartSh(flags, script)
	p.WaitFor("ready\n")
	membership := b.Read(fmt.Sprintf("/proc/%d/cgroup", box.Running("sh", "-c", script)[0]))
	return p, regexp.MustCompile(`egressbox-run-\w+`).FindAllString(membership, -1)
}

// inCgroup reports whether a run with a limit is given a cgroup.
func inCgroup(b *box.Box) bool {
	p, names := startLimited(b, "--memory 1G")
	p.Finish().Exits(0)
	return len(names) > 0
}

// needCgroup skips where this caller can have no cgroup, and fails where it should have had one.
func needCgroup(t *testing.T, b *box.Box) {
	t.Helper()
	if inCgroup(b) {
		return
	}
	if os.Getenv("LAB_SHARED_RUN") == "1" && (b.Caller != box.User || os.Geteuid() != 0) ||
		b.Caller != box.User && unix.Access("/sys/fs/cgroup/memory/tasks", unix.W_OK) == nil {
		t.Fatal("the run got no cgroup")
	}
	t.Skip("no cgroup can be had here")
}

// hideCgroups covers the lab's cgroup mounts until the test ends.
func hideCgroups(t *testing.T) {
	t.Helper()
	if err := unix.Mount("none", "/sys/fs/cgroup", "tmpfs", 0, ""); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Unmount("/sys/fs/cgroup", unix.MNT_DETACH) })
}

func withCgroup(t *testing.T, test func(*testing.T, *box.Box)) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		needCgroup(t, b)
		test(t, b)
	})
}

// bothWaysOnce is for slow tests: root with a cgroup, and an ordinary user without.
// An ordinary user's test run tries that user both ways.
func bothWaysOnce(t *testing.T, test func(*testing.T, *box.Box)) {
	t.Run("cgroup", func(t *testing.T) {
		caller := box.User
		if os.Geteuid() == 0 {
			caller = box.Root
		}
		b := box.NewAs(t, caller)
		needCgroup(t, b)
		test(t, b)
	})
	t.Run("watchdog", func(t *testing.T) {
		hideCgroups(t)
		test(t, box.New(t))
	})
}

// bothWays runs test for each caller, with a cgroup and without.
func bothWays(t *testing.T, test func(*testing.T, *box.Box)) {
	t.Run("cgroup", func(t *testing.T) { withCgroup(t, test) })
	t.Run("watchdog", func(t *testing.T) {
		hideCgroups(t)
		box.Each(t, test)
	})
}

func TestLimitTimeout(t *testing.T) {
	b := box.New(t)
	b.Sh("--timeout 1m", "echo done").Prints("done\n").Silent()
	b.Sh("--timeout 2s", "trap '' TERM; echo early; setsid sleep 4301 & sleep 80; echo late").Exits(124).Shows("early").Says("timeout")
	if left := box.Running("sleep", "4301"); len(left) > 0 {
		t.Errorf("processes %v outlived the run", left)
	}
}

// countTasks starts sleepers until it is refused, up to a bound, and prints the total.
const countTasks = `
import os, resource, sys, threading, time
try: resource.setrlimit(resource.RLIMIT_NPROC, (resource.getrlimit(resource.RLIMIT_NPROC)[1],) * 2)
except ValueError: pass
n = 1
try:
    while n < 40:
        if sys.argv[1] == 'threads': threading.Thread(target=time.sleep, args=(80,), daemon=True).start()
        elif os.fork() == 0: time.sleep(80); os._exit(0)
        n += 1
except (OSError, RuntimeError): pass
print(n)`

func TestLimitPIDs(t *testing.T) {
	bothWays(t, func(t *testing.T, b *box.Box) {
		b.Py("--pids 1", countTasks, "processes").Prints("1\n")
		b.Py("--pids 7", countTasks, "threads").Prints("7\n")
		b.Py("--pids 50", countTasks, "threads").Prints("40\n").Silent()
		if r := b.Py("--pids 5", countTasks, "processes").Prints("5\n"); inCgroup(b) {
			r.Says("--pids")
		}
	})
}

func TestLimitPIDsOfHostRoot(t *testing.T) {
	b := box.NewAs(t, box.Root)
	needCgroup(t, b)
	b.Py("--user 0 --pids 5", countTasks, "processes").Prints("5\n")
	hideCgroups(t)
	b.Sh("--user 0 --pids 5", "echo ran").Misuse("--pids 5", "cgroup")
}

func TestLimitCPUTime(t *testing.T) {
	// Each child stays under the limit, so only a sum over the tree can stop these.
	const children = `
import os, signal, sys, time
if sys.argv[1] == 'ignored': signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for _ in range(int(sys.argv[2])):
    r, w = os.pipe()
    if os.fork() == 0:
        if sys.argv[1] == 'orphaned' and os.fork(): os._exit(0)
        while time.process_time() < 0.4: pass
        os._exit(0)
    os.close(w); os.read(r, 1)
    if sys.argv[1] != 'ignored': os.wait()
print('finished')`
	bothWaysOnce(t, func(t *testing.T, b *box.Box) {
		b.Py("--cpu-time 20s", children, "waited", "1").Prints("finished\n").Silent()
		for _, how := range []string{"waited", "ignored", "orphaned"} {
			b.Py("--cpu-time 1s", children, how, "25").Exits(killed).Says("--cpu-time 1s")
		}
	})
}

func TestLimitCPUTimeIsNotWallTime(t *testing.T) {
	bothWays(t, func(_ *testing.T, b *box.Box) {
		b.Sh("--cpu-time 0.5s", "sleep 0.7; echo rested; while :; do :; done").Exits(killed).Shows("rested").Says("--cpu-time")
	})
}

func TestLimitCPUs(t *testing.T) {
	// Load can only lower the share, so the bound holds on a busy machine too.
	const share = `
import time
wall, cpu = time.monotonic(), time.process_time()
while time.process_time() - cpu < 0.2: pass
print((time.process_time() - cpu) / (time.monotonic() - wall) < 0.2)`
	t.Run("cgroup", func(t *testing.T) {
		withCgroup(t, func(_ *testing.T, b *box.Box) { b.Py("--cpus 0.1", share).Prints("True\n") })
	})
	hideCgroups(t)
	b := box.New(t)
	b.Sh("--cpus 0.5", "echo ran").Misuse("--cpus 0.5", "systemd-run")
	b.Sh("--cpus 0.001", "echo ran").Misuse("0.001")
}

func TestLimitOpenFiles(t *testing.T) {
	b := box.New(t)
	b.Py("--open-files 20", `
import os
try:
    for _ in range(100): last = os.open('/dev/null', os.O_RDONLY)
except OSError as e: print(last, e.strerror)`).Prints("19 Too many open files\n")
	b.Sh("--open-files 1073741824", "echo ran").Misuse("--open-files 1073741824")
}

func TestLimitTmpSize(t *testing.T) {
	b := box.New(t)
	for _, dir := range []string{"/tmp", "/dev/shm", "$HOME"} {
		b.Sh("--tmp-size 8M", "head -c 4M /dev/zero >"+dir+"/f && echo fits").Prints("fits\n")
		b.Refused("--tmp-size 8M", "head -c 9M /dev/zero >"+dir+"/f").Says("No space left")
	}
}

func TestLimitDefaults(t *testing.T) {
	var host unix.Sysinfo_t
	if err := unix.Sysinfo(&host); err != nil {
		t.Fatal(err)
	}
	box.Each(t, func(t *testing.T, b *box.Box) {
		r := b.Py("", `
import os, resource
tmp = os.statvfs('/tmp')
print(resource.getrlimit(resource.RLIMIT_NPROC)[1], resource.getrlimit(resource.RLIMIT_CORE)[1], tmp.f_blocks * tmp.f_frsize)`).Exits(0)
		var tasks, core, tmp uint64
		if _, err := fmt.Sscan(r.Stdout, &tasks, &core, &tmp); err != nil || tasks < 1000 || tasks > 4096 || core > 1 ||
			tmp == 0 || tmp > host.Totalram*uint64(host.Unit)/2 {
			t.Errorf("want default caps: %v\n%s", err, r)
		}
		if _, names := startLimited(b, ""); len(names) > 0 {
			t.Errorf("a run without limits is in %q", names)
		}
	})
}

func TestLimitDefaultStopsAThreadLoop(t *testing.T) {
	box.New(t).Py("", `
import ctypes, os
libc = ctypes.CDLL(None)
thread, small = ctypes.c_ulong(), ctypes.create_string_buffer(128)
libc.pthread_attr_init(small); libc.pthread_attr_setstacksize(small, ctypes.c_long(1 << 17))
n = 1
while n < 4200 and libc.pthread_create(ctypes.byref(thread), small, libc.pause, None) == 0: n += 1
print(1000 < n <= 4096); os._exit(0)`).Prints("True\n")
}

func TestLimitCannotBeRaised(t *testing.T) {
	bothWays(t, func(_ *testing.T, b *box.Box) {
		b.Py("--pids 9 --open-files 30 --cpu-time 50s --memory 1G", `
import glob, resource as r
for limit in r.RLIMIT_NPROC, r.RLIMIT_NOFILE, r.RLIMIT_CPU, r.RLIMIT_CORE:
    soft, hard = r.getrlimit(limit)
    r.setrlimit(limit, (soft, hard))
    try: r.setrlimit(limit, (soft + 1, hard + 1))
    except ValueError: print('held', end=' ')
print(glob.glob('/sys/fs/cgroup/*'))`).Prints("held held held held []\n")
	})
}

func TestLimitSpellings(t *testing.T) {
	b := box.New(t)
	for size, want := range map[string]int{"512M": 512, "512m": 512, "512MB": 512, "512MiB": 512, "1.5G": 1536} {
		b.Sh("--tmp-size "+size, "echo $(($(stat -fc '%b * %S' /tmp) >> 20))").Prints(strconv.Itoa(want) + "\n")
	}
	// The kernel's own limit is one second above the flag's.
	for span, want := range map[string]string{"30": "31\n", "30s": "31\n", "2m": "121\n"} {
		b.Sh("--cpu-time "+span, "ulimit -t").Prints(want)
	}
}
