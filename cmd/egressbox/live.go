package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/egressbox/egressbox/internal/cli/control"
	"github.com/egressbox/egressbox/internal/cli/sdnotify"
	"github.com/egressbox/egressbox/internal/cli/steer"
	"github.com/egressbox/egressbox/internal/exitcode"
	"github.com/egressbox/egressbox/policy"
	"github.com/egressbox/egressbox/sandbox"
)

// A liveRun stands for a run or a session towards the control socket and systemd.
type liveRun struct {
	load    func() (*policy.Config, error) // nil if the policy cannot be read again
	manager sdnotify.Manager
	server  *control.Server // nil without --name
	swept   sync.WaitGroup

	command         []string
	image, snapshot string
	session         *sandbox.Session
	steerer         *steer.Steerer
	stop            stopFunc
	started         time.Time

	reloading       sync.Mutex // guards over, and keeps reloads apart
	over            bool
	stopped, killed atomic.Bool
}

// A stopFunc asks the commands to end, and has them killed after grace.
type stopFunc func(grace time.Duration) (control.Reply, error)

// openLiveRun claims cfg's name, if it has one.
func openLiveRun(cfg *policy.Config, load func() (*policy.Config, error)) (*liveRun, error) {
	r := &liveRun{load: load, manager: sdnotify.TakeManager(), command: cfg.Command, image: cfg.Image, snapshot: cfg.From}
	if cfg.Name == "" {
		r.swept.Go(control.Sweep)
		return r, nil
	}
	var err error
	r.server, err = control.Listen(cfg.Name)
	return r, err
}

// guard returns cfg with the directory of the control sockets hidden. If a writable grant covers that
// directory, the command could otherwise delete its run's socket, though it could not use it.
func (r *liveRun) guard(cfg *policy.Config) *policy.Config {
	if r.server == nil {
		return cfg
	}
	guarded := *cfg
	guarded.Hide = append(slices.Clip(cfg.Hide), r.server.Dir())
	return &guarded
}

// prepare is called once the command has started, or the session is ready. Requests wait until begin.
func (r *liveRun) prepare(session *sandbox.Session, stop stopFunc) {
	r.session, r.steerer, r.stop, r.started = session, steer.New(session), stop, time.Now()
}

func (r *liveRun) begin() {
	r.manager.Ready()
	if r.server != nil {
		go r.server.Serve(r.handle)
	}
}

// end is called once the commands have ended, and returns the status to exit with.
func (r *liveRun) end(status int) int {
	r.reloading.Lock()
	defer r.reloading.Unlock()
	r.over = true
	r.manager.Stopping()
	if r.killed.Load() {
		say("stop: the command outlasted its grace, and was killed")
	}
	// systemd would take any other failure for a crash, and undo the stop.
	if r.stopped.Load() && r.manager != "" && status != 0 {
		return exitcode.Signalled(syscall.SIGTERM)
	}
	return status
}

// reportable keeps egressbox from dying of a signal under systemd. That would
// count as a clean end, and a unit that should be restarted would stay down.
func (r *liveRun) reportable(result sandbox.Result) sandbox.Result {
	if r.manager != "" {
		result.Signal, result.SignalTyped = 0, false
	}
	return result
}

func (r *liveRun) close() {
	if r.server != nil {
		r.server.Close()
	}
	r.swept.Wait()
}

func (r *liveRun) handle(conn *control.Conn, request control.Request, files []*os.File) (control.Reply, error) {
	switch request.Op {
	case control.OpStatus:
		return control.Reply{Status: r.status()}, nil
	case control.OpReload:
		return control.Reply{}, r.reload()
	case control.OpStop:
		return r.stop(request.Grace)
	}
	reply, err := r.steerer.Handle(conn, request, files)
	reply.Ended = errors.Is(err, sandbox.ErrEnded)
	return reply, err
}

func (r *liveRun) status() control.Status {
	stats := r.session.Stats()
	status := control.Status{
		Command: r.command, Started: r.started, Flows: stats.Flows, OpenFlows: stats.OpenFlows,
		BytesUp: stats.BytesUp, BytesDown: stats.BytesDown, Refusals: stats.Refusals, RunID: r.session.ID(),
		Image: r.image, Snapshot: r.snapshot,
	}
	for _, p := range r.session.Published() {
		status.Published = append(status.Published, control.Port{Inside: p.Port, Address: p.Host.Addr().String(), Port: p.Host.Port()})
	}
	return status
}

func (r *liveRun) reload() error {
	r.reloading.Lock()
	defer r.reloading.Unlock()
	switch {
	case r.load == nil:
		return errors.New("a run that is learning has no policy to reload")
	case r.over || r.stopped.Load():
		return errors.New("the run is ending")
	}
	r.manager.Reloading()
	defer r.manager.Ready()
	cfg, err := r.load()
	if err == nil {
		err = r.session.Reload(r.guard(cfg))
	} else {
		r.session.ReloadFailed(err)
	}
	if err != nil {
		return fmt.Errorf("%w (the old policy stays)", err)
	}
	return nil
}

// stopCommand returns the stopFunc of a run. It does not wait, since the run reports its own end.
func (r *liveRun) stopCommand(box *sandbox.Sandbox) stopFunc {
	return func(grace time.Duration) (control.Reply, error) {
		if !r.stopped.Swap(true) {
			r.manager.Stopping()
			box.Signal(syscall.SIGTERM)
		}
		time.AfterFunc(grace, func() {
			r.killed.Store(true)
			box.Kill()
		})
		return control.Reply{}, nil
	}
}
