// Package sandbox runs a command so that it reaches only the destinations named,
// writes only where it is told, and sees none of the caller's secrets.
//
//	box, err := sandbox.New(cfg, sandbox.Options{Stdout: os.Stdout, Stderr: os.Stderr})
//	if err != nil {
//		return err
//	}
//	defer box.Close()
//	if err := box.Start(sandbox.Command{Args: cfg.Command}); err != nil {
//		return err
//	}
//	result, err := box.Wait()
//
// The sandbox's init is the calling program, started again. It takes over during
// package initialisation, so the program's main needs no change. Go may run the
// initialisers of other packages first: outside the sandbox's root, with no
// environment, no arguments and no network. To keep a package's initialisers from
// running there, have it import this one, if only as _. Those of package main never do.
//
// Under sudo, New makes the whole process act as the invoker.
package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"

	"github.com/egressbox/egressbox/exec"
	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/egress"
	"github.com/egressbox/egressbox/internal/egress/intercept"
	"github.com/egressbox/egressbox/internal/host/doctor"
	"github.com/egressbox/egressbox/internal/host/grants"
	"github.com/egressbox/egressbox/internal/host/hostfs"
	"github.com/egressbox/egressbox/internal/host/privilege"
	"github.com/egressbox/egressbox/policy"
)

// A Change is a host path that the command added, changed or deleted under an overlay.
type Change = exec.Change

// Options are the settings of a run that are not policy.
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
	// Learn lets any name through, as if it had an exact rule.
	Learn bool
	// DirectScratch refuses a scratch directory with any symlink on the way to
	// it. It is for a path that comes from a request.
	DirectScratch bool
}

// A Sandbox runs one command, once.
type Sandbox struct {
	config   *policy.Config
	options  Options
	grants   *grants.Set
	process  *exec.Process
	network  *egress.Network
	recorder *audit.Recorder
	drain    drain

	started atomic.Bool
	// done is closed once result and err are set.
	done   chan struct{}
	result Result
	err    error

	closing  sync.Once
	closeErr error
}

// New makes a sandbox ready, with every protection in place, or fails with the
// cause and, where it knows one, the remedy. The caller must Close it.
func New(cfg *policy.Config, opts Options) (*Sandbox, error) {
	if err := privilege.DropToInvoker(); err != nil {
		return nil, err
	}
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	cfg = new(*cfg) // Reload compares with this, and the caller may reuse its own
	process, err := exec.Spawn(cfg, [3]*os.File{opts.Stdin, opts.Stdout, opts.Stderr})
	if err != nil {
		return nil, err
	}
	process.OnStreamClosed(opts.StreamClosed)
	s := &Sandbox{config: cfg, options: opts, process: process, done: make(chan struct{})}
	s.drain.giveUp = make(chan struct{})
	if err = s.prepare(); err == nil {
		err = withRemedy(s.connect())
	}
	if err != nil {
		_ = s.Close() // err is the cause
		if errors.Is(err, fs.ErrPermission) && privilege.Sudo() {
			err = fmt.Errorf("%w (under sudo, paths are opened as the invoker, uid %d; unset SUDO_UID to act as root)", err, os.Geteuid())
		}
		return nil, err
	}
	return s, nil
}

// prepare does what needs no answer from init. Its errors are the user's to fix.
func (s *Sandbox) prepare() (err error) {
	if s.grants, err = grants.New(s.config, s.options.DirectScratch); err != nil {
		return err
	}
	spec := exec.Spec{Grants: s.grants, Programs: s.options.Programs}
	if spec.Secret, err = secretPaths(s.config); err != nil {
		return err
	}
	if spec.Programs == nil {
		spec.Programs = s.config.Command[:min(1, len(s.config.Command))]
	}
	for _, name := range s.config.Sources {
		path, err := s.grants.Source(name)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		spec.Protected = append(spec.Protected, path)
	}
	log, err := s.openRecorder()
	if err != nil {
		return err
	}
	if log != "" {
		spec.Protected = append(spec.Protected, log)
	}
	spec.Notice = func(text string) { s.recorder.Notice(text, text) }
	spec.Warn = s.recorder.Warn
	if s.network, err = egress.New(s.config, egress.Options{Recorder: s.recorder, Learn: s.options.Learn}); err != nil {
		return err
	}
	spec.Files, spec.Env = s.network.Inside()
	return s.process.Prepare(spec)
}

// connect waits for the network and the root. Its errors are the host's.
func (s *Sandbox) connect() error {
	gateway, err := s.process.Gateway()
	if err != nil {
		return err
	}
	networkErr := s.network.Connect(gateway)
	// If init has failed, that is why the network did.
	if err := s.process.Ready(); err != nil {
		return err
	}
	return networkErr
}

func withRemedy(err error) error {
	if err == nil {
		return nil
	}
	if remedy := doctor.Remedy(err); remedy != "" {
		return fmt.Errorf("%w; %s", err, remedy)
	}
	return err
}

// openRecorder returns the audit log's path, if it has one.
func (s *Sandbox) openRecorder() (path string, err error) {
	options := audit.Options{
		Name: s.config.Name, Journal: s.config.Audit == policy.AuditJournal, Quiet: s.config.Quiet,
		Notify: s.notify, Observe: s.options.Observe,
	}
	if name := s.config.Audit; name != "" && !options.Journal {
		options.Open = func() (*os.File, error) {
			if path != "" && s.grants.CanWrite(path) {
				return nil, fmt.Errorf("%s was moved away, and a new log under a writable grant could not be protected; keep it elsewhere", name)
			}
			file, real, err := s.grants.OpenLog(name)
			path = real
			return file, err
		}
	}
	s.recorder, err = audit.New(options)
	return path, err
}

func (s *Sandbox) notify(line string) {
	if s.options.Notify != nil {
		s.process.Printing(func() { s.options.Notify(line) })
	}
}

// secretPaths are where the values of --secret, and a unit's other credentials, are kept.
func secretPaths(cfg *policy.Config) (paths []string, err error) {
	for _, name := range append(intercept.SecretFiles(cfg), os.Getenv("CREDENTIALS_DIRECTORY")) {
		if path, err := hostfs.Resolve(name); name != "" && err == nil {
			paths = append(paths, path.Real)
		} else if name != "" && hostfs.Unsure(err) {
			return nil, err
		}
	}
	return paths, nil
}

// Stats returns the run's totals so far.
func (s *Sandbox) Stats() Stats { return s.recorder.Stats() }

// Close kills the command if it still runs, and releases the sandbox.
func (s *Sandbox) Close() error {
	s.closing.Do(func() {
		if s.started.Swap(true) {
			select {
			case <-s.done:
			default:
				s.Kill()
				<-s.done
			}
		} else {
			s.err = errors.New("the sandbox was closed before it was started")
			close(s.done)
			if s.network != nil {
				_ = s.network.Close(nil) // nothing has been sent
			}
			if s.recorder != nil {
				s.closeErr = s.recorder.Close()
			}
		}
		s.closeErr = errors.Join(s.closeErr, s.process.Close())
	})
	return s.closeErr
}
