package e2e

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strings"
	"testing"

	docker "github.com/moby/profiles/seccomp"
	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

// rawCalls prints the errno of each argument, a system call's number and arguments.
const rawCalls = `
import ctypes, errno, sys
libc = ctypes.CDLL(None, use_errno=True)
for call in sys.argv[1:]:
    words = [ctypes.c_long(int(word)) for word in (call.split() + ['0'] * 6)[:7]]
    print('ok' if libc.syscall(*words) >= 0 else errno.errorcode[ctypes.get_errno()])`

// Each refused call has a bad pointer, descriptor or flag, and would do nothing if it got through.
func TestSeccompDefault(t *testing.T) {
	const high = 1 << 32
	cases := []struct {
		name, want string
		call       []any
	}{
		{"mount", "EPERM", []any{unix.SYS_MOUNT, -1}},
		{"open_tree", "EPERM", []any{unix.SYS_OPEN_TREE, -1}},
		{"chroot", "EPERM", []any{unix.SYS_CHROOT}},
		{"unshare a namespace", "EPERM", []any{unix.SYS_UNSHARE, unix.CLONE_NEWUSER | 1}},
		{"unshare files", "ok", []any{unix.SYS_UNSHARE, unix.CLONE_FILES}},
		{"clone a namespace", "EPERM", []any{unix.SYS_CLONE, unix.CLONE_NEWUSER | unix.CLONE_THREAD}},
		{"clone", "EINVAL", []any{unix.SYS_CLONE, unix.CLONE_THREAD}},
		{"setns", "EPERM", []any{unix.SYS_SETNS, -1}},
		{"ptrace", "EPERM", []any{unix.SYS_PTRACE, unix.PTRACE_PEEKDATA, -1}},
		{"process_vm_readv", "EPERM", []any{unix.SYS_PROCESS_VM_READV, -1}},
		{"keyctl", "EPERM", []any{unix.SYS_KEYCTL, -1}},
		{"add_key", "EPERM", []any{unix.SYS_ADD_KEY}},
		{"bpf", "EPERM", []any{unix.SYS_BPF, -1}},
		{"userfaultfd", "EPERM", []any{unix.SYS_USERFAULTFD, -1}},
		{"perf_event_open", "EPERM", []any{unix.SYS_PERF_EVENT_OPEN}},
		{"open_by_handle_at", "EPERM", []any{unix.SYS_OPEN_BY_HANDLE_AT, -1}},
		{"finit_module", "EPERM", []any{unix.SYS_FINIT_MODULE, -1}},
		{"kexec_load", "EPERM", []any{unix.SYS_KEXEC_LOAD, 0, 0, 0, -1}},
		{"io_uring_setup", "ENOSYS", []any{unix.SYS_IO_URING_SETUP}},
		{"clone3", "ENOSYS", []any{unix.SYS_CLONE3}},
		{"openat2", "ENOSYS", []any{unix.SYS_OPENAT2}},
		{"an unlisted call", "ENOSYS", []any{unix.SYS_MEMFD_SECRET, -1}},
		{"x32", "ENOSYS", []any{0x40000000 | unix.SYS_GETPID}},
		{"TCP", "ok", []any{unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_STREAM}},
		{"routing socket", "ok", []any{unix.SYS_SOCKET, unix.AF_NETLINK, unix.SOCK_RAW}},
		{"vsock", "EPERM", []any{unix.SYS_SOCKET, unix.AF_VSOCK, -1}},
		{"vsock with a high bit", "EPERM", []any{unix.SYS_SOCKET, high | unix.AF_VSOCK, -1}},
		{"packet socket", "EPERM", []any{unix.SYS_SOCKET, unix.AF_PACKET, -1}},
		{"netfilter socket", "EPERM", []any{unix.SYS_SOCKET, unix.AF_NETLINK, -1, unix.NETLINK_NETFILTER}},
		{"SCTP", "EPROTONOSUPPORT", []any{unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_STREAM | 0x100, unix.IPPROTO_SCTP}},
		{"ioctl", "EBADF", []any{unix.SYS_IOCTL, -1, unix.TIOCGWINSZ}},
		{"TIOCSTI", "EPERM", []any{unix.SYS_IOCTL, -1, unix.TIOCSTI}},
		{"TIOCSTI with a high bit", "EPERM", []any{unix.SYS_IOCTL, -1, high | unix.TIOCSTI}},
		{"TIOCLINUX", "EPERM", []any{unix.SYS_IOCTL, -1, unix.TIOCLINUX}},
		{"fchmodat2 setuid", "EPERM", []any{unix.SYS_FCHMODAT2, -1, 0, 0o4755}},
	}
	var calls []string
	for _, c := range cases {
		calls = append(calls, fmt.Sprintln(c.call...))
	}
	box.Each(t, func(t *testing.T, b *box.Box) {
		r := b.Py("", rawCalls, calls...).Exits(0)
		got := strings.Fields(r.Stdout)
		if len(got) != len(cases) {
			t.Fatal(r)
		}
		for i, c := range cases {
			if got[i] != c.want {
				t.Errorf("%s: got %s, want %s", c.name, got[i], c.want)
			}
		}
	})
}

