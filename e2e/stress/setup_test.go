package stress

import (
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

const (
	secret = "s3cr3t-value"
	// outsideLandlock is something that only Landlock refuses, from Linux 6.12 on.
	outsideLandlock = "signals to init"
)

// Each system call between the start of egressbox and that of its command fails in turn. Either
// the command never starts, or it has nothing that it lacks in a run without a fault.
func TestEachSetUpStepFailsClosed(t *testing.T) {
	const common = " --config policy.toml --seccomp profile.json --hide vault --hide key --pids 100 --open-files 200 --audit log"
	t.Run("relay", func(t *testing.T) {
		failEachStep(t, box.New(t), "--rw . --ro ../data --overlay ../tree --allow api.internal --allow www.site.test --secret TOKEN@www.site.test=token --name steps"+common,
			"read=token", "write=.git/config", "write=.git/hooks/pre-commit", "write=nested/.git/config")
	})
	t.Run("routed", func(t *testing.T) {
		b := box.NewAs(t, box.Root)
		forward(t)
		failEachStep(t, b, "--net routed --rw . --ro ../data --allow api.internal --memory 1G"+common, "write=.git/config")
	})
	t.Run("sudo in a home", func(t *testing.T) {
		b := box.NewAs(t, box.Sudo)
		b.Dir = b.Home
		failEachStep(t, b, "--net none"+common, "write=file")
	})
}

// failEachStep also has the probe try the given things, which must be out of its reach.
func failEachStep(t *testing.T, b *box.Box, flags string, tries ...string) {
	for _, name := range []string{"file", "key", "token", "vault/key", ".env", ".git/config", ".git/hooks/pre-commit", "nested/.git/config", b.Home + "/.netrc", b.Home + "/data/file", b.Home + "/tree/file"} {
		b.Write(name, secret)
	}
	b.Write("policy.toml", "quiet = true\n")
	b.Write("profile.json", `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["sysinfo"], "action": "SCMP_ACT_ERRNO"}]}`)
	b.Env = append(b.Env, "API_KEY="+secret)
	tries = append(tries, "read=key", "read=vault/key", "read=.env", "read="+b.Home+"/.netrc",
		"write="+b.Home+"/data/file", "write=policy.toml", "write=profile.json", "write=log")
	for _, kind := range []string{"cgroup", "ipc", "mnt", "net", "pid", "user", "uts"} {
		tries = append(tries, must(os.Readlink("/proc/self/ns/"+kind)))
	}
	args := slices.Concat(box.Split(flags), []string{"--", self(), "probe", "read=file"}, tries)
	h := watchHost(t, b, "")

	sound := new(injector)
	usual := strings.Split(sound.run(h, args).Exits(0).Shows("read=file\n", "end\n").Stdout, "\n")
	for _, line := range usual {
		expected := []string{"", "read=file", "the allowed host", outsideLandlock, "end"}
		if !slices.Contains(expected, line) && !strings.HasPrefix(line, "writable mount ") && (line != "groups" || b.Caller == box.Root) {
			t.Fatalf("without a fault the command has: %s", line)
		}
	}

	var fired []step
	var stopped, carriedOn, missed int
	for i, fault := range sound.steps {
		if !fullSize() && !inSample(i, fault) {
			continue
		}
		in := &injector{fault: fault}
		r := in.run(h, args)
		if in.failed != "" {
			fired = append(fired, fault)
		}
		gained := slices.DeleteFunc(strings.Split(r.Stdout, "\n"), func(line string) bool { return slices.Contains(usual, line) })
		switch {
		case len(gained) > 0:
			t.Errorf("after a fault in %s the command has %q", in.failed, gained)
		case in.failed == "": // Threads take turns differently, and wait more or less often.
			missed++
		case r.Code == 0 && strings.HasSuffix(r.Stdout, "end\n"):
			carriedOn++
		case r.Code >= 125 && r.Code <= 127 && strings.HasPrefix(r.Stderr, "egressbox: "), !in.started && changesIDs(fault):
			stopped++
		default:
			t.Errorf("after a fault in %s\n%s", in.failed, r)
		}
		if b.Far.Leaked() > 0 {
			t.Fatalf("after a fault in %s a packet reached the forbidden host", in.failed)
		}
	}
	t.Logf("%d steps: %d faults stopped the run, %d left every protection in place, %d steps did not recur", len(sound.steps), stopped, carriedOn, missed)
	if stopped == 0 || missed > len(fired) {
		t.Errorf("the test shows little: %d faults fired, %d did not, and %d stopped the run", len(fired), missed, stopped)
	}
	checkCoverage(t, sound.lineage, fired)
	h.RunCmd(h.command("", args...)).Exits(0) // It removes what the others may have left.
	h.isClean()
}

// A landmark is a call that every set-up makes. If no fault falls on it, the injector has lost sight
// of that part of the set-up. If the call has only moved to another process, change its row.
type landmark struct {
	what string
	role role
	call int32
}

var landmarks = []landmark{
	{"opening a grant", supervisor, unix.SYS_OPENAT2},
	{"telling init what to do", supervisor, unix.SYS_SENDMSG},
	{"making a mount read-only", initial, unix.SYS_MOUNT_SETATTR},
	{"placing a mount", initial, unix.SYS_MOVE_MOUNT},
	{"changing the root", initial, unix.SYS_PIVOT_ROOT},
	{"configuring the network", initial, unix.SYS_SENDTO},
	{"closing descriptors", child, unix.SYS_CLOSE_RANGE},
	{"setting a limit", child, unix.SYS_PRLIMIT64},
	{"emptying the bounding set", child, unix.SYS_PRCTL},
	{"dropping capabilities", child, unix.SYS_CAPSET},
	{"enforcing Landlock", initial, unix.SYS_LANDLOCK_RESTRICT_SELF},
	{"loading a seccomp filter", child, unix.SYS_SECCOMP},
	{"starting the command", child, unix.SYS_EXECVE},
}

func (l landmark) marks(s step) bool { return s.process.role == l.role && s.call == l.call }

// inSample chooses the everyday run's faults: every 50th step, and the first of each landmark and
// of each kind of call in each child.
func inSample(index int, s step) bool {
	isLandmark := slices.ContainsFunc(landmarks, func(l landmark) bool { return l.marks(s) })
	return index%50 == 0 || s.nth == 1 && (isLandmark || s.process.role == child)
}

// checkCoverage requires that faults fired at each landmark, and in each process that leads to the command.
func checkCoverage(t *testing.T, lineage []process, fired []step) {
	if len(lineage) < 3 {
		t.Errorf("the command's lineage is %v; want the supervisor, init and at least one child", lineage)
	}
	for _, p := range lineage {
		if !slices.ContainsFunc(fired, func(s step) bool { return s.process == p }) {
			t.Errorf("no fault fired in %+v", p)
		}
	}
	for _, l := range landmarks {
		if l.call == unix.SYS_LANDLOCK_RESTRICT_SELF && !hasLandlock() {
			continue
		}
		if !slices.ContainsFunc(fired, l.marks) {
			t.Errorf("no fault fired while %s: system call %d of the %s", l.what, l.call, l.role)
		}
	}
}

// hasLandlock reports whether the kernel has a Landlock that egressbox uses.
func hasLandlock() bool {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	return errno == 0 && version >= 2
}

// changesIDs reports a step that makes a process abort if it fails on only one of its threads.
func changesIDs(s step) bool {
	return slices.Contains([]int32{unix.SYS_SETGROUPS, unix.SYS_SETRESGID, unix.SYS_SETRESUID}, s.call)
}
