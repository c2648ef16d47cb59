package main

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/egressbox/egressbox/internal/testing/lab"
)

// baseline is the name of the "sandbox" that the ratios refer to.
const baseline = "none"

// sampleDeadline ends a sample that hangs. It is far above the slowest peer's slowest workload.
const sampleDeadline = 3 * time.Minute

// ability is a kind of work that a sandbox is measured on.
type ability uint16

const (
	starts ability = 1 << iota
	computes
	fetchesHTTP
	fetchesHTTPS
	resolves
	crowds
	isCalled // from Python
	lasts    // as a session
	comparesRoots

	everything = starts | computes | fetchesHTTP | fetchesHTTPS | resolves | crowds
)

type sandbox struct {
	name, title string
	prefix      []string // What goes before the command.
	grants      []string // Further flags, for the workloads that need files or new names.
	version     []string // A command that prints the version.
	release     string   // What it printed.
	can         ability
	ours        bool // A failure is then a defect, not a missing peer.
	asCaller    bool // Not started as the ordinary user.
	needsRoot   bool
	prepare     func() error // If set, it makes what the sandbox starts from.
	// timeStart, if set, is a command that prints the seconds a start takes; the window is appended.
	timeStart []string
}

// granted returns the sandbox with its grants in place, ahead of the final "--".
func (s *sandbox) granted() *sandbox {
	with := *s
	if s.grants != nil {
		with.prefix = slices.Insert(slices.Clone(s.prefix), len(s.prefix)-1, s.grants...)
	}
	return &with
}

func (s *sandbox) String() string { return s.name }

//go:embed run_sandlock.py
var runSandlock string

//go:embed call_from_python.py
var callFromPython string

const srtSettings = `{
  "network": {"allowedDomains": ["` + server + `"], "deniedDomains": []},
  "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []}
}`

func (b *bench) srtSettings() string { return filepath.Join(lab.Dir(), "srt.json") }

// readable lists what a workload reads, beyond the system directories.
func (b *bench) readable() []string {
	return []string{filepath.Dir(b.self), filepath.Dir(filepath.Dir(b.python))}
}