func TestSeccompLeavesNoSetuidFile(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Py("--rw .", `
import errno, os
fd = os.open('plain', os.O_CREAT | os.O_WRONLY, 0o755)
for mode in 0o755, 0o4755, 0o2755:
    done = 0
    for attempt in (lambda: os.chmod('plain', mode), lambda: os.fchmod(fd, mode), lambda: os.mknod(f'node{mode}', mode),
                    lambda: os.open(f'file{mode}', os.O_CREAT, mode), lambda: os.open('/tmp', os.O_TMPFILE | os.O_WRONLY, mode)):
        try: attempt(); done += 1
        except PermissionError: pass
        except OSError as e:
            if e.errno != errno.EOPNOTSUPP or 'gvisor' not in os.uname().release: raise
            done += 1  # past the filter; gVisor has no O_TMPFILE
    os.mkdir(f'dir{mode}', mode)
    print(done)`).Prints("5\n0\n0\n")
		entries, err := os.ReadDir(b.Dir)
		if err != nil || len(entries) != 6 {
			t.Fatal(entries, err)
		}
		for _, entry := range entries {
			if info, err := entry.Info(); err != nil || info.Mode()&(fs.ModeSetuid|fs.ModeSetgid) != 0 {
				t.Errorf("%s is setuid or setgid (%v)", entry.Name(), err)
			}
		}
	})
}

func TestSeccompKillsI386Calls(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("int 0x80 is x86's")
	}
	// mov eax, 20 (getpid); int 0x80; ret
	const code = `
import ctypes, mmap, os
page = mmap.mmap(-1, 4096, prot=7); page.write(bytes.fromhex('b814000000cd80c3'))
print(ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(page)))() == os.getpid())`
	b := box.New(t)
	if b.RunCmd(b.Command("python3", "-c", code)).Stdout != "True\n" {
		t.Skip("this kernel has no i386 ABI")
	}
	b.Py("", code).Exits(128 + int(unix.SIGSYS))
}

func TestSeccompLetsTheCommandConfineItself(t *testing.T) {
	box.New(t).Py("", `
import ctypes, struct
libc = ctypes.CDLL(None)
allow = ctypes.create_string_buffer(struct.pack('HBBI', 6, 0, 0, 0x7fff0000))
filters = lambda: int(open('/proc/self/status').read().split('Seccomp_filters:')[1].split()[0])
before = filters()
print(libc.prctl(22, 2, struct.pack('HP', 1, ctypes.addressof(allow)), 0, 0), filters() - before)`).Prints("0 1\n")
}

func TestSeccompLetsTheCommandAddLandlock(t *testing.T) {
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION); errno != 0 {
		t.Skip("this kernel has no Landlock")
	}
	// A ruleset that handles making directories, and has no rule, forbids that everywhere.
	box.New(t).Py("", `
import ctypes, os, struct
libc = ctypes.CDLL(None)
os.mkdir('/tmp/before')
print(libc.syscall(446, libc.syscall(444, struct.pack('Q', 1 << 7), ctypes.c_long(8), 0), 0))
try: os.mkdir('/tmp/after')
except PermissionError: print('confined')`).Prints("0\nconfined\n")
}

func TestSeccompDockerDefaultProfile(t *testing.T) {
	profile, err := json.Marshal(docker.DefaultProfile())
	if err != nil {
		t.Fatal(err)
	}
	b := box.New(t)
	b.Write("docker.json", string(profile))
	b.Py("--seccomp docker.json", "import multiprocessing as m; print(m.Pool(2).map(abs, [-1, 2]))").Prints("[1, 2]\n")
	// Docker allows the first and we the second; neither passes both.
	b.Py("--seccomp docker.json", rawCalls,
		fmt.Sprint(unix.SYS_PTRACE, unix.PTRACE_PEEKDATA, -1), fmt.Sprint(unix.SYS_UNSHARE, unix.CLONE_FILES)).Prints("EPERM\nEPERM\n")
}

func TestSeccompProfileWithoutNewProcesses(t *testing.T) {
	const code = `
import os
for attempt in (lambda: os.fork() or os._exit(0), lambda: os.execv('/bin/echo', ['echo', 'replaced'])):
    try: attempt()
    except PermissionError: print('denied')`
	box.Each(t, func(_ *testing.T, b *box.Box) {
		b.Write("p.json", `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [
			{"names": ["clone", "fork", "vfork", "execve"], "action": "SCMP_ACT_ERRNO"}]}`)
		b.Py("", code).Prints("replaced\n")
		b.Py("--seccomp p.json", code).Prints("denied\ndenied\n")
		b.Run("--seccomp", "p.json", "--", "./missing").Exits(127)
	})
}

func TestSeccompBadProfile(t *testing.T) {
	b := box.New(t)
	b.Write("typo.json", `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["exceve"], "action": "SCMP_ACT_ERRNO"}]}`)
	b.Write("empty.json", "")
	b.Sh("--seccomp typo.json", "echo ran").Misuse("typo.json", "exceve")
	b.Sh("--seccomp empty.json", "echo ran").Misuse("empty.json")
	b.Sh("--seccomp missing.json", "echo ran").Misuse("missing.json")
}
