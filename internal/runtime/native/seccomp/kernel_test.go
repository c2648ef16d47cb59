package seccomp

import (
	"runtime"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// underFilters makes one call on a thread of its own, which ends with its filters.
func underFilters(t testing.TB, filters [][]unix.SockFilter, nr uintptr, args [6]uintptr) unix.Errno {
	t.Helper()
	var loadErr error
	result := make(chan unix.Errno)
	go func() {
		runtime.LockOSThread()
		loadErr = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
		for _, code := range filters {
			program := unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}
			if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
				loadErr = errno
			}
		}
		_, _, errno := unix.Syscall6(nr, args[0], args[1], args[2], args[3], args[4], args[5])
		result <- errno
	}()
	errno := <-result
	if loadErr != nil {
		t.Fatalf("load the filter: %v", loadErr)
	}
	return errno
}

// The main thread cannot end, so it must never be given a filter.
func init() { runtime.LockOSThread() }

// Each call has a bad descriptor, pointer or flag, so it does nothing if it gets through.
func TestKernelEnforcesDefault(t *testing.T) {
	const bad = ^uintptr(0)
	for _, c := range []struct {
		name       string
		nr         uintptr
		args       [6]uintptr
		bare, want unix.Errno
	}{
		{"close", unix.SYS_CLOSE, [6]uintptr{bad}, unix.EBADF, unix.EBADF},
		{"setns", unix.SYS_SETNS, [6]uintptr{bad}, unix.EBADF, unix.EPERM},
		{"ptrace", unix.SYS_PTRACE, [6]uintptr{unix.PTRACE_PEEKDATA, bad}, unix.ESRCH, unix.EPERM},
		{"clone3", unix.SYS_CLONE3, [6]uintptr{}, unix.EINVAL, unix.ENOSYS},
		{"clone", unix.SYS_CLONE, [6]uintptr{unix.CLONE_THREAD}, unix.EINVAL, unix.EINVAL},
		{"clone a namespace", unix.SYS_CLONE, [6]uintptr{unix.CLONE_THREAD | unix.CLONE_NEWUSER}, unix.EINVAL, unix.EPERM},
		{"fchmod", unix.SYS_FCHMOD, [6]uintptr{bad, 0o755}, unix.EBADF, unix.EBADF},
		{"fchmod setuid", unix.SYS_FCHMOD, [6]uintptr{bad, 0o4755}, unix.EBADF, unix.EPERM},
		{"ioctl", unix.SYS_IOCTL, [6]uintptr{bad, unix.TIOCGWINSZ}, unix.EBADF, unix.EBADF},
		{"TIOCSTI", unix.SYS_IOCTL, [6]uintptr{bad, high | unix.TIOCSTI}, unix.EBADF, unix.EPERM},
		{"vsock", unix.SYS_SOCKET, [6]uintptr{high | unix.AF_VSOCK, bad}, unix.EINVAL, unix.EPERM},
	} {
		if got := underFilters(t, nil, c.nr, c.args); got != c.bare {
			t.Errorf("%s without a filter: %v, want %v", c.name, got, c.bare)
		}
		if got := underFilters(t, [][]unix.SockFilter{Default()}, c.nr, c.args); got != c.want {
			t.Errorf("%s: %v, want %v", c.name, got, c.want)
		}
	}
}

func TestKernelStacksProfileOnDefault(t *testing.T) {
	docker, err := Compile(dockerDefault(t), testPass)
	if err != nil {
		t.Fatal(err)
	}
	own, err := Compile(allowBut(`{"names": ["execve"], "action": "SCMP_ACT_ERRNO", "errnoRet": 18}`), testPass)
	if err != nil {
		t.Fatal(err)
	}
	filters := [][]unix.SockFilter{Default(), docker, own}
	shown := [6]uintptr{3: uintptr(testPass[0]), 4: uintptr(testPass[1]), 5: uintptr(testPass[2])}
	for _, c := range []struct {
		name string
		nr   uintptr
		args [6]uintptr
		want unix.Errno
	}{
		{"getpid", unix.SYS_GETPID, [6]uintptr{}, 0},
		{"ptrace, which Docker allows", unix.SYS_PTRACE, [6]uintptr{unix.PTRACE_PEEKDATA}, unix.EPERM},
		{"unshare, which only Docker refuses", unix.SYS_UNSHARE, [6]uintptr{}, unix.EPERM},
		{"execve", unix.SYS_EXECVE, [6]uintptr{}, unix.EXDEV},
		{"execve with the pass", unix.SYS_EXECVE, shown, unix.EFAULT},
	} {
		if got := underFilters(t, filters, c.nr, c.args); got != c.want {
			t.Errorf("%s: %v, want %v", c.name, got, c.want)
		}
	}
}
