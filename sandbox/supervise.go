package sandbox

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/egressbox/egressbox/exec"
	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/exitcode"
	"github.com/egressbox/egressbox/internal/runtime"
	"github.com/egressbox/egressbox/internal/runtime/stdio"
)

// A Change is a host path that a command added, changed or deleted under an overlay.
type Change = exec.Change

// A Result is how a Sandbox's run, or a whole Session, ended.
type Result struct {
	// ExitCode is the command's own, or 128+N for signal N, 124 for a timeout, 125
	// if the sandbox failed, 126 if it is not executable and 127 if it is not found.
	// A 0 also becomes 125 if data was lost or spoiled, and Notify is then told how.
	// Under FailOnBlock, a 0 becomes 123 if anything was refused.
	//
	// A Session has no command of its own, and counts as one that has exited 0.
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
	// Usage is that of a Sandbox's command, and of all that it started.
	Usage Usage
}

// startMain starts a Sandbox's command, and with it the session's time.
func (s *Session) startMain(command Command) error {
	timeout := s.config.Timeout
	if command.Timeout > 0 && (timeout == 0 || command.Timeout < timeout) {
		timeout = command.Timeout
	}
	s.tellIfLogIsShared()
	s.watchGitConfig(command.Args)
	err := s.record(s.startEvent(command.Args[0]))
	if err == nil {
		err = s.main.Start(command.program())
	}
	if err != nil {
		s.failToStart(err)
		return err
	}
	go s.supervise(timeout)
	return nil
}

func (s *Session) startEvent(program string) Event {
	event := Event{Event: audit.Start, Program: program, Snapshot: s.config.From}
	if image := s.stored.Image(); image != nil {
		event.Image, event.ImageID = image.Name, image.ID
	}
	return event
}

func (s *Session) failToStart(cause error) {
	_ = s.network.Close(nil) // nothing has been sent
	s.finish(runtime.Exit{}, cause)
}

// supervise waits for the session's end, and for the delivery of what its commands have sent.
// It brings both to an end when the time is up or the log cannot be written.
func (s *Session) supervise(timeout time.Duration) {
	stopWatching := s.watch(timeout)
	go s.keepProtected()
	exit, err := s.awaitCommands()
	if exit.Typed || exit.Code != 0 && s.drain.interrupted.Load() {
		s.drain.hurry()
	}
	undelivered := s.network.Close(s.drain.giveUp)
	due := stopWatching()

	if exit.Abandoned {
		s.recorder.Warn(stdio.AbandonedWarning)
	}
	if outdated := s.box.Outdated(); outdated != "" {
		s.recorder.Warn(outdated)
	}
	s.protect()
	spoiledBefore := s.findings.spoilings()
	s.tellHiddenUse()
	if s.timedOut.Load() || due && (exit.Abandoned || undelivered != nil) {
		s.result.Limit, exit.Code = LimitTimeout, exitcode.Timeout
		s.recorder.Record(Event{Event: audit.Limit, Limit: LimitTimeout, Reason: fmt.Sprintf("timeout: the run was ended after %v (--timeout)", timeout)})
	}
	if fatal := s.tellLimits(); fatal != "" && s.result.Limit == "" {
		s.result.Limit, exit.Code = fatal, exitcode.Signalled(syscall.SIGKILL)
	}
	s.loss = undelivered
	spoiled := s.findings.spoilings() > spoiledBefore
	if spoiled {
		s.loss = errors.Join(errSpoiled, undelivered)
	}
	switch {
	case exit.Code != 0: // any other status says more
	case spoiled:
		exit.Code = exitcode.Failed
	case undelivered != nil:
		exit.Code = exitcode.Failed
		s.recorder.Warn(undelivered.Error())
	}
	s.finish(exit, withRemedy(err))
}

// watch kills the session when the time is up or the log has failed. The function
// that it returns ends the watch, and reports whether the time was up.
func (s *Session) watch(timeout time.Duration) (stop func() (due bool)) {
	var expired <-chan time.Time
	if timeout > 0 {
		expired = time.After(timeout)
	}
	stopped, due := make(chan struct{}), make(chan bool, 1)
	go func() {
		defer close(due)
		select {
		case <-expired:
			s.timedOut.Store(!s.commandsEnded())
			due <- true
			s.Kill()
		case <-s.recorder.Failed(): //nolint:errcheck // the recorder's Close returns it
			s.Kill()
		case <-stopped:
		}
	}()
	return func() bool {
		close(stopped)
		return <-due
	}
}

// commandsEnded reports whether only delivery is left.
func (s *Session) commandsEnded() bool {
	if s.main != nil {
		return s.main.Ended()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ended
}

// awaitCommands waits until every process is dead and its output is passed on. It returns the main command's exit.
func (s *Session) awaitCommands() (exit runtime.Exit, err error) {
	if s.main != nil {
		exit, err = s.main.Wait()
	}
	changes, boxErr := s.box.Wait()
	for _, change := range changes {
		s.result.Changes = append(s.result.Changes, Change(change))
	}
	s.stopAdmitting()
	s.running.Wait()
	return exit, joinNew(err, boxErr)
}

// joinNew joins two errors of which the second may repeat the first.
func joinNew(first, second error) error {
	if second == nil || first != nil && strings.Contains(first.Error(), second.Error()) {
		return first
	}
	return errors.Join(first, second)
}

// finish tells how the session ended, after all that the network has to tell.
func (s *Session) finish(exit runtime.Exit, err error) {
	defer close(s.done)
	s.result.ExitCode, s.result.Usage = exit.Code, Usage(exit.Usage)
	if err != nil {
		s.result.ExitCode = exitcode.Failed
	}
	if s.main != nil && s.result.Limit == "" {
		s.tellWhyFailed(nil, exit)
	}
	if s.result.ExitCode == 0 {
		s.result.ExitCode = s.statusOfSuccess(hearing{})
	}
	s.recorder.Record(Event{Event: audit.Exit, ExitCode: s.result.ExitCode})
	s.result.Blocked = s.recorder.Blocked()
	s.err = joinNew(err, s.recorder.Close())
	if s.err != nil {
		s.result.ExitCode = exitcode.Failed
	}
	if exit.Signal != 0 && s.result.ExitCode == exitcode.Signalled(exit.Signal) {
		s.result.Signal, s.result.SignalTyped = exit.Signal, exit.Typed
	}
}
