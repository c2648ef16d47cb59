// Package exec runs one command in its own namespaces, on a read-only root, with no
// way out to the network. Its arguments include types that only this module can make.
//
// Use package sandbox instead. Of this package, only Change is still part of that API.
package exec

import (
	"errors"
	"os"
	"syscall"

	"github.com/egressbox/egressbox/internal/base"
	"github.com/egressbox/egressbox/internal/exitcode"
	"github.com/egressbox/egressbox/internal/host/grants"
	"github.com/egressbox/egressbox/internal/initrpc"
	"github.com/egressbox/egressbox/internal/runtime"
	"github.com/egressbox/egressbox/internal/runtime/limits"
	"github.com/egressbox/egressbox/internal/runtime/native"
	"github.com/egressbox/egressbox/internal/runtime/stdio"
	"github.com/egressbox/egressbox/policy"
)

// A Change is a host path that a command added, changed or deleted under --overlay.
type Change struct {
	Path string `json:"path"`
	Kind string `json:"kind"` // "added", "changed" or "deleted"
}

// A Hit is a limit that the command ran into. A Fatal one ended the run.
//
// Deprecated: see sandbox.Result's Limit, and the events of kind sandbox.EventLimit.
type Hit = limits.Hit

// An Exit is how a command ended.
//
// Deprecated: use sandbox.Result.
type Exit struct {
	Code int
	// Message says why the command could not be run, with code 126 or 127.
	Message string
	// Hints name what the sandbox withheld, for when the command has failed.
	Hints   []string
	Hits    []Hit
	Changes []Change
	// Abandoned is set if output was dropped after Kill, because its reader had stalled.
	Abandoned bool
}

// A Spec is what a run needs beyond its policy.
//
// Deprecated: use sandbox.Options.
type Spec struct {
	// Grants may be nil, for those of the policy.
	Grants *grants.Set
	// Programs are those whose toolchains are shown.
	Programs []string
	// Files are put in the root, and Env is added to the environment.
	Files map[string][]byte
	Env   []string
	// Protected host files stay read-only under a writable grant. Secret ones are hidden.
	Protected, Secret []string
	Notice            func(string)
}

// A Process is a sandbox and its one command. The steps are Spawn, Prepare, Ready, Start, Wait and Close.
//
// Deprecated: use sandbox.Sandbox.
type Process struct {
	config  *policy.Config
	box     *runtime.Box
	streams *stdio.Streams
	job     *runtime.Job // nil until Prepare
}

// Spawn starts init in new namespaces, without waiting for it. streams are the
// caller's standard three, and may be nil.
//
// Deprecated: use sandbox.New.
func Spawn(cfg *policy.Config, streams [3]*os.File) (_ *Process, err error) {
	p := &Process{config: cfg}
	if p.box, err = runtime.Spawn(native.Runtime{}, cfg, runtime.OneCommand); err != nil {
		return nil, err
	}
	if p.streams, err = stdio.Open(streams); err != nil {
		return nil, errors.Join(err, p.box.Close())
	}
	return p, nil
}

// Gateway returns the connection to init's half of the network.
func (p *Process) Gateway() (*initrpc.Conn, error) { return p.box.Gateway() }

// Printing calls print, which may write lines to the caller's terminal.
func (p *Process) Printing(print func()) { p.streams.Console.Printing(print) }

// Prepare plans the root and has init build it.
func (p *Process) Prepare(spec Spec) (err error) {
	if spec.Grants == nil {
		if spec.Grants, err = grants.New(p.config, false); err != nil {
			return err
		}
	}
	if spec.Notice == nil {
		spec.Notice = func(string) {}
	}
	request := base.Request{
		Grants: spec.Grants, Programs: spec.Programs, Files: spec.Files, Env: spec.Env, Protected: spec.Protected, Secret: spec.Secret,
	}
	if err := p.box.Prepare(runtime.Spec{Base: base.Host{}, Request: request, Notice: spec.Notice, Warn: spec.Notice}); err != nil {
		return err
	}
	p.job, err = p.box.Fork(p.streams, runtime.Main)
	return err
}

// Ready waits until the root is built.
func (p *Process) Ready() error {
	if err := p.box.Ready(); err != nil {
		return err
	}
	return p.job.Ready()
}

// Start runs the command, after writing files in the sandbox's private directories.
func (p *Process) Start(args []string, files map[string][]byte) error {
	return p.job.Start(runtime.Program{Args: args, Files: files})
}

// Wait enforces the limits until the command's whole tree is dead and its output passed on.
func (p *Process) Wait() (Exit, error) {
	ended, jobErr := p.job.Wait()
	changes, boxErr := p.box.Wait()
	exit := Exit{Code: ended.Code, Message: ended.Message, Hints: p.box.Hints(), Hits: p.box.Hits(), Abandoned: ended.Abandoned}
	if len(exit.Hits) > 0 && exit.Hits[0].Fatal {
		exit.Code = exitcode.Signalled(syscall.SIGKILL)
	}
	for _, change := range changes {
		exit.Changes = append(exit.Changes, Change(change))
	}
	return exit, errors.Join(jobErr, boxErr)
}

// Signal passes on a signal that the supervisor received.
func (p *Process) Signal(signal syscall.Signal) {
	if p.job != nil {
		p.job.Signal(signal)
	}
}

// Ended reports whether the command's whole tree is dead.
func (p *Process) Ended() bool { return p.job != nil && p.job.Ended() }

// Kill ends the command's whole tree.
func (p *Process) Kill() { p.box.Kill() }

// Close ends the sandbox and releases it. If Start was called, Wait must have returned.
func (p *Process) Close() error {
	if p.job != nil {
		p.job.Close()
	} else {
		p.streams.Close()
	}
	return p.box.Close()
}

// Preview returns the toolchain paths that a run of cfg would show, or what it would find wrong with
// the user, the seccomp profile or the files. granted may be nil, for the grants of cfg.
//
// Deprecated: run egressbox check.
func Preview(cfg *policy.Config, granted *grants.Set) (toolchains []string, err error) {
	if granted == nil {
		if granted, err = grants.Preview(cfg); err != nil {
			return nil, err
		}
	}
	return runtime.Preview(native.Runtime{}, base.Request{Config: cfg, Grants: granted})
}
