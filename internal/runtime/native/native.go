// Package native makes sandboxes on the host's own kernel: of namespaces, Landlock, seccomp and limits.
// The commands run in one directly, or in a gVisor that runs in one (see package gvisor). This package
// is the supervisor's side, and package pid1 the side that runs in the sandbox.
package native

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/host/privilege"
	"github.com/egressbox/egressbox/internal/initrpc"
	"github.com/egressbox/egressbox/internal/runtime"
	"github.com/egressbox/egressbox/internal/runtime/gvisor"
	"github.com/egressbox/egressbox/internal/runtime/limits"
	"github.com/egressbox/egressbox/internal/runtime/native/landlock"
	"github.com/egressbox/egressbox/internal/runtime/native/pid1"
	"github.com/egressbox/egressbox/internal/runtime/native/rootfs"
	"github.com/egressbox/egressbox/internal/runtime/native/seccomp"
	"github.com/egressbox/egressbox/policy"
)

// Runtime implements runtime.Runtime.
type Runtime struct{}

// An instance is a sandbox's init, and the limits around its commands.
type instance struct {
	config   *policy.Config
	identity runtime.Identity
	limits   *limits.Enforcer
	init     *initProcess
	control  *initrpc.Conn
	gateway  *initrpc.Conn
	// gvisor is nil unless the commands run in it. tasks is how many they may have.
	gvisor *gvisor.Installation
	tasks  int

	// Set by Build.
	setup     runtime.Setup
	slowStart *time.Timer
	// Set by Ready.
	files pid1.Ready

	// working counts the goroutines that Ready starts.
	working sync.WaitGroup
	// started is closed when the first command starts, and dead when every process has ended.
	started, dead chan struct{}
	firstStart    sync.Once
	aborted       atomic.Bool
	// changes and err are set by receive.
	changes overlayChanges
	err     error

	mu sync.Mutex
	// children holds those that have not ended. It is nil once the sandbox has.
	children map[pid1.ID]*child
	lastID   pid1.ID
	// asked holds the requests that wait for an answer.
	asked      map[pid1.Ticket]chan pid1.Answer
	lastTicket pid1.Ticket
}

// Check implements runtime.Runtime.
func (Runtime) Check(cfg *policy.Config) error {
	if _, err := findGVisor(cfg); err != nil {
		return err
	}
	_, _, err := loadProfile(cfg.Seccomp)
	return err
}

// Spawn implements runtime.Runtime.
func (Runtime) Spawn(cfg *policy.Config, who runtime.Identity, use runtime.Use) (_ runtime.Instance, err error) {
	in := &instance{
		config: cfg, identity: who, children: map[pid1.ID]*child{}, asked: map[pid1.Ticket]chan pid1.Answer{},
		started: make(chan struct{}), dead: make(chan struct{}),
	}
	if in.gvisor, err = findGVisor(cfg); err != nil {
		return nil, err
	}
	asked := limits.Limits{
		CPUTime: cfg.CPUTime, Memory: int64(cfg.Memory), CPUs: cfg.CPUs, PIDs: cfg.PIDs, OpenFiles: cfg.OpenFiles,
		HostRoot: who.UID == 0, Nested: cfg.Permits(policy.PermitNested), GVisor: in.gvisor != nil,
	}
	asked.TreeMark, in.tasks = pid1.TreeMark(asked.Nested), asked.Tasks()
	if use == runtime.ManyCommands {
		asked.Evictor = in
	}
	if in.limits, err = limits.New(asked); err != nil {
		return nil, err
	}
	var control, gateway *os.File
	if in.control, control, err = initrpc.Pair(); err != nil {
		return nil, errors.Join(err, in.limits.Close())
	}
	if in.gateway, gateway, err = initrpc.Pair(); err != nil {
		return nil, errors.Join(err, in.limits.Close(), in.control.Close(), control.Close())
	}
	in.init = startInit(initSpec{identity: who, config: cfg, use: use, control: control, gateway: gateway})
	return in, nil
}

func (in *instance) GuardsSockets() (bool, error) {
	if in.config.Permits(policy.PermitNested) || in.gvisor != nil {
		return false, nil // Landlock's rules for files would forbid every mount, runsc's too
	}
	return landlock.GuardsSockets()
}

