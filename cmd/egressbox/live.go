package main

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/egressbox/egressbox/internal/cli/control"
	"github.com/egressbox/egressbox/internal/exitcode"
	"github.com/egressbox/egressbox/policy"
	"github.com/egressbox/egressbox/sandbox"
)

// A liveRun stands for a run towards ps, reload, stop and systemd.
type liveRun struct {
	load    func() (*policy.Config, error) // nil if the policy cannot be read again
	manager control.Manager
	server  *control.Server // nil without --name
	swept   sync.WaitGroup

	command []string
	box     *sandbox.Sandbox
	started time.Time

	reloading       sync.Mutex // guards over, and keeps reloads apart
	over            bool
	stopped, killed atomic.Bool
}

// openLiveRun claims cfg's name, if it has one.
func openLiveRun(cfg *policy.Config, load func() (*policy.Config, error)) (*liveRun, error) {
	r := &liveRun{load: load, manager: control.TakeManager(), command: cfg.Command}
	if cfg.Name == "" {
		r.swept.Go(control.Sweep)
		return r, nil
	}
	var err error
	r.server, err = control.Listen(cfg.Name)
	return r, err
}

// guard returns cfg with the control sockets hidden. Under a writable grant the
// command could not use its run's socket, but could delete it.
func (r *liveRun) guard(cfg *policy.Config) *policy.Config {
	if r.server == nil {
		return cfg
	}
	guarded := *cfg
	guarded.Hide = append(slices.Clip(cfg.Hide), r.server.Dir())
	return &guarded
}

// begin is called once the command has started.
func (r *liveRun) begin(box *sandbox.Sandbox) {
	r.box, r.started = box, time.Now()
	r.manager.Ready()
	if r.server != nil {
		go r.server.Serve(r)
	}
}

// end is called once the command has ended, and returns the status to exit with.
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

func (r *liveRun) close() {
	if r.server != nil {
		r.server.Close()
	}
	r.swept.Wait()
}

func (r *liveRun) Status() control.Status {
	stats := r.box.Stats()
	return control.Status{
		Command: r.command, Started: r.started, Flows: stats.Flows, OpenFlows: stats.OpenFlows,
		BytesUp: stats.BytesUp, BytesDown: stats.BytesDown, Refusals: stats.Refusals,
	}
}

func (r *liveRun) Reload() error {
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
		err = r.box.Reload(r.guard(cfg))
	} else {
		r.box.ReloadFailed(err)
	}
	if err != nil {
		return fmt.Errorf("%w (the old policy stays)", err)
	}
	return nil
}

func (r *liveRun) Stop(grace time.Duration) {
	if !r.stopped.Swap(true) {
		r.manager.Stopping()
		r.box.Signal(syscall.SIGTERM)
	}
	time.AfterFunc(grace, func() {
		r.killed.Store(true)
		r.box.Kill()
	})
}
