package sandbox

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/egressbox/egressbox/exec"
	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/exitcode"
)

// A Command is what a sandbox runs.
type Command struct {
	Args []string
	// Files are written first. Their paths must lie in the sandbox's private
	// directories: /tmp, /dev/shm or /home/sandbox.
	Files map[string][]byte
	// Timeout applies if it is shorter than the policy's. Zero is unset.
	Timeout time.Duration
}

// A Result is how a run ended.
type Result struct {
	// ExitCode is the command's own, or 128+N for signal N, 124 for a timeout, 125
	// if the sandbox failed, 126 if it is not executable and 127 if it is not found.
	// A 0 also becomes 125 if data was lost or spoiled, and Notify is then told how.
	ExitCode int
	// Signal is N if ExitCode is 128+N because that signal killed the command. It
	// is 0 if the command exited, even with such a status.
	Signal syscall.Signal
	// SignalTyped is set if Signal's key, such as Ctrl-C, was typed while the
	// terminal was in raw mode. No process outside the sandbox has then got the signal.
	SignalTyped bool
	// Limit is the flag, without dashes, of the limit that ended the run.
	Limit string
	// Blocked lists the refused destinations.
	Blocked []string
	Changes []Change
}

// Start starts the command. Its time counts from now.
func (s *Sandbox) Start(command Command) error {
	if len(command.Args) == 0 {
		return errors.New("no command to run; put one after --, or set command in the policy file")
	}
	if command.Timeout < 0 {
		return fmt.Errorf("the command's timeout is negative (%v); give one above zero, or zero for the policy's", command.Timeout)
	}
	if s.started.Swap(true) {
		return errors.New("a sandbox runs one command, once")
	}
	timeout := s.config.Timeout
	if command.Timeout > 0 && (timeout == 0 || command.Timeout < timeout) {
		timeout = command.Timeout
	}
	s.recorder.Record(Event{Event: audit.Start, Program: command.Args[0]})
	var err error
	select {
	case err = <-s.recorder.Failed():
	default:
		err = s.process.Start(command.Args, command.Files)
	}
	if err != nil {
		_ = s.network.Close(nil) // nothing has been sent
		s.finish(exec.Exit{}, err)
		return err
	}
	go func() { s.finish(s.supervise(timeout)) }()
	return nil
}

// supervise waits for the command and for the delivery of what it has sent. It ends
// both when the time is up or the log cannot be written.
func (s *Sandbox) supervise(timeout time.Duration) (exec.Exit, error) {
	var expired <-chan time.Time
	if timeout > 0 {
		timer := time.NewTimer(timeout)
		defer timer.Stop()
		expired = timer.C
	}
	var due, interrupted bool
	ended, watched := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(watched)
		select {
		case <-expired:
			due, interrupted = true, !s.process.Ended()
			s.Kill()
		case <-s.recorder.Failed(): //nolint:errcheck // the recorder's Close returns it
			s.Kill()
		case <-ended:
		}
	}()
	exit, err := s.process.Wait()
	if exit.Typed || exit.Code != 0 && s.drain.interrupted.Load() {
		s.drain.hurry()
	}
	undelivered := s.network.Close(s.drain.giveUp)
	close(ended)
	<-watched
	if exit.Abandoned {
		s.recorder.Warn("the rest of the command's output was dropped, as nothing was reading it")
	}
	if outdated := s.process.Outdated(); outdated != "" {
		s.recorder.Warn(outdated)
	}
	if interrupted || due && (exit.Abandoned || undelivered != nil) {
		hit := exec.Hit{Limit: "timeout", Fatal: true, Message: fmt.Sprintf("timeout: the run was ended after %v (--timeout)", timeout)}
		exit.Code, exit.Hits = exitcode.Timeout, append([]exec.Hit{hit}, exit.Hits...)
	}
	s.tellHiddenUse(&exit)
	if undelivered != nil && exit.Code == 0 { // any other status says more
		exit.Code = exitcode.Failed
		s.recorder.Warn(undelivered.Error())
	}
	return exit, withRemedy(err)
}

// finish tells how the run ended, after all that the network has to tell.
func (s *Sandbox) finish(exit exec.Exit, err error) {
	defer close(s.done)
	s.result = Result{ExitCode: exit.Code, Changes: exit.Changes}
	if err != nil {
		s.result.ExitCode = exitcode.Failed
	}
	for _, hit := range exit.Hits {
		if hit.Fatal && s.result.Limit == "" {
			s.result.Limit = hit.Limit
		}
		s.recorder.Record(Event{Event: audit.Limit, Limit: hit.Limit, Reason: hit.Message})
	}
	// Hints are about hidden files and closed ports, which do not explain a stop.
	stopped := slices.ContainsFunc([]syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGKILL}, func(signal syscall.Signal) bool {
		return exit.Code == exitcode.Signalled(signal)
	})
	if exit.Code != 0 && !stopped && s.result.Limit == "" {
		for _, hint := range slices.Concat(exit.Hints, s.network.Hints()) {
			s.recorder.Notice(hint, hint)
		}
	}
	if exit.Message != "" {
		s.notify(audit.Escape(exit.Message))
	}
	s.recorder.Record(Event{Event: audit.Exit, ExitCode: s.result.ExitCode})
	s.result.Blocked = s.recorder.Blocked()
	if s.err = errors.Join(err, s.recorder.Close()); s.err != nil {
		s.result.ExitCode = exitcode.Failed
	}
	if exit.Signal != 0 && s.result.ExitCode == exitcode.Signalled(exit.Signal) {
		s.result.Signal, s.result.SignalTyped = exit.Signal, exit.Typed
	}
}

// Wait waits until the command's whole tree is dead and its output is passed on,
// over the network too. An error means that the sandbox failed, not the command.
func (s *Sandbox) Wait() (Result, error) {
	if !s.started.Load() {
		return Result{ExitCode: exitcode.Failed}, errors.New("the sandbox was not started")
	}
	<-s.done
	return s.result, s.err
}

// Signal passes a signal to the command. SIGINT, SIGQUIT, SIGHUP and SIGTSTP go
// to its process group, as they do from a terminal. If SIGTSTP stops the
// command, the calling process stops too.
func (s *Sandbox) Signal(signal syscall.Signal) {
	switch signal {
	case syscall.SIGKILL:
		s.drain.hurry()
	case syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT:
		s.drain.interrupted.Store(true)
		if s.process.Ended() {
			s.drain.hurry()
		}
	}
	s.process.Signal(signal)
}

// Kill ends the command's whole tree.
func (s *Sandbox) Kill() {
	s.drain.hurry()
	s.process.Kill()
}
