// Package exec runs one command in its own namespaces, on a read-only root,
// under seccomp and limits. It is the half of package sandbox that is not the
// network; programs should use that one.
//
// The steps are Spawn, Prepare, Ready, Start, Wait and Close. They are apart so
// that init starts, and builds the root, while the caller sets up the network.
package exec

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/base/layout"
	"github.com/egressbox/egressbox/internal/base/plan"
	"github.com/egressbox/egressbox/internal/host/grants"
	"github.com/egressbox/egressbox/internal/host/hostfs"
	"github.com/egressbox/egressbox/internal/initrpc"
	"github.com/egressbox/egressbox/internal/runtime/limits"
	"github.com/egressbox/egressbox/internal/runtime/native/landlock"
	"github.com/egressbox/egressbox/internal/runtime/native/pid1"
	"github.com/egressbox/egressbox/internal/runtime/native/rootfs"
	"github.com/egressbox/egressbox/internal/runtime/native/seccomp"
	"github.com/egressbox/egressbox/internal/runtime/stdio"
	"github.com/egressbox/egressbox/policy"
)

// Without --tmp-size, the private directories get a quarter of the host's
// memory, up to this much: room for a large build, and no harm to the host.
const defaultTmpSize = 4 << 30

// A Process is a sandbox's init and, once started, its command.
type Process struct {
	config   *policy.Config
	identity identity
	limits   *limits.Enforcer
	streams  *stdio.Streams
	control  *initrpc.Conn
	gateway  *initrpc.Conn

	// spawned is closed once pid, pidfd and spawnErr are set.
	spawned, reaped chan struct{}
	pid             int
	pidfd           *os.File
	spawnErr        error
	initStderr      *os.File
	initStatus      unix.WaitStatus // set once reaped is closed
	slowStart       *time.Timer     // set by Prepare

	warn    func(string)
	watch   layout.Watch
	hints   []string
	hidden  hidden
	tmpSize int64
	review  *review
	// files came with init's first report.
	files []*os.File

	started, ended, suspending atomic.Bool
	// lateSignal is the first that asked for an end when only output was left.
	lateSignal atomic.Int32
	// abandon is closed when the run's output is no longer waited for.
	abandon   chan struct{}
	abandoned sync.Once
}

// A Spec is what a run needs beyond its policy.
type Spec struct {
	Grants *grants.Set
	// Programs are those whose toolchains are shown.
	Programs []string
	// Files are put in the root, and Env is added to the environment.
	Files map[string][]byte
	Env   []string
	// Protected host files stay read-only under a writable grant. Secret ones are hidden.
	Protected, Secret []string
	Notice            func(string)
	// Warn is told what may change the run's result, or weakens a limit.
	Warn func(string)
}

