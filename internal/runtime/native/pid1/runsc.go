package pid1

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/egress/gateway"
	"github.com/egressbox/egressbox/internal/initrpc"
	"github.com/egressbox/egressbox/internal/runtime"
	"github.com/egressbox/egressbox/internal/runtime/gvisor"
	"github.com/egressbox/egressbox/internal/runtime/gvisor/bridge"
	"github.com/egressbox/egressbox/internal/runtime/native/fork"
	"github.com/egressbox/egressbox/internal/runtime/native/rootfs"
	"github.com/egressbox/egressbox/policy"
)

// This file starts gVisor. Package gvisor has the picture.

const (
	// maxGuestMessage is room for the longest argument that an error may quote.
	maxGuestMessage = 256 << 10
	// maxRunscOutput is how much of gVisor's own output an error quotes.
	maxRunscOutput = 600
)

// buildStage gives the parentThread a mount namespace of its own, with runsc's files in it. It must precede the root.
func (s *server) buildStage() error {
	defer initrpc.CloseFiles(s.GVisor.Trees)
	return s.parent.do(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return fmt.Errorf("create a mount namespace for runsc: %w", err)
		}
		if _, err := rootfs.Build(s.GVisor.Launch.Stage, s.GVisor.Trees); err != nil {
			return err
		}
		return rootfs.DropHost()
	})
}

// startGVisor returns once the guest init takes commands. The network must be built, and the host's root dropped.
func (s *server) startGVisor(mode policy.NetMode) (_ *guest, err error) {
	if mode != policy.NetNone {
		if err := gateway.ReadyForOwnStack(); err != nil {
			return nil, err
		}
	}
	conn, guestEnd, err := initrpc.Pair()
	if err != nil {
		return nil, err
	}
	loopback, loopbackEnd, err := initrpc.Pair()
	if err != nil {
		return nil, err
	}
	conn.Distrust(maxGuestMessage)
	loopback.Distrust(maxGuestMessage)
	g := newGuest(s, conn)
	if g.loopback, err = bridge.NewOuter(loopback, s.GVisor.Published, s.warn); err != nil {
		return nil, err
	}
	g.output, err = s.runRunsc(guestEnd)
	_ = guestEnd.Close()
	if err == nil {
		err = conn.Send(s.guestSetup(loopbackEnd))
	}
	_ = loopbackEnd.Close()
	if err == nil {
		_, err = initrpc.Expect[Ready](conn)
	}
	if _, fromGuest := errors.AsType[*initrpc.Error](err); err != nil && !fromGuest {
		err = g.explain(err)
	}
	return g, err
}

func (s *server) guestSetup(loopback *os.File) guestSetup {
	inside := Setup{
		Workdir: s.Workdir, UID: s.UID, GID: s.GID, Rlimits: s.Rlimits, Filter: s.Filter, Profile: s.Profile, Pass: s.Pass,
	}
	inside.Plan.Root = s.Plan.Root
	return guestSetup{Setup: inside, Tasks: s.GVisor.Tasks, Loopback: loopback}
}

// runRunsc returns when runsc has started gVisor, and exited. output is the file that takes all that gVisor prints.
func (s *server) runRunsc(guestEnd *os.File) (output *os.File, err error) {
	root, err := rootfs.Share()
	if err != nil {
		return nil, err
	}
	defer initrpc.CloseFiles(root)
	var child *fork.Child
	err = s.parent.do(func() (err error) {
		if err := root.Show(gvisor.RootDir); err != nil {
			return err
		}
		if output, err = os.OpenFile(gvisor.OutputFile, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
			return err
		}
		child, err = s.forkRunsc(guestEnd, output)
		return err
	})
	if err != nil {
		return output, err
	}
	return output, awaitRunsc(child)
}

func awaitRunsc(child *fork.Child) error {
	defer child.Close()
	var status syscall.WaitStatus
	if _, err := syscall.Wait4(child.PID, &status, 0, nil); err != nil {
		return err
	}
	if err := child.Result(); err != nil {
		return err
	}
	if status != 0 {
		return errors.New("runsc has failed")
	}
	return nil
}

// forkRunsc runs on the stage.
func (s *server) forkRunsc(guestEnd, output *os.File) (_ *fork.Child, err error) {
	program := s.GVisor.Program
	if program == nil {
		if program, err = os.Open(gvisor.GuestProgram); err != nil {
			return nil, err
		}
	}
	defer program.Close()
	arguments, err := newArguments()
	if err != nil {
		return nil, err
	}
	defer arguments.free()
	if err := arguments.set(runtime.Program{Args: s.GVisor.Launch.Args, Dir: "/"}); err != nil {
		return nil, err
	}
	script, err := fork.New([3]uintptr{})
	if err != nil {
		return nil, err
	}
	enterCgroups(script, s.Cgroups)
	setRlimits(script, s.GVisor.Rlimits)
	for fd, file := range []*os.File{0: guestEnd, 1: output, 2: output, gvisor.GuestFD: program} {
		script.Add("set up a descriptor", unix.SYS_DUP3, file.Fd(), uintptr(fd))
	}
	script.Add("close other descriptors", unix.SYS_CLOSE_RANGE, gvisor.GuestFD+1, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)
	script.Add("set no_new_privs", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	addFilter(script, s.GVisor.Filter)
	script.Add(stepChdir, unix.SYS_CHDIR, arguments.dir())
	script.Add("execute runsc", unix.SYS_EXECVE, arguments.path(), arguments.argv(), arguments.envp())
	return script.Start(0)
}

// explain adds what gVisor has printed to an error.
func (g *guest) explain(cause error) error {
	text, _ := io.ReadAll(io.NewSectionReader(g.output, 0, maxRunscOutput))
	said := strings.TrimSpace(string(text))
	switch {
	case said == "":
		return cause
	case strings.Contains(said, "flag provided but not defined"):
		first, _, _ := strings.Cut(said, "\n")
		return fmt.Errorf("runsc is too old: it says %q; %s", first, gvisor.Remedy)
	}
	return fmt.Errorf("%w, saying %q", cause, said)
}
