package exec

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/exitcode"
	"github.com/egressbox/egressbox/internal/initrpc"
	"github.com/egressbox/egressbox/internal/runtime/limits"
	"github.com/egressbox/egressbox/internal/runtime/native/pid1"
)

// killPatience is how long a killed run gets to report and to pass its output
// on. A reader that has stalled must not outlast --timeout.
const killPatience = 2 * time.Second

// A Hit is a limit that the command ran into. A Fatal one ended the run.
type Hit = limits.Hit

// An Exit is how a command ended.
type Exit struct {
	Code int
	// Signal is the one that killed the command, if any did. Typed is set if its
	// key was typed on the caller's terminal, and reached only the command's.
	Signal syscall.Signal
	Typed  bool
	// Message says why the command could not be run, with code 126 or 127.
	Message string
	// Hints name what the sandbox withheld, for when the command has failed.
	Hints   []string
	Hits    []Hit
	Changes []Change
	// Abandoned is set if output was dropped after Kill, because its reader had
	// stalled. Code is then never 0.
	Abandoned bool
}

// OnStreamClosed has closed called with 0, 1 or 2 when the command is done with
// that stream, and runs on. It must be called before Start.
func (p *Process) OnStreamClosed(closed func(stream int)) { p.streams.Closed = closed }

// Start runs the command, after writing files in the sandbox's private directories.
func (p *Process) Start(args []string, files map[string][]byte) error {
	var master *os.File
	if len(p.files) > pid1.FileTerminal {
		master = p.files[pid1.FileTerminal]
	}
	if err := p.streams.Start(master); err != nil {
		return err
	}
	if err := p.control.Send(pid1.Request{Args: args, Files: files}); err != nil {
		return fmt.Errorf("start the command: %w", err)
	}
	p.started.Store(true)
	return nil
}

// Wait enforces the limits until the command's whole tree is dead and its
// output passed on.
func (p *Process) Wait() (Exit, error) {
	hit := p.limits.Watch(p.files[pid1.FileProc], p.files[pid1.FilePrivate:pid1.FileTerminal])
	ended := make(chan struct{})
	go func() {
		select {
		case <-hit:
			p.Kill()
		case <-ended:
		}
	}()
	last, err := p.lastReport()
	p.ended.Store(true)
	close(ended)

	exit := Exit{Code: last.Code, Signal: last.Signal, Message: last.Message, Hints: p.hints, Hits: p.limits.Hits()}
	if len(exit.Hits) > 0 && exit.Hits[0].Fatal {
		exit.Code = exitcode.Signalled(unix.SIGKILL)
	}
	if last.TmpFull {
		exit.Hits = append(exit.Hits, Hit{Limit: "tmp-size", Message: fmt.Sprintf(
			"/tmp, /dev/shm and the home directory are full (%d bytes together); raise --tmp-size", p.tmpSize)})
	}
	for _, change := range last.Changes {
		exit.Changes = append(exit.Changes, Change{Path: change.Path, Kind: change.Kind})
	}
	var outputErr error
	exit.Abandoned, outputErr = p.streams.Finish(p.abandon)
	if exit.Abandoned && exit.Code == 0 {
		// Without the sandbox's pipe, the command would still have been writing when the signal came.
		exit.Signal = cmp.Or(syscall.Signal(p.lateSignal.Load()), unix.SIGKILL)
		exit.Code = exitcode.Signalled(exit.Signal)
	}
	exit.Typed = p.streams.Console.Typed(exit.Signal)
	return exit, errors.Join(err, outputErr, p.review.save(last.Changes, p.files[pid1.FilePrivate], p.tmpSize))
}

func (p *Process) lastReport() (pid1.Exit, error) {
	for {
		report, err := initrpc.Expect[pid1.Report](p.control)
		switch {
		case report.Exit != nil:
			if report.Err != nil {
				return *report.Exit, report.Err
			}
			return *report.Exit, nil
		case report.Listing:
			p.ended.Store(true)
			continue
		case report.Stopped:
			p.commandStopped()
			continue
		}
		// The kernel lets init be reaped only after the rest of its namespace.
		p.killInit()
		<-p.reaped
		if report.Err != nil {
			return pid1.Exit{}, report.Err
		}
		select {
		case <-p.abandon:
			return pid1.Exit{Code: exitcode.Signalled(unix.SIGKILL)}, nil
		default:
			return pid1.Exit{}, fmt.Errorf("the sandbox's init was killed, and the command with it: %w", err)
		}
	}
}

// commandStopped suspends the run if the user asked for that. A command that
// stops itself must not stop the supervisor, which enforces its limits.
func (p *Process) commandStopped() {
	typed := p.streams.Console.TypedSuspend()
	switch {
	case p.suspending.Swap(false) || typed:
		p.send(unix.SIGSTOP, pid1.Everyone)
		p.streams.Console.Suspend(typed)
		p.send(unix.SIGCONT, pid1.Everyone)
	case p.streams.Console != nil: // nothing else could continue it
		p.send(unix.SIGCONT, pid1.Group)
	}
}

// Signal passes on a signal that the supervisor received. Those that a terminal
// sends go to the command's process group, as they would without a sandbox.
func (p *Process) Signal(signal syscall.Signal) {
	console := p.streams.Console
	switch {
	case !p.started.Load():
	case signal == unix.SIGKILL:
		p.Kill()
	case console != nil && (signal == unix.SIGWINCH || signal == unix.SIGCONT):
		console.Refresh()
	case p.ended.Load() && (signal == unix.SIGINT || signal == unix.SIGTERM || signal == unix.SIGHUP || signal == unix.SIGQUIT):
		p.lateSignal.CompareAndSwap(0, int32(signal))
		p.Kill()
	case signal == unix.SIGTSTP:
		p.suspending.Store(true)
		p.send(signal, pid1.Group)
	case signal == unix.SIGINT || signal == unix.SIGQUIT || signal == unix.SIGHUP || signal == unix.SIGWINCH:
		p.send(signal, pid1.Group)
	default:
		p.send(signal, pid1.Command)
	}
}

func (p *Process) send(signal syscall.Signal, target pid1.Target) {
	// If init is gone, so is the command, and Wait says so.
	_ = p.control.Send(pid1.Request{Signal: signal, Target: target})
}

// Ended reports whether the command's whole tree is dead.
func (p *Process) Ended() bool { return p.ended.Load() }

// Kill ends the command's whole tree.
func (p *Process) Kill() {
	if !p.started.Load() {
		p.killInit()
		return
	}
	time.AfterFunc(killPatience, func() {
		p.abandoned.Do(func() { close(p.abandon) })
		if !p.ended.Load() {
			p.killInit()
		}
	})
	p.send(unix.SIGKILL, pid1.Everyone)
}

// Close ends the sandbox and releases it. If Start was called, Wait must have returned.
func (p *Process) Close() error {
	if p.slowStart != nil {
		p.slowStart.Stop()
	}
	p.killInit()
	if p.streams != nil {
		p.streams.Close()
	}
	p.review.close()
	err := p.limits.Close()
	initrpc.CloseAll(append(p.files, p.pidfd))
	_ = p.gateway.Close()
	_ = p.control.Close()
	if !orphansAreReaped() {
		<-p.reaped
	}
	p.passOnInitStderr()
	return err
}
