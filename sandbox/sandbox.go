package sandbox

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/egressbox/egressbox/internal/exitcode"
	"github.com/egressbox/egressbox/internal/runtime"
	"github.com/egressbox/egressbox/policy"
)

// Options are the settings of a Sandbox that are not policy.
type Options struct {
	// The command's standard streams. Nil is /dev/null. The command gets copies
	// of the bytes, never these descriptors, and the sandbox does not close them.
	Stdin, Stdout, Stderr *os.File
	// StreamClosed is called with 0, 1 or 2 if that stream is a pipe or a socket,
	// and the command is done with it but runs on. The process at the far end gets
	// its end of file, or EPIPE, only once the caller has closed its own file too.
	StreamClosed func(stream int)
	// Programs are those whose toolchains are shown. The default is the policy's
	// command. One that does not exist is ignored.
	Programs []string
	// Notify shows a line to a person: a refusal, a limit, a hint.
	Notify func(string)
	// Observe sees every event. It may be called from many goroutines at once, and what
	// the event is about waits for it. It may call Reload, Signal and Kill, but not Wait or Close.
	Observe func(Event)
	// Ask is called for each connection that no rule covers, which waits meanwhile. Setting it turns the
	// policy's Ask on. Each call has a goroutine of its own, and its ctx is done once the question is
	// over: after 60 s, by another answer, or with the session. Anything but AnswerOnce and AnswerSession refuses.
	Ask func(ctx context.Context, question Question) Answer
	// ControlName is for a program that serves the control socket under that name, as egressbox does.
	// Hints then give the egressbox allow command in place of a flag.
	ControlName string
	// Learn lets any name through, as if it had an exact rule.
	Learn bool
	// DirectScratch refuses a scratch directory with any symlink on the way to
	// it. It is for a path that comes from a request.
	DirectScratch bool
}

// A Sandbox runs one command, once. It is a Session that ends with that command.
type Sandbox struct {
	session *Session
	started atomic.Bool

	closing  sync.Once
	closeErr error
}

// New makes a sandbox ready, with every protection in place, or fails with the
// cause and, where it knows one, the remedy. The caller must Close it.
// It fetches the policy's image if the store lacks it.
func New(cfg *policy.Config, opts Options) (*Sandbox, error) {
	use := runtime.OneCommand
	if cfg.Name != "" {
		use = runtime.MainWithGuests
	}
	session, err := open(context.Background(), cfg, opts, use)
	if err != nil {
		return nil, err
	}
	return &Sandbox{session: session}, nil
}

// Stale reports whether a sandbox that New made now would differ from this one, because the
// host's files have changed. It is for a sandbox that was made ahead: ask just before Start,
// and replace a stale one. That would show a directory that is gone, or fail to hide a new .env file.
func (s *Sandbox) Stale() bool { return s.started.Load() || s.session.stale(s.session.asked) }

// Refit is Stale for a policy that was not known in full when the sandbox was made. It reports whether New
// would make just this sandbox for cfg. If so, the sandbox takes cfg's command, environment and timeout.
func (s *Sandbox) Refit(cfg *policy.Config) bool { return !s.started.Load() && s.session.refit(cfg) }

// Session returns the session in which the command runs. It may be used once Start has succeeded.
// It takes more commands only if the policy has a Name. They are killed when the first one ends.
func (s *Sandbox) Session() *Session { return s.session }

// Start starts the command. Its time counts from now. Its streams are those of the Options.
//
// On an image, the Args follow its entrypoint unless the policy has NoEntrypoint, and their default is its command.
func (s *Sandbox) Start(command Command) error {
	command.Args = s.session.commandInImage(command.Args)
	if len(command.Args) == 0 {
		return errors.New("no command to run; put one after --, or set command in the policy file")
	}
	if err := command.check(); err != nil {
		return err
	}
	if command.Stdin != nil || command.Stdout != nil || command.Stderr != nil || command.Terminal != nil || command.Notify != nil {
		return errors.New("a Sandbox takes its streams from the Options, and not from the Command; to give a Command its own, use a Session")
	}
	if s.started.Swap(true) {
		return errors.New("a sandbox runs one command, once")
	}
	return s.session.startMain(command)
}

// Wait waits until the command's whole tree is dead and its output is passed on,
// over the network too. An error means that the sandbox failed, not the command.
func (s *Sandbox) Wait() (Result, error) {
	if !s.started.Load() {
		return Result{ExitCode: exitcode.Failed}, errors.New("the sandbox was not started")
	}
	return s.session.Wait()
}

// Signal passes a signal to the command. SIGINT, SIGQUIT, SIGHUP and SIGTSTP go
// to its process group, as they do from a terminal. If SIGTSTP stops the
// command, the calling process stops too.
func (s *Sandbox) Signal(signal syscall.Signal) {
	main, drain := s.session.main, &s.session.drain
	switch {
	case signal == syscall.SIGKILL:
		drain.hurry()
	case runtime.AsksToEnd(signal):
		drain.interrupted.Store(true)
		if main.Ended() {
			drain.hurry()
		}
	}
	main.Signal(signal)
}

// Kill ends the command's whole tree.
func (s *Sandbox) Kill() { s.session.Kill() }

// Reload is [Session.Reload].
func (s *Sandbox) Reload(cfg *policy.Config) error { return s.session.Reload(cfg) }

// ReloadFailed is [Session.ReloadFailed].
func (s *Sandbox) ReloadFailed(cause error) { s.session.ReloadFailed(cause) }

// Stats returns the run's totals so far.
func (s *Sandbox) Stats() Stats { return s.session.Stats() }

// Close kills the command if it still runs, and releases the sandbox.
func (s *Sandbox) Close() error {
	s.closing.Do(func() {
		if !s.started.Swap(true) {
			s.closeErr = s.session.discard()
			return
		}
		select {
		case <-s.session.done:
		default:
			s.Kill()
			<-s.session.done
		}
		s.closeErr = s.session.release()
	})
	return s.closeErr
}
