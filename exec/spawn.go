package exec

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/host/privilege"
	"github.com/egressbox/egressbox/internal/initrpc"
	"github.com/egressbox/egressbox/internal/runtime/native/pid1"
)

const self = "/proc/self/exe"

// The command makes its own cgroup namespace, once it is in its cgroup.
const namespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS

// A program that imports this package becomes init here: before its own main, and
// before the initialisers of each package that imports this one. Go may run those of
// other packages earlier, and has no way to prevent that.
func init() { pid1.Main() }

// runInit starts init with the given descriptors, and reaps it. Pdeathsig fires
// when the parent thread ends, so this one is kept until then.
func (p *Process) runInit(ends []*os.File, running chan<- struct{}) {
	close(running)
	runtime.LockOSThread() // never unlocked: its groups may be another user's
	defer close(p.reaped)
	p.spawnErr = privilege.AsRoot(func() error { return p.spawnInit(ends) })
	initrpc.CloseAll(ends)
	close(p.spawned)
	for p.spawnErr == nil {
		if _, err := unix.Wait4(p.pid, &p.initStatus, 0, nil); !errors.Is(err, unix.EINTR) {
			return
		}
	}
}

func (p *Process) spawnInit(ends []*os.File) error {
	if p.identity.other {
		// unix.Setgroups, unlike package syscall's, changes this thread alone.
		if own, err := unix.Getgroups(); err != nil || len(own)+len(p.identity.groups) > 0 {
			if err := unix.Setgroups(p.identity.groups); err != nil {
				return fmt.Errorf("drop root's groups: %w", err)
			}
		}
	}
	null, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer null.Close()
	if p.initStderr, err = newInitStderr(); err != nil {
		return err
	}
	pidfd := -1
	attr := &syscall.ProcAttr{
		// Init has no signal handlers to be preempted by.
		Env:   []string{"GOMAXPROCS=2", "GODEBUG=asyncpreemptoff=1"},
		Files: []uintptr{null.Fd(), null.Fd(), p.initStderr.Fd(), ends[0].Fd(), ends[1].Fd()},
		Sys: &syscall.SysProcAttr{
			Cloneflags:  namespaces,
			UidMappings: []syscall.SysProcIDMap{{HostID: p.identity.UID, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: p.identity.GID, Size: 1}},
			Credential:  &syscall.Credential{NoSetGroups: true},
			Setsid:      true,
			Pdeathsig:   syscall.SIGKILL,
			PidFD:       &pidfd,
		},
	}
	program := self
	if info, err := os.Stat(self); err == nil && info.Mode()&0o005 != 0o005 && privilege.Root() {
		copied, err := copyOfSelf()
		if err != nil {
			return fmt.Errorf("egressbox is not executable by uid %d (fix: chmod 755), and cannot be copied: %w", p.identity.UID, err)
		}
		defer copied.Close()
		program = "/proc/self/fd/" + strconv.Itoa(len(attr.Files))
		attr.Files = append(attr.Files, copied.Fd())
	}
	if p.pid, err = syscall.ForkExec(program, []string{pid1.Name, strconv.Itoa(int(p.config.Net))}, attr); err != nil {
		return fmt.Errorf("create the sandbox's namespaces for uid %d: %w", p.identity.UID, err)
	}
	p.pidfd = os.NewFile(uintptr(pidfd), "init")
	return nil
}

// copyOfSelf is for a binary that only root may run, such as one built under umask 077.
func copyOfSelf() (*os.File, error) {
	original, err := os.Open(self)
	if err != nil {
		return nil, err
	}
	defer original.Close()
	fd, err := unix.MemfdCreate("egressbox", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	writable := os.NewFile(uintptr(fd), "egressbox")
	defer writable.Close()
	if _, err := io.Copy(writable, original); err != nil {
		return nil, err
	}
	return os.Open("/proc/self/fd/" + strconv.Itoa(fd))
}

// killInit ends init, and with it every process in the sandbox.
func (p *Process) killInit() {
	<-p.spawned
	if p.spawnErr != nil {
		return
	}
	_ = privilege.AsRoot(func() error {
		raw, err := p.pidfd.SyscallConn()
		if err != nil {
			return err
		}
		return raw.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), unix.SIGKILL, nil, 0) })
	})
}

// orphansAreReaped reports whether this process may exit before init has, which
// saves waiting for the kernel to take the namespaces down. In a container, PID 1
// is often an application, under which each run would leave a zombie.
var orphansAreReaped = sync.OnceValue(func() bool {
	args, _ := os.ReadFile("/proc/1/cmdline")
	program, _, _ := strings.Cut(string(args), "\x00")
	return slices.Contains([]string{"init", "systemd", "tini", "docker-init", "dumb-init", "catatonit", "bash"}, filepath.Base(program))
})