// Spawn starts init in new namespaces, without waiting for it. streams are the
// caller's standard three, and may be nil.
func Spawn(cfg *policy.Config, streams [3]*os.File) (_ *Process, err error) {
	p := &Process{config: cfg, spawned: make(chan struct{}), reaped: make(chan struct{}), abandon: make(chan struct{})}
	if p.identity, err = resolveIdentity(cfg.User); err != nil {
		return nil, err
	}
	p.limits, err = limits.New(limits.Limits{
		CPUTime: cfg.CPUTime, Memory: int64(cfg.Memory), CPUs: cfg.CPUs, PIDs: cfg.PIDs, OpenFiles: cfg.OpenFiles,
		HostRoot: p.identity.UID == 0,
	})
	if err != nil {
		return nil, err
	}
	ends := make([]*os.File, 2)
	if p.control, ends[0], err = initrpc.Pair(); err != nil {
		return nil, errors.Join(err, p.limits.Close())
	}
	if p.gateway, ends[1], err = initrpc.Pair(); err != nil {
		return nil, errors.Join(err, p.limits.Close(), p.control.Close(), ends[0].Close())
	}
	// Init's start is the longest step, so it gets this processor, and the rest another.
	running := make(chan struct{})
	go p.runInit(ends, running)
	<-running
	if p.streams, err = stdio.Open(streams); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// Gateway returns the connection to init's half of the network.
func (p *Process) Gateway() (*initrpc.Conn, error) {
	<-p.spawned
	return p.gateway, p.spawnErr
}

// Printing calls print, which may write lines to the caller's terminal.
func (p *Process) Printing(print func()) { p.streams.Console.Printing(print) }

// Prepare plans the root and has init build it.
func (p *Process) Prepare(spec Spec) error {
	p.slowStart = time.AfterFunc(takeOverPatience, func() { p.warnIfInitialising(spec.Warn) })
	setup := pid1.Setup{
		Joins: len(p.limits.JoinFiles()), Streams: p.streams.Kinds,
		UID: p.identity.UID, GID: p.identity.GID, Rlimits: p.limits.Rlimits(),
		Filter: seccomp.Default(), // made here, while init is still starting
	}
	if name := p.config.Seccomp; name != "" {
		path, err := spec.Grants.Source(name)
		if err != nil {
			return fmt.Errorf("--seccomp %s: %w", name, err)
		}
		if setup.Profile, setup.Pass, err = loadProfile(name); err != nil {
			return err
		}
		spec.Protected = append(spec.Protected, path)
	}
	if binary, err := os.Executable(); err == nil {
		spec.Protected = append(spec.Protected, binary)
	} else if hostfs.Unsure(err) {
		return err
	}
	socketsGuarded, err := landlock.GuardsSockets()
	if err != nil {
		return err
	}
	planned, err := layout.New(layout.Request{
		Grants: spec.Grants, Workdir: cmp.Or(p.config.Workdir, spec.Grants.ScratchDest), Args: p.config.Command, Programs: spec.Programs,
		Env: p.config.Env, Extra: spec.Env, Files: spec.Files,
		Protected: spec.Protected, Secret: spec.Secret, User: p.identity.User, SocketsGuarded: socketsGuarded,
	})
	if err != nil {
		return err
	}
	if name := p.config.OverlaySave; name != "" {
		if p.review, err = newReview(name, spec.Grants); err != nil {
			return fmt.Errorf("--overlay-save %s: %w", name, err)
		}
	}
	for _, notice := range planned.Notices {
		spec.Notice(notice)
	}
	p.warn, p.watch = spec.Warn, planned.Watch
	for _, warning := range slices.Concat(planned.Warnings, p.limits.Notices()) {
		p.warn(warning)
	}
	p.hints, p.tmpSize = planned.Hints, tmpSize(p.config)
	p.hidden = hidden{planned.StandIns, planned.Indexes}
	setup.Plan = plan.Plan{Entries: planned.Entries, TmpSize: p.tmpSize, HostRoot: p.identity.UID == 0, SocketsGuarded: socketsGuarded}
	setup.Workdir, setup.Env = planned.Workdir, planned.Env

	var trees []*os.File
	if p.identity.other {
		if setup.Trees, trees, err = openTrees(planned.Entries, p.identity); err != nil {
			return err
		}
	}
	defer initrpc.CloseAll(trees)
	defer p.streams.CloseEnds()
	defer p.limits.Sweep() // while init starts
	setup.Files = slices.Concat(trees, p.limits.JoinFiles(), p.streams.Ends)
	// If init has failed already, Ready says why.
	if err := p.control.Send(setup); !errors.Is(err, unix.EPIPE) && !errors.Is(err, unix.ECONNRESET) {
		return err
	}
	return nil
}

// Ready waits until the root is built.
func (p *Process) Ready() (err error) {
	if <-p.spawned; p.spawnErr != nil {
		return p.spawnErr
	}
	report, err := initrpc.Expect[pid1.Report](p.control)
	if err != nil {
		return p.explainEarlyEnd(err)
	}
	p.files = report.Files
	if report.Err != nil {
		return report.Err
	}
	leftOut, err := rootfs.LeftOut(p.files[pid1.FilePrivate])
	if leftOut != "" {
		p.warn(leftOut)
	}
	return err
}

func tmpSize(cfg *policy.Config) int64 {
	if cfg.TmpSize != 0 {
		return int64(cfg.TmpSize)
	}
	var host unix.Sysinfo_t
	if unix.Sysinfo(&host) != nil {
		return defaultTmpSize
	}
	return min(defaultTmpSize, int64(host.Totalram)*int64(host.Unit)/4)
}
