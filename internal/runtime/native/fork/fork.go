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
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Script is the calls for one child. The first that fails ends it.
type Script struct {
	// Pass fills the last three arguments of the calls that report a failure and
	// exit, for a filter that would refuse them otherwise.
	Pass [3]uintptr

	calls []call
	keep  []unsafe.Pointer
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

// Pointer returns p as an argument. Holding p puts its target on the heap,
// where it neither moves nor is collected.
func Pointer[T any](s *Script, p *T) uintptr {
	s.keep = append(s.keep, unsafe.Pointer(p))
	return uintptr(unsafe.Pointer(p))
}

// A Child is a started script. The caller must reap it.
type Child struct {
	PID     int
	script  *Script
	reports *os.File
}

// Start forks with the given clone flags. The child begins with all signals blocked.
func (s *Script) Start(flags uintptr) (*Child, error) {
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	defer unix.Close(pipe[1])
	reports := os.NewFile(uintptr(pipe[0]), "reports")

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var all, before unix.Sigset_t
	all.Val[0]--
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &all, &before)
	pid, errno := s.run(flags, uintptr(pipe[1]), new([2]uint32))
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
	if errno != 0 {
		_ = reports.Close()
		return nil, fmt.Errorf("fork: %w", errno)
	}
	return &Child{PID: int(pid), script: s, reports: reports}, nil
}

// Result waits until the child has called execve or ended. A call that failed
// is returned as an *os.SyscallError that bears its name.
func (c *Child) Result() error {
	defer c.reports.Close()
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
	for i := range s.calls {
		c := &s.calls[i]
		if _, _, errno = syscall.RawSyscall6(c.number, c.args[0], c.args[1], c.args[2], c.args[3], c.args[4], c.args[5]); errno != 0 {
			report[0], report[1] = uint32(i), uint32(errno)
			_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, reports, uintptr(unsafe.Pointer(report)), unsafe.Sizeof(*report), s.Pass[0], s.Pass[1], s.Pass[2])
			break
		}
	}
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 1, 0, 0, s.Pass[0], s.Pass[1], s.Pass[2])
	}
}
