package pid1

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/base/layout"
	"github.com/egressbox/egressbox/internal/egress/gateway"
	"github.com/egressbox/egressbox/internal/exitcode"
	"github.com/egressbox/egressbox/internal/initrpc"
	"github.com/egressbox/egressbox/internal/runtime/native/changes"
	"github.com/egressbox/egressbox/internal/runtime/native/landlock"
	"github.com/egressbox/egressbox/internal/runtime/native/rootfs"
	"github.com/egressbox/egressbox/policy"
)

type process struct {
	Setup
	control *initrpc.Conn
	proc    *os.File
	root    rootfs.Root

	joins    []*os.File
	streams  [3]*os.File
	terminal *os.File // the command's side
	ruleset  *os.File // nil without Landlock
	command  command
}

// Main runs init and exits, if that is what this process was started as.
func Main() {
	if os.Getpid() != 1 {
		return
	}
	args := os.Args
	// An initialiser of the embedding program may have changed os.Args. That program's main must not run here.
	if original, err := os.ReadFile("/proc/self/cmdline"); err == nil {
		args = strings.Split(strings.TrimSuffix(string(original), "\x00"), "\x00")
	}
	if len(args) != 2 || args[0] != Name {
		return
	}
	_, _ = unix.Write(unix.Stderr, []byte(Greeting))
	p := &process{control: initrpc.New(os.NewFile(controlFD, "control"))}
	exit, err := p.run(args[1])
	if p.control.Send(Report{Exit: exit, Err: initrpc.NewError(err)}) != nil || err != nil {
		os.Exit(1)
	}
	// The gateway serves on until the supervisor has drained the network.
	select {}
}

func (p *process) run(netMode string) (*Exit, error) {
	// The command has init's uid. This keeps it out of init's memory and descriptors.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("make init undumpable: %w", err)
	}
	mode, err := strconv.Atoi(netMode)
	if err != nil {
		return nil, err
	}
	if p.proc, err = rootfs.NewProc(); err != nil {
		return nil, err
	}
	go gateway.Serve(initrpc.New(os.NewFile(gatewayFD, "gateway")), policy.NetMode(mode), p.proc)
	resetSignals()
	if err := p.setUp(); err != nil {
		return nil, err
	}

	start, err := initrpc.Expect[Request](p.control)
	if err != nil {
		return nil, err
	}
	err = p.start(start)
	failed, notRun := errors.AsType[*execError](err)
	if err != nil && !notRun {
		return nil, err
	}
	go p.serveSignals(p.command.PID)
	if notRun {
		_ = unix.Kill(p.command.PID, unix.SIGKILL)
	}
	exit, err := p.wait(p.command.PID)
	if notRun {
		exit.Code, exit.Signal, exit.Message = failed.status(), 0, failed.Error()
	}
	return exit, err
}

// resetSignals removes the runtime's handlers. The kernel then drops whatever
// the command sends to PID 1, and a forked child can safely unblock signals.
func resetSignals() {
	var defaultAction [4]uint64
	for signal := uintptr(1); signal <= 64; signal++ {
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, signal, uintptr(unsafe.Pointer(&defaultAction)), 0, 8, 0, 0)
	}
}

func (p *process) setUp() error {
	setup, err := initrpc.Expect[Setup](p.control)
	p.Setup = setup
	files := setup.Files
	if err != nil {
		return err
	}
	trees := map[string]*os.File{}
	for i, path := range p.Trees {
		trees[path] = files[i]
	}
	p.joins = files[len(trees):][:p.Joins]
	if p.root, err = rootfs.Build(p.Plan, trees); err != nil {
		return err
	}
	// Unmounting waits for an RCU grace period, so the rest is done meanwhile.
	dropped := make(chan error)
	go func() { dropped <- rootfs.DropHost() }()
	initrpc.CloseAll(files[:len(trees)])
	if err := unix.Sethostname([]byte(layout.Hostname)); err != nil {
		return fmt.Errorf("set the host name: %w", err)
	}
	if p.ruleset, err = landlock.Ruleset(p.Plan); err != nil {
		return err
	}
	// What this file lists depends on the IPC namespace of whoever opened it.
	shared, err := os.Open("/proc/sysvipc/shm")
	if err != nil {
		if shared, err = os.Open(os.DevNull); err != nil {
			return err
		}
	}
	defer shared.Close()
	ready := []*os.File{FileProc: p.proc, FilePrivate: p.root.Private, FileSharedMemory: shared}
	master, err := p.openStreams(files[len(trees)+p.Joins:])
	if err != nil {
		return err
	}
	if master != nil {
		defer master.Close()
		ready = append(ready, master)
	}
	if err := cmp.Or(p.fork(), <-dropped); err != nil {
		return err
	}
	return p.control.Send(Report{Files: ready})
}

// serveSignals passes signals on. It ends init, and so the sandbox, once the
// supervisor is gone (promise 2).
func (p *process) serveSignals(command int) {
	for {
		request, err := initrpc.Expect[Request](p.control)
		if err != nil {
			os.Exit(0)
		}
		_ = unix.Kill([...]int{Command: command, Group: -command, Everyone: -1}[request.Target], request.Signal)
	}
}

// wait reaps until the command has ended, and then ends the rest of its tree.
func (p *process) wait(command int) (*Exit, error) {
	exit := &Exit{}
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, unix.WUNTRACED|unix.WALL, nil)
		switch {
		case errors.Is(err, unix.ECHILD):
			_ = p.terminal.Close()
			var tmp unix.Statfs_t
			exit.TmpFull = unix.Fstatfs(int(p.root.Private.Fd()), &tmp) == nil && (tmp.Bavail == 0 || tmp.Ffree == 0)
			if len(p.root.Layers) > 0 {
				_ = p.control.Send(Report{Listing: true})
			}
			exit.Changes, err = changes.List(p.root)
			return exit, err
		case pid != command:
		case status.Stopped():
			_ = p.control.Send(Report{Stopped: true})
		default:
			exit.Code, command = status.ExitStatus(), 0
			if status.Signaled() {
				exit.Code, exit.Signal = exitcode.Signalled(status.Signal()), status.Signal()
			}
			// No fork can slip past this: the kernel holds the task list meanwhile.
			_ = unix.Kill(-1, unix.SIGKILL)
		}
	}
}
