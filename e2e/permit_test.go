package e2e

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

// needsPermit runs a command without the permit, which must then be named, and with it.
func needsPermit(b *box.Box, permit, flags, command string) box.Result {
	b.Sh(flags, "("+command+") || exit 1").Exits(1).Says("--permit " + permit)
	return b.Sh("--permit "+permit+" "+flags, command).Exits(0)
}

func TestPermitPtraceServesRealTools(t *testing.T) {
	box.Each(t, func(_ *testing.T, b *box.Box) {
		b.Need("strace")
		needsPermit(b, "ptrace", "", "strace -f -e trace=write sh -c '/bin/echo hi'").Says(`write(1, "hi\n", 3`)
	})
	b := box.New(t)
	b.Need("gcc", "gdb")
	b.Write("leak.c", "#include <stdlib.h>\nint answer = 42;\nint main(int n, char **v) { while (n-- > 1) malloc(77); return 0; }\n")
	b.Outside("gcc -g -w -o plain leak.c && gcc -w -fsanitize=address -o checked leak.c")
	needsPermit(b, "ptrace", "", "gdb -q -batch -ex 'break main' -ex run -ex 'print answer' -ex continue ./plain").Shows("= 42", "exited normally")
	needsPermit(b, "ptrace", "", "./checked")
	b.Sh("--permit ptrace", "./checked a b c").Exits(1).Says("detected memory leaks")
}

// tracer defines what a debugger and a profiler do to another process. Each returns whether it worked.
const tracer = `
import ctypes, os, sys
libc = ctypes.CDLL(None, use_errno=True)
word = ctypes.c_long
def seize(pid): return libc.ptrace(word(0x4206), word(pid), word(0), word(0)) == 0
def may_read(pid):
    into = ctypes.create_string_buffer(1)
    vector = (word * 2)(ctypes.addressof(into), 1)
    return libc.process_vm_readv(pid, vector, word(1), vector, word(1), word(0)) == 1 or ctypes.get_errno() == 14  # EFAULT
`

func TestPermitPtraceReachesNeitherInitNorANewCommand(t *testing.T) {
	const code = tracer + `
def is_init(pid):
    try: return open(f'/proc/{pid}/cmdline').read().startswith('egressbox-init')
    except OSError: return False
child = os.fork() or os.read(os.pipe()[0], 1)
print('own child', may_read(child), seize(child), flush=True)
while not os.path.exists('/tmp/stop'):
    last = int(open('/proc/loadavg').read().split()[-1])
    for pid in [last] + [int(thread) for thread in os.listdir('/proc/1/task')]:
        if may_read(pid) and is_init(pid): print('read', pid)
for thread in os.listdir('/proc/1/task'):
    if seize(int(thread)): print('traced', thread)
os.kill(child, 9)`
	for _, flags := range []string{"--permit ptrace", "--permit ptrace --permit nested"} {
		t.Run(flags, func(t *testing.T) {
			b := box.New(t)
			b.Write("trace.py", code)
			s := startSession(t, b, flags)
			p := s.start("python3 trace.py")
			p.WaitFor("own child")
			for range 40 {
				s.sh("echo whole").Prints("whole\n")
			}
			s.sh(": >/tmp/stop").Exits(0)
			p.Finish().Prints("own child True True\n")
		})
	}
}

