package native

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/base/plan"
	"github.com/egressbox/egressbox/internal/initrpc"
	"github.com/egressbox/egressbox/internal/runtime"
	"github.com/egressbox/egressbox/internal/runtime/limits"
	"github.com/egressbox/egressbox/internal/runtime/native/changes"
	"github.com/egressbox/egressbox/internal/runtime/native/pid1"
)

// receive hands init's messages to those who wait for them, until the sandbox has ended.
func (in *instance) receive() {
	in.changes = overlayChanges{private: in.files.Private, budget: in.setup.Plan.TmpSize}
	dead, err := in.followCommands()
	if err != nil {
		err = in.lost(err)
		in.endChildren(err)
		in.err = in.unlisted(err)
		return
	}
	failure := in.unlessLimit(dead.Err.OrNil())
	in.endChildren(failure)
	listed, err := initrpc.Expect[pid1.Listed](in.control)
	if err != nil {
		in.err = in.unlisted(in.lost(err))
		return
	}
	in.changes.list, in.err = listed.Changes, errors.Join(failure, listed.Err.OrNil())
}

// unlessLimit drops gVisor's failure if a limit explains it: the kernel keeps one by killing gVisor.
func (in *instance) unlessLimit(failure error) error {
	if failure == nil || slices.ContainsFunc(in.limits.Hits(), func(hit limits.Hit) bool { return hit.Fatal }) {
		return nil
	}
	return failure
}

// unlisted is the error of a sandbox that has ended, for cause, before init listed the overlays' changes.
// Without a cause it was destroyed on purpose, which is a failure only if it has an overlay.
func (in *instance) unlisted(cause error) error {
	isOverlay := func(entry plan.Entry) bool { return entry.Kind == plan.Overlay }
	if cause == nil && slices.ContainsFunc(in.setup.Plan.Entries, isOverlay) {
		return errors.New("the changes under --overlay are lost: the sandbox was slow to end, and was destroyed before it listed them")
	}
	return cause
}

// followCommands returns once init says that every process is dead.
func (in *instance) followCommands() (dead pid1.Dead, _ error) {
	for {
		received, err := in.control.Receive()
		if forked, ok := received.(pid1.Forked); ok && errors.Is(err, unix.EMFILE) {
			forked.Err = initrpc.NewError(err) // only that command is lost
			received, err = forked, nil
		}
		if answer, ok := received.(pid1.Answer); ok && errors.Is(err, unix.EMFILE) {
			answer.Err = initrpc.NewError(err)
			received, err = answer, nil
		}
		if err != nil {
			return dead, err
		}
		switch message := received.(type) {
		case pid1.Forked:
			in.child(message.ID).forked <- message
		case pid1.Stopped:
			in.child(message.ID).noteStop()
		case pid1.Exited:
			if message.RefusedTask {
				in.limits.NoteRefusedTask()
			}
			in.forget(message.ID).end(message.Status, message.Err.OrNil())
		case pid1.Answer:
			in.deliver(message)
		case pid1.Warning:
			in.setup.Warn(message.Text)
		case pid1.DiskFull:
			in.limits.NoteDisk(in.setup.Plan.DiskSize, message.Unmeasured.OrNil())
			in.working.Go(in.setup.Overrun)
		case pid1.Dead:
			return message, nil
		case *initrpc.Error:
			return dead, message
		default:
			return dead, fmt.Errorf("unexpected message %T", message)
		}
	}
}

// lost makes sure that nothing runs on after the connection to init has failed with cause.
// It returns why the sandbox has ended, or nil if it was told to.
func (in *instance) lost(cause error) error {
	in.init.kill()
	<-in.init.reaped // the kernel lets init be reaped only after the rest of its namespace
	if _, fromInit := errors.AsType[*initrpc.Error](cause); fromInit {
		return cause
	}
	if in.aborted.Load() {
		return nil
	}
	return fmt.Errorf("the sandbox's init was killed, and the command with it: %w", cause)
}

// overlayChanges implements runtime.Changes.
type overlayChanges struct {
	list    []changes.Change
	private *os.File
	budget  int64
}

func (o overlayChanges) List() (list []runtime.Change) {
	for _, change := range o.list {
		list = append(list, runtime.Change{Path: change.Path, Kind: change.Kind})
	}
	return list
}

func (o overlayChanges) Save(base string, dir *os.Root) error {
	return changes.Save(o.list, o.private, base, dir, o.budget)
}
