package pid1

import (
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/initrpc"
	"github.com/egressbox/egressbox/internal/runtime"
	"github.com/egressbox/egressbox/internal/runtime/native/diskuse"
	"github.com/egressbox/egressbox/internal/runtime/native/landlock"
	"github.com/egressbox/egressbox/internal/runtime/native/rootfs"
)

// A server is init's state.
type server struct {
	Setup
	control  *initrpc.Conn
	proc     *os.File
	root     rootfs.Root
	parent   parentThread
	landlock *landlock.Ruleset
	// disk is nil unless the plan bounds what is added on disk.
	disk *diskuse.Meter
	// userNamespace is the commands'. It is nil until the first has made it.
	userNamespace *os.File
	// firstLimits are init's own, as the first command inherited them.
	firstLimits *rlimits
	// guest is set in an init whose commands run in gVisor.
	guest *guest
	// inside is set in the guest init. taskEvents is then the file pids.events of the commands' cgroup.
	inside     bool
	taskEvents *os.File
	// ready is closed once Ready has been sent.
	ready chan struct{}

	// mu guards what follows, and is held from a fork until the child is listed.
	mu sync.Mutex
	// changed is signalled when a child is forked, and when ending is set.
	changed *sync.Cond
	// unreleased holds the tree of each command from its Exited to its Release.
	unreleased map[ID]*tree
	// byID and byPID hold the commands that have not been reaped.
	byID  map[ID]*command
	byPID map[int]*command
	// crossings holds the guest init's, until each has finished.
	crossings map[ID]*crossing
	forks     int
	ending    bool
	// over is set once no process is left. No request is answered from then on.
	over bool
	// diskFull is set once every process was killed for the plan's DiskSize.
	diskFull bool
	// used is that of every process that was reaped.
	used runtime.Usage

	// empty is closed when the sandbox is ending, and no process is left.
	empty chan struct{}
	// reporting counts the commands whose Exited has not been sent, and the requests without an Answer.
	reporting sync.WaitGroup
}

// Main runs init and exits, if that is what this process was started as.
func Main() {
	if os.Getpid() != 1 {
		return
	}
	args := os.Args
	// An initialiser of the embedding program may have changed os.Args. That program's main must not run here.
	if original, err := os.ReadFile("/proc/self/cmdline"); err == nil {
		args = strings.Split(strings.TrimSuffix(string(original), "\x00"), "\x00")
	}
	if len(args) != 2 || args[0] != Name {
		return
	}
	s := &server{
		byID: map[ID]*command{}, byPID: map[int]*command{}, unreleased: map[ID]*tree{},
		ready: make(chan struct{}), empty: make(chan struct{}),
	}
	s.changed = sync.NewCond(&s.mu)
	// An initialiser is bound to the main thread, which another thread would have to wake for each message.
	go s.run(args[1])
	select {}
}

// run never returns.
func (s *server) run(mode string) {
	var err error
	if mode == guestMode {
		s.control = initrpc.New(os.Stdin)
		err = s.setUpInside()
	} else {
		_, _ = unix.Write(unix.Stderr, []byte(Greeting))
		s.control = initrpc.New(os.NewFile(controlFD, "control"))
		err = s.setUp(mode)
	}
	if err != nil {
		s.fail(err)
	}
	if s.guest != nil {
		go s.guest.follow()
	} else {
		go s.reap()
	}
	s.fail(s.serve())
}

// fail ends init, and so every process in the sandbox (promise 2: fail closed).
// That is also what happens when the supervisor is gone.
func (s *server) fail(cause error) {
	_ = s.control.Send(initrpc.NewError(cause))
	os.Exit(1)
}

func (s *server) send(message any) {
	if err := s.control.Send(message); err != nil {
		s.fail(err)
	}
}

// warn sends nothing once the last process has ended, since only Listed may follow Dead.
func (s *server) warn(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.over {
		s.send(Warning{Text: text})
	}
}