func TestPermitPtraceDoesNotGetPastTheFilter(t *testing.T) {
	b := box.New(t)
	b.Need("gcc")
	b.Write("file", "")
	// The filter reads registers, so the tracer puts another call's number there.
	b.Write("swap.c", `#define _GNU_SOURCE
#include <elf.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int n, char **v) {
	pid_t child = fork();
	if (!child) {
		ptrace(PTRACE_TRACEME, 0, 0, 0);
		syscall(SYS_kill, getpid(), SIGSTOP);
		printf("%d\n", syscall(SYS_getppid, -100, "file", strtol(v[1], 0, 8)) < 0 ? errno : 0);
		return 0;
	}
	wait(0);
	printf("%d\n", ptrace(PTRACE_SETOPTIONS, child, 0, PTRACE_O_SUSPEND_SECCOMP) < 0);
	fflush(stdout);
	ptrace(PTRACE_SYSCALL, child, 0, 0);
	wait(0);
#ifdef __x86_64__
	ptrace(PTRACE_POKEUSER, child, 15 * 8, SYS_fchmodat);
#else
	ptrace(PTRACE_SETREGSET, child, NT_ARM_SYSTEM_CALL, &(struct iovec){&(int){SYS_fchmodat}, sizeof(int)});
#endif
	ptrace(PTRACE_DETACH, child, 0, 0);
	wait(0);
}`)
	b.Outside("gcc -Wl,-z,now -o swap swap.c")
	b.Sh("--permit ptrace --rw .", "./swap 700; ./swap 4755; stat -c %a file").Prints(fmt.Sprintf("1\n0\n1\n%d\n700\n", unix.EPERM))
}

func TestPermitSetgidServesATeamDirectory(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Need("git")
		b.Outside("mkdir -m 2775 s && mkdir -p s/src/sub && echo x >s/src/sub/file && git init -q --shared s/r")
		b.Dir = b.Path("s")
		b.Outside(fmt.Sprintf("chown -R %d:%d .", b.UID, b.GID))
		needsPermit(b, "setgid", "--rw .", "rm -rf dst; cp -a src dst")
		needsPermit(b, "setgid", "--rw .", "mkdir -p d && chmod 2770 d")
		needsPermit(b, "setgid", "--rw .", "git init -q --bare --shared $(mktemp -dp .)")
		b.Sh("--permit setgid --rw .", "cd r && echo x >f && git add f && git -c user.name=a -c user.email=a@b commit -qm x").Exits(0)
		for _, name := range []string{"dst/sub", "d", "r/.git/objects/58"} {
			if info, err := os.Stat(b.Path(name)); err != nil || info.Mode()&fs.ModeSetgid == 0 {
				t.Errorf("%s is not setgid (%v)", name, err)
			}
		}
		b.Refused("--rw . --permit setgid", "chmod 4755 dst/sub/file || chmod 6755 dst/sub/file")
		b.Outside("find . -perm /4000").Prints("")
	})
}

func TestPermitIsNamedOnlyForAFailureThatNeedsIt(t *testing.T) {
	b := box.New(t)
	b.Need("strace", "bwrap")
	b.Write("job.sh", "#!/bin/sh\nbwrap --ro-bind / / true\n")
	b.Run("--", "./job.sh").Exits(1).Says("--permit nested")
	b.Sh("", "strace true 2>/dev/null; true").Exits(0).Silent()
	b.Sh("", "grep -q strace /dev/null").Exits(1).Silent()
	b.Sh("--permit ptrace", "strace -o /dev/null false").Exits(1).Silent()
	b.Sh("", "mkfifo -m 755 /tmp/fifo; false && /tmp/fifo").Exits(1).Silent()
	startSession(t, b, "").sh("strace true").Exits(1).Says("--permit ptrace")
}

func TestCheckSaysWhatEachPermitGivesUp(t *testing.T) {
	box.NativeOnly(t, "it refuses two of the permits")
	b := box.New(t)
	for permit, cost := range map[string]string{"ptrace": "other commands", "nested": "Landlock", "git-config": "core.hooksPath", "setgid": "setgid program"} {
		b.Run("check", "--permit", permit).Exits(0).Shows("Permits:\n  "+permit, "gives up: ", cost)
		var report struct {
			Permits []struct {
				Name    string
				GivesUp []string `json:"gives_up"`
			}
		}
		r := b.Run("check", "--json", "--permit", permit, "--permit", permit)
		err := json.Unmarshal([]byte(r.Stdout), &report)
		if err != nil || len(report.Permits) != 1 || report.Permits[0].Name != permit || !strings.Contains(fmt.Sprint(report.Permits[0].GivesUp), cost) {
			t.Error(err, r)
		}
	}
	b.Run("check", "--json").Shows(`"permits":[]`)
}