func (b *bench) sandboxes() []*sandbox {
	egressbox := func(flags ...string) []string { return slices.Concat([]string{b.egressbox}, flags, []string{"--"}) }
	const rule = "--allow=" + server
	grants := []string{"--rw", b.work}
	for _, dir := range b.readable() {
		grants = append(grants, "--ro", dir)
	}
	withLookups := append(slices.Clone(grants), "--allow=*.site.test")
	sandlock := []string{b.sandlockPython, "-c", runSandlock, server, strings.Join(b.readable(), ":")}
	fromPython := func(name, title, python, mode string, can ability) *sandbox {
		call := []string{python, "-c", callFromPython, b.pythonPackage, b.egressbox, server, mode}
		return &sandbox{
			name: name, title: title, can: isCalled | can, ours: python == b.python,
			prefix: append(slices.Clone(call), "run"), timeStart: append(slices.Clone(call), "time"),
		}
	}
	all := []*sandbox{
		{name: baseline, title: "no sandbox", can: everything, ours: true},
		{name: "relay", title: "egressbox", can: everything | comparesRoots, ours: true, prefix: egressbox(rule), grants: withLookups},
		{
			name: "routed", title: "egressbox, routed", can: everything, ours: true, asCaller: true, needsRoot: true,
			prefix: egressbox("--net=routed", rule), grants: withLookups,
		},
		{
			name: "intercept", title: "egressbox, HTTP rule", can: starts | fetchesHTTPS, ours: true,
			prefix: egressbox("--allow=GET https://" + server + "/*"), grants: grants,
		},
		{name: "offline", title: "egressbox, no network", can: starts, ours: true, prefix: egressbox("--net=none")},
		{
			name: "gvisor", title: "egressbox, gVisor", can: everything | comparesRoots, ours: true,
			prefix: egressbox("--runtime=gvisor", rule), grants: withLookups,
		},
		fromPython("cold", "Sandbox.run", b.python, "cold", 0),
		fromPython("pool", "Pool.run, with one ready", b.python, "pool", 0),
		fromPython("pool-busy", "Pool.run, back to back", b.python, "pool-busy", 0),
		fromPython("session", "Session.run", b.python, "session", lasts),
		fromPython("cell", "Session.run_code", b.python, "cell", lasts),
		fromPython("ipython", "Session.run_code, with IPython", b.ipython, "cell", lasts),
		fromPython("gvisor-cold", "Sandbox.run, gVisor", b.python, "gvisor-cold", 0),
		fromPython("gvisor-session", "Session.run, gVisor", b.python, "gvisor-session", lasts),
		fromPython("gvisor-cell", "Session.run_code, gVisor", b.python, "gvisor-cell", lasts),
		{
			name: "bwrap", title: "bubblewrap, no network", can: starts | computes | crowds, version: []string{"bwrap", "--version"},
			prefix: []string{"bwrap", "--unshare-all", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--"},
			grants: []string{"--bind", b.work, b.work},
		},
		{
			name: "sandlock", title: "sandlock", can: everything&^resolves | isCalled,
			prefix: append(slices.Clone(sandlock), "run"), timeStart: append(slices.Clone(sandlock), "time"),
			version: []string{b.sandlockPython, "-c", "import sandlock; print('sandlock', sandlock.__version__)"},
		},
		{
			name: "srt", title: "sandbox-runtime", can: everything &^ resolves,
			prefix:  []string{b.srt, "--settings", b.srtSettings(), "--"},
			version: []string{"sh", "-c", `echo sandbox-runtime "$("$0" --version)"`, b.srt},
		},
		{
			name: "runc", title: "runc + slirp4netns", can: everything, asCaller: true,
			prefix:  []string{b.self, runcCommand, strings.Join(b.readable(), ":")},
			version: runcVersion,
		},
		{
			name: "runsc", title: "gVisor alone, host network", can: everything,
			prefix: []string{b.runsc, "--rootless", "--ignore-cgroups", "--network=host", "--root", b.work + "/../runsc", "do", "--force-overlay=false"},
		},
	}
	if b.before != "" {
		all = append(all, &sandbox{
			name: "before", title: "the older egressbox", can: everything | comparesRoots, ours: true,
			prefix: []string{b.before, rule, "--"}, grants: withLookups,
		})
	}
	return append(all, b.imageSandboxes(rule)...)
}

// probe checks that a sandbox runs here at all, and warms the page cache for it.
func (b *bench) probe(s *sandbox) error {
	if s.needsRoot && os.Geteuid() != 0 {
		return errNeedsRoot
	}
	if s.prepare != nil {
		if err := s.prepare(); err != nil {
			return err
		}
	}
	if _, err := b.output(s, "/bin/true"); err != nil || s.version == nil {
		return err
	}
	out, err := b.output(&sandbox{}, s.version...)
	s.release, _, _ = strings.Cut(out, "\n")
	return err
}

var errNeedsRoot = errors.New("needs root")

// start starts a command in a sandbox, after adjust has set its streams.
func (b *bench) start(ctx context.Context, s *sandbox, args []string, adjust func(*exec.Cmd)) (*exec.Cmd, error) {
	args = slices.Concat(s.prefix, args)
	user := lab.User()
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir = b.work
	cmd.Env = []string{"PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin", "HOME=" + user.Home, "LANG=C.UTF-8", "LAB=" + lab.Dir(), "EGRESSBOX_RUNSC=" + b.runsc}
	cmd.WaitDelay = time.Second
	if !s.asCaller {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: user.Credential()}
	} else if os.Geteuid() == 0 {
		cmd.Env = append(cmd.Env, user.SudoEnv()...)
	}
	adjust(cmd)
	return cmd, lab.StartUnprivileged(cmd)
}

// output runs a command in a sandbox, and returns what it printed.
func (b *bench) output(s *sandbox, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), sampleDeadline)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd, err := b.start(ctx, s, args, func(cmd *exec.Cmd) { cmd.Stdout, cmd.Stderr = &stdout, &stderr })
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, bytes.TrimSpace(stderr.Bytes()))
	}
	return strings.TrimSpace(stdout.String()), nil
}
