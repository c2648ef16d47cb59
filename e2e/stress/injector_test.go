package stress

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/initrpc"
)

// Faults are injected from outside, into the binary as it is shipped. It is started under a seccomp
// filter that holds each system call of its whole tree until the test lets it go on or fails it.

// spared are the calls that belong to Go's runtime, or that cannot fail.
var spared = []uint32{
	unix.SYS_FUTEX, unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MPROTECT, unix.SYS_MADVISE, unix.SYS_BRK, unix.SYS_GETRANDOM,
	unix.SYS_NANOSLEEP, unix.SYS_SCHED_YIELD, unix.SYS_SCHED_GETAFFINITY, unix.SYS_CLOCK_GETTIME, unix.SYS_TGKILL,
	unix.SYS_RT_SIGACTION, unix.SYS_RT_SIGPROCMASK, unix.SYS_RT_SIGRETURN, unix.SYS_SIGALTSTACK, unix.SYS_RESTART_SYSCALL,
	unix.SYS_EPOLL_CREATE1, unix.SYS_EPOLL_CTL, unix.SYS_EPOLL_PWAIT, unix.SYS_EVENTFD2, unix.SYS_EXIT, unix.SYS_EXIT_GROUP,
	unix.SYS_GETPID, unix.SYS_GETPPID, unix.SYS_GETTID, unix.SYS_GETUID, unix.SYS_GETEUID, unix.SYS_GETGID, unix.SYS_GETEGID,
	unix.SYS_GETRESUID, unix.SYS_UMASK, unix.SYS_UNAME, unix.SYS_CLOSE,
}

// launch installs the filter, sends its listener over descriptor 3, takes the uid and gid that are
// its first arguments, and becomes the rest.
func launch(args []string) {
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
	for i, number := range spared {
		filter = append(filter, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ, K: number, Jt: uint8(len(spared) - i)})
	}
	filter = append(filter,
		unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_USER_NOTIF},
		unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW})

	// The filter binds this thread alone, so another can pass the listener on.
	runtime.LockOSThread()
	root := os.Geteuid() == 0
	if !root { // Root does without, and can so tell whether egressbox sets it.
		check(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	}
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER,
		uintptr(unsafe.Pointer(&unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})))
	if errno != 0 {
		panic(errno)
	}
	sent := make(chan error)
	go func() { sent <- initrpc.New(os.NewFile(3, "test")).Send(launched{os.NewFile(listener, "listener")}) }()
	check(<-sent)
	if root {
		gid := must(strconv.Atoi(args[1]))
		check(errors.Join(syscall.Setgroups([]int{gid}), syscall.Setgid(gid), syscall.Setuid(must(strconv.Atoi(args[0])))))
	}
	check(syscall.Exec(args[2], args[2:], os.Environ()))
}

// launched is the launcher's message to the test.
type launched struct{ Listener *os.File }

func init() { initrpc.Register(launched{}) }

// A role is a process's place in a run.
type role string

const (
	supervisor role = "supervisor" // with any program that it runs on the host
	initial    role = "init"
	child      role = "child" // any other process in the sandbox: the command, and those that lead to it
)

// A process has the same name in every run. Children are numbered in the order of their first calls.
type process struct {
	role   role
	number int
}

// A step is the nth call of one kind by one process.
type step struct {
	process process
	call    int32
	nth     int
}

// notification and response are the kernel's seccomp_notif and seccomp_notif_resp.
type (
	notification struct {
		id     uint64
		tid, _ uint32
		call   int32
		_      [3]uint32
		args   [6]uint64
	}
	response struct {
		id    uint64
		_     int64
		errno int32
		flags uint32
	}
)

// An injector follows one run from the start of egressbox to that of its command.
type injector struct {
	fault step // the zero step is none

	steps    []step
	failed   string // describes the call that was failed, if the run came to it
	launched bool
	started  bool      // the command
	lineage  []process // the command and its ancestors, up to the supervisor

	counts   map[step]int
	threads  map[int]process // by thread id, which for a main thread is the process id
	children int
	hasInit  bool
}

