// Package pid1 is the sandbox's init: this binary again, as PID 1 and root of
// the run's user namespace. It builds the root, starts the command without any
// of its own privileges, reaps, and ends the whole tree with the command.
//
//	supervisor                 init
//	  Setup, with files   -->
//	                      <--  Report, with files: ready
//	  Request: Start      -->
//	  Request: Signal...  -->
//	                      <--  Report: Stopped...
//	                      <--  Report: Exit
//
// A Report with Err may come at any time, and is the last.
package pid1

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/base/plan"
	"github.com/egressbox/egressbox/internal/initrpc"
	"github.com/egressbox/egressbox/internal/runtime/limits"
	"github.com/egressbox/egressbox/internal/runtime/native/changes"
	"github.com/egressbox/egressbox/internal/runtime/native/seccomp"
	"github.com/egressbox/egressbox/internal/runtime/stdio"
)

// Name is init's argv[0]. Its one argument is the policy.NetMode, as a number.
const Name = "egressbox-init"

// Greeting is what init writes to its stderr on taking over. Text before it is
// from the package initialisers of the program that uses package sandbox.
const Greeting = "\x00" + Name + "\x00"

// The descriptors that init starts with, after the standard three.
const (
	controlFD = 3 + iota
	gatewayFD
)

// Setup describes the sandbox. Its files are the Trees, then the Joins, then
// one for each stream that is a pipe.
type Setup struct {
	Plan  plan.Plan
	Trees []string
	// Joins counts the cgroup files by which the command enters its limits.
	Joins   int
	Streams [3]stdio.Kind

	// UID and GID are the command's, as it sees them.
	UID, GID int
	Workdir  string
	Env      []string
	Rlimits  []limits.Rlimit
	// Filter is the default seccomp filter. Profile is the operator's, and Pass its token.
	Filter, Profile []unix.SockFilter
	Pass            seccomp.Pass
	Files           []*os.File
}

// The files of the first Report. The last is there only if a stream is a terminal.
const (
	FileProc = iota
	FilePrivate
	FileSharedMemory
	FileTerminal
)

// A Target is who gets a signal.
type Target int

// The targets, from narrow to wide.
const (
	Command Target = iota
	Group
	Everyone
)

// A Request starts the command, or signals it.
type Request struct {
	Args  []string
	Files map[string][]byte

	Signal syscall.Signal
	Target Target
}

// A Report is news from init.
type Report struct {
	Err     *initrpc.Error
	Stopped bool
	// Listing is set when the tree is dead, and Exit waits for the overlays' changes.
	Listing bool
	Exit    *Exit
	Files   []*os.File
}

func init() { initrpc.Register(Setup{}, Request{}, Report{}) }

// Exit says how the command ended. No process of its tree is left.
type Exit struct {
	Code int
	// Signal is the one that killed the command, if any did.
	Signal syscall.Signal
	// Message says why the command could not be run, with code 126 or 127.
	Message string
	// TmpFull is set if the private tmpfs had no room left.
	TmpFull bool
	Changes []changes.Change
}