func (in *instance) Gateway() (*initrpc.Conn, error) { return in.gateway, in.init.awaitSpawn() }

func (in *instance) Build(setup runtime.Setup) (err error) {
	in.setup = setup
	in.slowStart = time.AfterFunc(takeOverPatience, func() { in.init.warnIfInitialising(setup.Warn) })
	message := pid1.Setup{
		Plan: setup.Plan, Workdir: setup.Workdir, UID: in.identity.UID, GID: in.identity.GID,
		Cgroups: in.limits.JoinFiles(), Rlimits: in.limits.Rlimits(),
	}
	// The filter is made here, while init is still starting.
	if in.config.FakeRoot {
		message.UID, message.GID = 0, 0
		message.Filter, message.DroppedModeBits = seccomp.FakeRoot(in.config.Permit...), seccomp.RefusedModeBits(in.config.Permit...)
	} else {
		message.Filter = seccomp.Default(in.config.Permit...)
	}
	if message.Profile, message.Pass, err = loadProfile(in.config.Seccomp); err != nil {
		return err
	}
	for _, notice := range in.limits.Notices() {
		setup.Warn(notice)
	}
	if in.identity.Other {
		if message.Trees, err = openTrees(setup.Plan, in.identity); err != nil {
			return err
		}
		defer initrpc.CloseFiles(message.Trees)
	}
	if in.gvisor != nil {
		if message.GVisor, err = in.gvisorSetup(setup.Plan); err != nil {
			return err
		}
		defer initrpc.CloseFiles(message.GVisor)
	}
	defer in.limits.Sweep() // while init starts
	return in.send(message)
}

// send ignores that init is gone, since whoever waits for its answer is told why.
func (in *instance) send(message any) error {
	err := in.control.Send(message)
	if errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET) {
		return nil
	}
	return err
}

func (in *instance) Ready() (private *os.File, err error) {
	if err := in.init.awaitSpawn(); err != nil {
		return nil, err
	}
	in.files, err = initrpc.Expect[pid1.Ready](in.control)
	if _, fromInit := errors.AsType[*initrpc.Error](err); fromInit {
		return nil, err
	}
	if err != nil {
		return nil, in.init.explainEarlyEnd(err)
	}
	in.working.Go(in.receive)
	in.working.Go(in.enforceLimits)
	leftOut, err := rootfs.LeftOut(in.files.Private)
	if leftOut != "" {
		in.setup.Warn(leftOut)
	}
	return in.files.Private, err
}

// enforceLimits watches the limits from the first command's start until every process is dead.
func (in *instance) enforceLimits() {
	select {
	case <-in.started:
	case <-in.dead:
		return
	}
	defer in.limits.StopWatching()
	select {
	case <-in.limits.Watch(in.files.Proc, []*os.File{in.files.Private, in.files.SharedMemory}):
		in.setup.Overrun()
	case <-in.dead:
	}
}

func (in *instance) Hits() []limits.Hit { return in.limits.Hits() }

func (in *instance) OpenRoot() (top *os.File, err error) {
	err = privilege.AsRoot(func() error {
		fd, err := unix.Openat(int(in.files.Proc.Fd()), "1/root", unix.O_PATH|unix.O_CLOEXEC, 0)
		if err == nil {
			top = os.NewFile(uintptr(fd), "root")
		}
		return err
	})
	if errors.Is(err, unix.ESRCH) {
		return nil, fmt.Errorf("init is gone: %w", fs.ErrNotExist)
	}
	return top, err
}

func (in *instance) End(signal syscall.Signal) {
	_ = in.send(pid1.End{Signal: signal}) // if this fails, Abort follows
}

func (in *instance) Abort() {
	select {
	case <-in.dead:
	default:
		in.aborted.Store(true)
		in.init.kill()
	}
}

func (in *instance) Wait() (runtime.Changes, error) {
	in.working.Wait()
	return in.changes, in.err
}

func (in *instance) Close() error {
	if in.slowStart != nil {
		in.slowStart.Stop()
	}
	in.aborted.Store(true)
	in.init.kill()
	_ = in.gateway.Close()
	_ = in.control.Close()
	in.working.Wait()
	err := in.limits.Close()
	initrpc.CloseFiles(in.files)
	in.init.close()
	return err
}
