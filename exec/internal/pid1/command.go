package pid1

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/exec/internal/fork"
	"github.com/egressbox/egressbox/exec/internal/seccomp"
	"github.com/egressbox/egressbox/internal/wire"
)

// usualOpenFiles caps the soft limit that the Go runtime raised for itself:
// some programs close, or allocate for, every possible descriptor.
const usualOpenFiles = 65536

// start starts the command and returns its PID. It runs in a user namespace
// below init's, so it holds nothing over the sandbox's other namespaces, and
// RLIMIT_NPROC counts its tasks alone.
func (p *process) start(request Request) (int, error) {
	for path, data := range request.Files {
		if err := p.root.WriteFile(path, data); err != nil {
			return 0, err
		}
	}
	if err := unix.Chdir(string(p.Workdir)); err != nil {
		return 0, fmt.Errorf("enter the working directory %s: %w; choose another with --workdir", p.Workdir, err)
	}
	args, env := wire.Convert[string](request.Args), wire.Convert[string](p.Env)
	program, err := lookPath(args[0], env)
	if err != nil {
		return 0, err
	}
	var proceed [2]int
	if err := unix.Pipe2(proceed[:], unix.O_CLOEXEC); err != nil {
		return 0, err
	}
	defer unix.Close(proceed[0])
	defer unix.Close(proceed[1])

	script := &fork.Script{Pass: [3]uintptr{uintptr(p.Pass[0]), uintptr(p.Pass[1]), uintptr(p.Pass[2])}}
	script.Add("wait for init", unix.SYS_READ, uintptr(proceed[0]), fork.Pointer(script, new(byte)), 1)
	p.confine(script)
	if err := addExecve(script, program, args, env); err != nil {
		return 0, err
	}
	child, err := script.Start(unix.CLONE_NEWUSER)
	if err != nil {
		return 0, fmt.Errorf("create the command's user namespace: %w", err)
	}
	if err := p.adopt(child.PID); err != nil {
		return 0, err
	}
	if _, err := unix.Write(proceed[1], []byte{0}); err != nil {
		return 0, err
	}
	err = child.Result()
	if failed, ok := errors.AsType[*os.SyscallError](err); ok && failed.Syscall == "execve" {
		return 0, &execError{name: args[0], err: failed.Err, found: true}
	}
	return child.PID, err
}

// adopt gives the waiting child its ids, a process group, and the terminal.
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
	s.Add("unblock signals", unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, fork.Pointer(s, new(uint64)), 0, 8)

	for _, filter := range [][]unix.SockFilter{seccomp.Default(), p.Profile} {
		if len(filter) > 0 {
			program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
			s.Add("load the seccomp filter", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, fork.Pointer(s, program))
		}
	}
}

// isCapability asks the kernel, which may know more than this program does.
func isCapability(number uintptr) bool {
	return number <= unix.CAP_CHECKPOINT_RESTORE || unix.Prctl(unix.PR_CAPBSET_READ, number, 0, 0, 0) == nil
}

func addExecve(s *fork.Script, program string, args, env []string) error {
	path, pathErr := syscall.BytePtrFromString(program)
	argv, argsErr := syscall.SlicePtrFromStrings(args)
	envp, envErr := syscall.SlicePtrFromStrings(env)
	if errors.Join(pathErr, argsErr, envErr) != nil {
		return errors.New("the command or its environment holds a NUL byte; remove it")
	}
	s.Add("execve", unix.SYS_EXECVE, fork.Pointer(s, path), fork.Pointer(s, &argv[0]), fork.Pointer(s, &envp[0]), s.Pass[0], s.Pass[1], s.Pass[2])
	return nil
}

// lookPath finds a program as a shell would.
func lookPath(name string, env []string) (string, error) {
	dirs := []string{""}
	if !strings.Contains(name, "/") {
		for _, variable := range env {
			if path, ok := strings.CutPrefix(variable, "PATH="); ok {
				dirs = strings.Split(path, ":")
			}
		}
	}
	failed := &execError{name: name, err: unix.ENOENT}
	for _, dir := range dirs {
		file := name
		if dir != "" {
			file = filepath.Join(dir, name)
		}
		switch info, err := os.Stat(file); {
		case err != nil || name == "":
		case info.Mode().IsRegular() && unix.Access(file, unix.X_OK) == nil:
			return file, nil
		case !info.IsDir() || file == name:
			failed.err = unix.EACCES
		}
	}
	return "", failed
}

// An execError is a command that could not be run, though the sandbox was sound.
type execError struct {
	name  string
	err   error
	found bool
}

func (e *execError) status() int {
	if errors.Is(e.err, unix.ENOENT) {
		return 127
	}
	return 126
}

func (e *execError) Error() string {
	switch {
	case errors.Is(e.err, unix.ENOENT) && e.found:
		return e.name + ": its interpreter is not in the sandbox; show it with --ro"
	case errors.Is(e.err, unix.ENOENT):
		return e.name + ": not found in the sandbox; check the name and PATH, or show its directory with --ro"
	case errors.Is(e.err, unix.ENOEXEC):
		return e.name + ": not a program for this machine; a script needs a #! line"
	}
	return fmt.Sprintf("%s: cannot be executed: %v", e.name, e.err)
}
