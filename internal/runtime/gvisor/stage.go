package gvisor

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"github.com/egressbox/egressbox/internal/base/plan"
	"github.com/egressbox/egressbox/policy"
)

// Paths on the stage.
const (
	// RootDir is where init attaches the planned root.
	RootDir = "/root"
	// GuestProgram is this program, which becomes the guest init.
	GuestProgram = "/guest"
	// OutputFile takes runsc's errors, and the traceback of a crash.
	OutputFile = "/tmp/output"

	runscPath = "/gvisor/runsc"
	bundleDir = "/bundle"
	stateDir  = "/tmp/state"
)

// GuestFD is the descriptor at which runsc expects GuestProgram. The guest init's connection is its standard input.
const GuestFD = 3

// stageSize is room for runsc's state, which is a few small files, and bounds OutputFile.
const stageSize = 4 << 20

// A Launch is all that init needs to start gVisor.
type Launch struct {
	// Stage is runsc's own root. It is in memory, and goes with the sandbox.
	Stage plan.Plan
	Args  []string
}

// Launch returns how to run guestArgs in the planned root. It binds the program at self, unless that is "".
func (i Installation) Launch(cfg *policy.Config, planned plan.Plan, self string, guestArgs []string) (Launch, error) {
	described, err := spec(cfg, planned, guestArgs)
	if err != nil {
		return Launch{}, err
	}
	text, err := json.Marshal(described)
	if err != nil {
		return Launch{}, err
	}
	entries := []plan.Entry{
		{Kind: plan.File, Dest: bundleDir + "/config.json", Data: text},
		{Kind: plan.Device, Dest: os.DevNull, Source: os.DevNull},
		// Read-only mounts keep code that has left gVisor from changing these files through /proc.
		{Kind: plan.Bind, Dest: runscPath, Source: i.Runsc, Tree: i.Runsc},
		{Kind: plan.Bind, Dest: "/gvisor/" + helpersDir, Source: i.Helpers, Tree: i.Helpers, IsDir: true},
		{Kind: plan.Proc, Dest: "/proc", IsDir: true},
		{Kind: plan.Dir, Dest: RootDir, IsDir: true},
		{Kind: plan.Private, Dest: "/tmp", IsDir: true},
	}
	if self != "" {
		entries = append(entries, plan.Entry{Kind: plan.Bind, Dest: GuestProgram, Source: self, Tree: self})
	}
	return Launch{Stage: plan.Plan{Entries: entries, TmpSize: stageSize}, Args: arguments(cfg)}, nil
}

func arguments(cfg *policy.Config) []string {
	flags := []string{
		runscPath, "--root=" + stateDir, "--panic-log=" + OutputFile,
		// The limits are set around runsc. Inside, a cgroup counts the commands' tasks.
		"--ignore-cgroups", "--in-sandbox-cgroup=v2", "--host-settings=ignore",
		// Every write goes to the planned root, and every read sees what the host or the owner has written there.
		"--overlay2=none", "--file-access=shared", "--file-access-mounts=shared",
		// The plan decides which of the host's sockets can be reached. Opening one of its FIFOs could block past any signal.
		"--host-uds=open", "--host-fifo=none",
		"--gofer-network-namespace=new",
		// The guest init watches the loopback. No command has the capability for that.
		"--net-raw",
		// Without this, a command could kill the guest init.
		"--signal-unkillable-policy=linux",
	}
	if cfg.Net == policy.NetNone {
		flags = append(flags, "--network=none")
	}
	// Once detached, no process of gVisor's holds a capability over the sandbox's network.
	return slices.Concat(flags, []string{"run", "--detach", "--bundle=" + bundleDir, fmt.Sprint("--exec-fd=", GuestFD), "egressbox"})
}
