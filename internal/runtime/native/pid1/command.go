package pid1

import (
	"errors"
	"fmt"
	"math"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/initrpc"
	"github.com/egressbox/egressbox/internal/runtime/native/fork"
)

// usualOpenFiles caps the soft limit that the Go runtime raised for itself:
// some programs close, or allocate for, every possible descriptor.
const usualOpenFiles = 65536

// A command is a forked child that has given everything up, and waits at its execve.
type command struct {
	*fork.Child
	arguments arguments
	// proceed takes the byte that the child waits for.
	proceed int
}

// fork makes the command's process. It is in a user namespace below init's, so it
// holds nothing over the sandbox's other namespaces, and RLIMIT_NPROC counts its
// tasks alone.
func (p *process) fork() (err error) {
	if err := unix.Chdir(p.Workdir); err != nil {
		return fmt.Errorf("enter the working directory %s: %w; choose another with --workdir", p.Workdir, err)
	}
	env, err := syscall.SlicePtrFromStrings(p.Env)
	if err != nil {
		return errors.New("the command's environment holds a NUL byte; remove it")
	}
	c := &p.command
	if c.arguments, err = newArguments(); err != nil {
		return fmt.Errorf("make room for the command line: %w", err)
	}
	// Init keeps the read end too, so that the write succeeds even if the child has failed.
	var proceed [2]int
	if err := unix.Pipe2(proceed[:], unix.O_CLOEXEC); err != nil {
		return err
	}
	c.proceed = proceed[1]

	s := &fork.Script{Pass: [3]uintptr{uintptr(p.Pass[0]), uintptr(p.Pass[1]), uintptr(p.Pass[2])}}
	p.confine(s)
	s.Add("wait for init", unix.SYS_READ, uintptr(proceed[0]), fork.Pointer(s, new(byte)), 1)
	s.Add("unblock signals", unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, fork.Pointer(s, new(uint64)), 0, 8)
	if len(p.Profile) > 0 {
		addFilter(s, p.Profile)
	}
	s.Add("execve", unix.SYS_EXECVE, c.arguments.path(), c.arguments.argv(), fork.Pointer(s, &env[0]), s.Pass[0], s.Pass[1], s.Pass[2])
	if c.Child, err = s.Start(unix.CLONE_NEWUSER); err != nil {
		return fmt.Errorf("create the command's user namespace: %w", err)
	}
	initrpc.CloseAll(p.streams[:])
	return p.adopt(c.PID)
}

// start lets the waiting child become the command.
func (p *process) start(request Request) error {
	for path, data := range request.Files {
		if err := p.root.WriteFile(path, data); err != nil {
			return err
		}
	}
	args := request.Args
	if err := p.command.arguments.set(args, p.Env); err != nil {
		return err
	}
	if _, err := unix.Write(p.command.proceed, []byte{0}); err != nil {
		return err
	}
	err := p.command.Result()
	if failed, ok := errors.AsType[*os.SyscallError](err); ok && failed.Syscall == "execve" {
		return &execError{name: args[0], err: failed.Err, found: true}
	}
	return err
}

// adopt gives the child its ids, a process group, and the terminal.
func (p *process) adopt(pid int) error {
	for file, id := range map[string]int{"uid_map": p.UID, "gid_map": p.GID} {
		fd, err := unix.Openat(int(p.proc.Fd()), fmt.Sprint(pid, "/", file), unix.O_WRONLY|unix.O_CLOEXEC, 0)
		if err == nil {
			_, err = unix.Write(fd, fmt.Appendln(nil, id, 0, 1))
			_ = unix.Close(fd)
		}
		if err != nil {
			return fmt.Errorf("write the command's %s: %w", file, err)
		}
	}
	err := unix.Setpgid(pid, pid)
	if err == nil && p.terminal != nil {
		err = unix.IoctlSetPointerInt(int(p.terminal.Fd()), unix.TIOCSPGRP, pid)
	}
	if err != nil {
		return fmt.Errorf("give the command a process group: %w", err)
	}
	return nil
}

// confine adds everything that the command gives up (promises 9 and 10).
func (p *process) confine(s *fork.Script) {
	for _, join := range p.joins {
		s.Add("enter the cgroup", unix.SYS_WRITE, join.Fd(), fork.Pointer(s, new(byte('0'))), 1)
	}
	s.Add("create the cgroup namespace", unix.SYS_UNSHARE, unix.CLONE_NEWCGROUP)

	for i, stream := range p.streams {
		s.Add("set up a standard stream", unix.SYS_DUP3, stream.Fd(), uintptr(i))
	}
	s.Add("close other descriptors", unix.SYS_CLOSE_RANGE, 3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)

	// A limit is set before the one that may lower it.
	var files unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &files) == nil {
		files.Cur = min(files.Cur, usualOpenFiles)
		s.Add("set a resource limit", unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NOFILE, fork.Pointer(s, &files))
	}
	for _, limit := range p.Rlimits {
		s.Add("set a resource limit", unix.SYS_PRLIMIT64, 0, uintptr(limit.Resource), fork.Pointer(s, &unix.Rlimit{Cur: limit.Soft, Max: limit.Hard}))
	}

	for capability := uintptr(0); isCapability(capability); capability++ {
		s.Add("empty the bounding set", unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability)
	}
	s.Add("drop capabilities", unix.SYS_CAPSET,
		fork.Pointer(s, &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}), fork.Pointer(s, new([2]unix.CapUserData)))
	s.Add("set no_new_privs", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	if p.ruleset != nil {
		s.Add("enforce Landlock", unix.SYS_LANDLOCK_RESTRICT_SELF, p.ruleset.Fd())
	}
	addFilter(s, p.Filter)
}

func addFilter(s *fork.Script, filter []unix.SockFilter) {
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	s.Add("load the seccomp filter", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, fork.Pointer(s, program))
}

// isCapability asks the kernel, which may know more than this program does.
func isCapability(number uintptr) bool {
	return number <= unix.CAP_CHECKPOINT_RESTORE || unix.Prctl(unix.PR_CAPBSET_READ, number, 0, 0, 0) == nil
}
