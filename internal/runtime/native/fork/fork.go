// Package fork runs a list of system calls in a forked child. It is for what
// os/exec cannot do between fork and execve, such as loading a seccomp filter.
//
// The child is a copy of one thread of a Go process, so it must never enter the
// runtime: every argument is prepared beforehand, and the child only walks the list.
package fork

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Script is the calls for one child. The first that fails ends it.
type Script struct {
	pass  [3]uintptr
	calls []call
	keep  []unsafe.Pointer
	// The child waits on the pipe proceed, and writes the call that failed to the pipe reports.
	proceed, reports [2]int
	leader           *leader
}

// New returns an empty script, which must be started or discarded. pass fills the last three arguments
// of the calls that report a failure and exit, for a filter that would refuse them otherwise.
func New(pass [3]uintptr) (*Script, error) {
	s := &Script{pass: pass}
	if err := unix.Pipe2(s.proceed[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	if err := unix.Pipe2(s.reports[:], unix.O_CLOEXEC); err != nil {
		closeAll(s.proceed[:]...)
		return nil, err
	}
	return s, nil
}

// Discard releases a script in place of Start.
func (s *Script) Discard() {
	closeAll(s.proceed[0], s.proceed[1], s.reports[0], s.reports[1])
	if s.leader != nil {
		closeAll(s.leader.link[:]...)
	}
}

func closeAll(fds ...int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}

type call struct {
	what   string
	number uintptr
	args   [6]uintptr
}

// Add appends a call. what names it in an error.
func (s *Script) Add(what string, number uintptr, args ...uintptr) {
	c := call{what: what, number: number}
	copy(c.args[:], args)
	s.calls = append(s.calls, c)
}

// AddPassed appends a call that has the pass after its own three arguments.
func (s *Script) AddPassed(what string, number, a, b, c uintptr) {
	s.Add(what, number, a, b, c, s.pass[0], s.pass[1], s.pass[2])
}

// CloseOtherFiles makes the child close every descriptor but the standard three and the script's
// own two pipes. Those close at execve.
func (s *Script) CloseOtherFiles() {
	first := uintptr(3)
	low, high := min(s.proceed[0], s.reports[1]), max(s.proceed[0], s.reports[1])
	for _, kept := range []uintptr{uintptr(low), uintptr(high), math.MaxUint32} {
		if first < kept {
			s.Add("close other descriptors", unix.SYS_CLOSE_RANGE, first, kept-1)
		}
		first = kept + 1
	}
}

// AwaitProceed makes the child wait until Child.Proceed is called.
func (s *Script) AwaitProceed() {
	s.Add("wait for init", unix.SYS_READ, uintptr(s.proceed[0]), Pointer(s, new(byte)), 1)
}

// Pointer returns p as an argument. Holding p puts its target on the heap,
// where it neither moves nor is collected.
func Pointer[T any](s *Script, p *T) uintptr {
	s.keep = append(s.keep, unsafe.Pointer(p))
	return uintptr(unsafe.Pointer(p))
}

// A Child is a started script. The caller must reap it, and Close it.
type Child struct {
	PID     int
	script  *Script
	reports *os.File
	// link leads to the terminal's leader, if the script has one.
	link *os.File
}

// Start forks the calling thread, with the given clone flags. The process must have
// removed the runtime's signal handlers, or a signal would make the child run one.
func (s *Script) Start(flags uintptr) (*Child, error) {
	pid, errno := s.run(flags, uintptr(s.reports[1]), new([2]uint32))
	closeAll(s.reports[1])
	c := &Child{PID: int(pid), script: s, reports: os.NewFile(uintptr(s.reports[0]), "reports")}
	var err error
	if s.leader != nil {
		err = c.follow(s.leader)
	}
	if errno != 0 {
		err = fmt.Errorf("fork: %w", errno)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Zombie forks a child that exits at once, for the sake of the namespaces that flags
// create. It works in any process. The caller must reap the child.
func Zombie(flags uintptr) (pid int, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var all, before unix.Sigset_t
	all.Val[0] = math.MaxUint64 // every signal, so that the child runs no handler
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &all, &before)
	child, errno := new(Script).run(flags, 0, nil)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
	if errno != 0 {
		return 0, fmt.Errorf("fork: %w", errno)
	}
	return int(child), nil
}

// Proceed ends the child's wait. It succeeds even if the child has failed, since the parent keeps the pipe's read end too.
func (c *Child) Proceed() error {
	_, err := unix.Write(c.script.proceed[1], []byte{0})
	return err
}

// Close releases the pipes. The child must have called execve or ended.
func (c *Child) Close() {
	closeAll(c.script.proceed[:]...)
	_, _ = c.reports.Close(), c.link.Close()
}

// Result waits until the child has called execve or ended. A call that failed
// is returned as an *os.SyscallError that bears its name.
func (c *Child) Result() error {
	var report [2]uint32
	if err := binary.Read(c.reports, binary.NativeEndian, report[:]); err != nil {
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	}
	return os.NewSyscallError(c.script.calls[report[0]].what, syscall.Errno(report[1]))
}

// run returns only in the parent.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (s *Script) run(flags, reports uintptr, report *[2]uint32) (uintptr, syscall.Errno) {
	pid, _, errno := syscall.RawSyscall6(unix.SYS_CLONE, flags|uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	if pid != 0 || errno != 0 {
		return pid, errno
	}
	if s.leader != nil {
		s.leader.split()
	}
	for i := range s.calls {
		c := &s.calls[i]
		if _, _, errno = syscall.RawSyscall6(c.number, c.args[0], c.args[1], c.args[2], c.args[3], c.args[4], c.args[5]); errno != 0 {
			report[0], report[1] = uint32(i), uint32(errno)
			_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, reports, uintptr(unsafe.Pointer(report)), unsafe.Sizeof(*report), s.pass[0], s.pass[1], s.pass[2])
			break
		}
	}
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 1, 0, 0, s.pass[0], s.pass[1], s.pass[2])
	}
}