func (in *injector) run(h *host, args []string) box.Result {
	conn, end, err := initrpc.Pair()
	check(err)
	defer conn.Close()
	uid, gid := h.UID, h.GID
	if h.Caller != box.User {
		uid, gid = 0, 0
	}
	cmd := h.Command(self(), append([]string{"launch", fmt.Sprint(uid), fmt.Sprint(gid), box.Binary()}, args...)...)
	cmd.SysProcAttr.Credential, cmd.ExtraFiles = nil, []*os.File{end}
	began := time.Now()
	p := h.StartCmd(cmd)
	check(end.Close())
	listener := must(initrpc.Expect[launched](conn)).Listener
	defer listener.Close()
	// Since Linux 6.6 the two sides can take turns on one processor, which is several times faster.
	_ = unix.IoctlSetInt(int(listener.Fd()), unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	exited := must(unix.PidfdOpen(p.Pid, 0))
	defer unix.Close(exited)

	in.counts, in.threads = map[step]int{}, map[int]process{}
	fds := []unix.PollFd{{Fd: int32(exited), Events: unix.POLLIN}, {Fd: int32(listener.Fd()), Events: unix.POLLIN}}
	for fds[0].Revents == 0 {
		if _, err := unix.Poll(fds, -1); err == nil && fds[1].Revents&unix.POLLIN != 0 {
			in.answer(listener.Fd())
		}
	}
	if time.Since(began) > h.Deadline {
		h.t.Logf("the run hung after a fault in %s", in.failed)
	}
	return p.Finish()
}

func (in *injector) answer(listener uintptr) {
	var call notification
	if !ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, &call) {
		return // A signal has withdrawn it.
	}
	reply := response{id: call.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
	if !in.launched || in.started || call.ofRuntime() {
		answered := ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &reply)
		if answered && call.call == unix.SYS_EXECVE {
			in.launched = true
		}
		return
	}
	kind := step{process: in.process(int(call.tid)), call: call.call}
	this := step{kind.process, kind.call, in.counts[kind] + 1}
	startsCommand := this.process.role == child && this.call == unix.SYS_EXECVE && this != in.fault
	if startsCommand {
		in.lineage = in.ancestry(int(call.tid)) // Once it is answered, they may all be gone.
	}
	failed := in.failed
	if this == in.fault {
		reply.flags, reply.errno = 0, -int32(unix.ENOMEM)
		failed = fmt.Sprintf("%+v, arguments %#x %s", this, call.args[:3], call.path())
	}
	if !ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &reply) {
		return // A signal has withdrawn it, and the thread will call again.
	}
	in.counts[kind] = this.nth
	in.steps = append(in.steps, this)
	in.failed, in.started = failed, startsCommand
}

// process names the process that a thread belongs to.
func (in *injector) process(tid int) process {
	p, known := in.threads[tid]
	if known {
		return p
	}
	pid, innerPID := status(tid, "Tgid"), status(tid, "NStgid")
	switch {
	case pid != tid && pid != 0:
		p = in.process(pid)
	case innerPID == pid:
		p = process{role: supervisor}
	case innerPID == 1 && !in.hasInit:
		p, in.hasInit = process{role: initial}, true
	default:
		in.children++
		p = process{child, in.children}
	}
	in.threads[tid] = p
	return p
}

// ancestry names a process in the sandbox and its ancestors, up to the supervisor.
func (in *injector) ancestry(pid int) []process {
	p := in.process(pid)
	if p.role == supervisor {
		return []process{p}
	}
	return append(in.ancestry(status(pid, "PPid")), p)
}

// ofRuntime tells, among the calls that are not spared, those that cannot fail or on whose failure Go aborts.
func (n *notification) ofRuntime() bool {
	switch n.call {
	case unix.SYS_CLONE:
		return n.args[0]&unix.CLONE_THREAD != 0
	case unix.SYS_FCNTL:
		return n.args[1] == unix.F_GETFD
	case unix.SYS_READ, unix.SYS_WRITE:
		file, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", n.tid, n.args[0]))
		return file == "anon_inode:[eventfd]" || n.call == unix.SYS_READ && strings.HasPrefix(file, "pipe:")
	}
	return runtime.GOARCH == "amd64" && n.call == 158 // arch_prctl
}

// path returns the second argument if it is one, as in openat.
func (n *notification) path() string {
	text := make([]byte, 200)
	_, _ = unix.ProcessVMReadv(int(n.tid), []unix.Iovec{{Base: &text[0], Len: 200}}, []unix.RemoteIovec{{Base: uintptr(n.args[1]), Len: 200}}, 0)
	text, _, _ = bytes.Cut(text, []byte{0})
	return fmt.Sprintf("%q", text)
}

func ioctl[T any](fd, request uintptr, arg *T) bool {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, request, uintptr(unsafe.Pointer(arg)))
	return errno == 0
}
