// Package layout decides what the sandbox's root holds (promise 8: read-only and private) and what its
// environment is (promise 9: nothing inherited). It reads the host, and changes nothing.
package layout

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/egressbox/egressbox/internal/base/plan"
	"github.com/egressbox/egressbox/internal/base/toolchain"
	"github.com/egressbox/egressbox/internal/host/grants"
	"github.com/egressbox/egressbox/internal/host/hostfs"
)

const (
	// Hostname is the sandbox's host name.
	Hostname = "egressbox"
	// Home is the command's home directory.
	Home = "/home/sandbox"
)

// A User is who the command is, inside.
type User struct {
	UID, GID int
	// Name is looked up in the host's passwd if it is empty.
	Name string
}

// A Request is what a layout is made from.
type Request struct {
	Grants *grants.Set
	// Workdir is --workdir, if it was given.
	Workdir string
	// Args is the command line, and Programs those whose toolchains are needed.
	Args, Programs []string
	// Env is --env. Extra is set after it, and Files are put at their paths.
	Env, Extra []string
	Files      map[string][]byte
	// Protected host files stay read-only under a writable grant. Secret ones are hidden.
	Protected, Secret []string
	User              User
	// FindCredentials asks for Layout.Credentials, which takes a walk through the grants.
	FindCredentials bool
	// SocketsGuarded is set if Landlock can keep the command from the host's sockets.
	SocketsGuarded bool
}

// A Layout is a root, and how the command starts in it.
type Layout struct {
	Entries []plan.Entry
	Workdir string
	Env     []string
	// HostPaths are the host's files and directories that the root shows, covers, pins or starts in.
	HostPaths []string
	// Toolchains are the host paths shown for programs, which no flag names.
	Toolchains []string
	// Notices are for the user now, and Hints if the command fails.
	Notices, Hints []string
	// Warnings say that the command may read something other than what the host has.
	Warnings []string
	// StandIns and Indexes are looked at again after the run.
	StandIns    []StandIn
	Indexes     []Index
	Credentials Survey
	Watch       Watch
}

type planner struct {
	Request
	Layout
	hiding
	entries  map[string]*plan.Entry
	accounts accounts
	// hostDir is the working directory's path on the host, if it has one. startDir is the caller's.
	hostDir, startDir string
	gitDirs           int
	liveParts         int
	// besideHidden are the regular files, inside, of directories that would be live but for a hidden file.
	besideHidden []string
	withoutFIFO  map[*plan.Entry]bool
	// err is why something could not be protected or hidden.
	err error
}

// New plans a sandbox. What the user asked for comes first; a default is added
// only where nothing from the host is already.
func New(request Request) (Layout, error) {
	p := &planner{Request: request, entries: map[string]*plan.Entry{}, accounts: readAccounts()}
	p.withoutFIFO = map[*plan.Entry]bool{}
	p.Watch.since = time.Now()
	p.looked(p.accounts.err)
	if start, err := hostfs.Resolve("."); p.looked(err) {
		p.startDir = start.Real
	}
	if err := p.addGrants(); err != nil {
		return Layout{}, err
	}
	p.addSystem()
	if err := p.addWorkdir(); err != nil {
		return Layout{}, err
	}
	for _, grant := range p.granted() {
		p.addLinks(grant.Links) // only now is it known which of them show anyway
	}
	env := environment(request.Env)
	needs := p.addToolchains(env)
	p.addCertificates(env)
	p.addGenerated()
	p.Layout.Env = env.list(needs.Env, request.Extra)

	p.protectAll()
	if p.hideSecrets(needs.Secrets); p.err != nil {
		return Layout{}, p.err
	}
	if p.FindCredentials {
		p.Credentials = p.survey()
	}
	if err := p.checkWorkdir(); err != nil {
		return Layout{}, err
	}
	p.mergeInnerGrants()
	p.pinParents()
	p.pinWorkdir()
	toScan, err := p.separateMounts()
	if err != nil {
		return Layout{}, err
	}
	p.scan(toScan)
	p.bindFilesBesideHidden()
	p.checkLoneDatabases()
	p.watchMounts()
	if p.err != nil {
		return Layout{}, p.err
	}
	p.Toolchains = slices.DeleteFunc(p.Toolchains, func(path string) bool { return len(p.views(path)) == 0 }) // hidden
	p.explainAbsentArguments()
	p.addDetours(needs.Detours)
	return p.finish()
}

func (p *planner) addGrants() error {
	for _, list := range []struct {
		grants []grants.Grant
		kind   plan.Kind
	}{{p.Grants.ReadOnly, plan.View}, {p.Grants.Writable, plan.Writable}, {p.Grants.Overlay, plan.Overlay}} {
		for _, grant := range list.grants {
			entry, err := entryFor(grant, list.kind)
			if other := p.entries[grant.Dest]; err == nil && other != nil && (other.Kind != entry.Kind || other.Source != entry.Source) {
				err = fmt.Errorf("%s is already granted in another way; keep one of the two", grant.Dest)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", grant.Flag, err)
			}
			p.put(entry)
		}
	}
	return nil
}

// pinWorkdir keeps the command from removing the directory that --workdir names. No later run could start.
func (p *planner) pinWorkdir() {
	mount := p.cover(p.Layout.Workdir)
	if p.Request.Workdir == "" || mount.Kind != plan.Writable {
		return
	}
	for dir := p.Layout.Workdir; dir != mount.Dest; dir = filepath.Dir(dir) {
		if path, err := hostfs.Resolve(rebase(dir, mount.Dest, mount.Source)); err == nil && len(path.Links) == 0 {
			pin(mount, dir)
		}
	}
}

// granted returns the grants that show something.
func (p *planner) granted() []grants.Grant {
	return slices.Concat(p.Grants.ReadOnly, p.Grants.Writable, p.Grants.Overlay)
}

func entryFor(grant grants.Grant, kind plan.Kind) (plan.Entry, error) {
	entry := plan.Entry{Kind: kind, Dest: grant.Dest, Source: grant.Real, Tree: grant.Real, IsDir: grant.Mode.IsDir()}
	switch {
	case grant.Real == "/" || grant.Dest == "/":
		return entry, errors.New("the whole root cannot be granted; name the directories that the command needs")
	case hostfs.Within(grant.Real, "/proc") || hostfs.Within(grant.Dest, "/proc"):
		return entry, errors.New("the sandbox has a /proc of its own; copy what the command needs to a file")
	case kind == plan.Overlay && !entry.IsDir:
		return entry, errors.New("not a directory; name the directory that holds it")
	case kind == plan.Writable && grant.Mode&fs.ModeDevice != 0:
		entry.Kind = plan.Device
	case kind == plan.View && grant.Mode.IsRegular():
		entry.Kind = plan.Bind
	case kind == plan.View && !entry.IsDir:
		return entry, errors.New("a socket, FIFO or device cannot be made read-only; grant it with --rw")
	}
	return entry, nil
}

func (p *planner) addToolchains(env variables) toolchain.Needs {
	needs := toolchain.Find(toolchain.Host{
		Path: env["PATH"], Dir: p.hostDir, Home: p.accounts.own,
		Getenv:    func(name string) string { return env[name] },
		System:    p.inSystem,
		HoldsHome: p.accounts.holdsHome,
		Untrusted: func(path string) bool {
			// Of a home, the command never sees the dot entries.
			inProject := p.hostDir != "" && hostfs.Within(path, p.hostDir) && len(p.views(path)) > 0
			return inProject || p.Grants.CanWrite(path)
		},
	}, p.Programs)
	slices.Sort(needs.Paths)
	for _, path := range needs.Paths {
		if p.free(path) {
			p.show(path)
			p.Toolchains = append(p.Toolchains, path)
		}
	}
	p.addLinks(needs.Links)
	p.explainCoveredToolchain(needs.Paths)
	return needs
}

// looked reports whether a look at the host succeeded. If it failed without an answer, so does the plan.
func (p *planner) looked(err error) bool {
	if hostfs.Unsure(err) {
		p.err = fmt.Errorf("look for files to protect: %w", err)
	}
	return err == nil
}

// finish marks the entries that lie in a host directory. It puts everything in order, since
// two plans of the same files must be equal.
func (p *planner) finish() (Layout, error) {
	for _, dest := range slices.Sorted(maps.Keys(p.entries)) {
		entry, above := p.entries[dest], p.cover(filepath.Dir(dest))
		entry.Exists = above.Kind.FromHost()
		if entry.Exists && !entry.Optional && !p.hasMountPoint(entry, above) {
			return Layout{}, fmt.Errorf("cannot put %s in the sandbox: it would have to be created in %s on the host; create it there, or choose another place", dest, above.Source)
		}
		slices.Sort(entry.Omit)
		slices.Sort(entry.Pins)
		p.Entries = append(p.Entries, *entry)
		p.noteHostPaths(entry, above)
	}
	if p.hostDir != "" {
		p.HostPaths = append(p.HostPaths, p.hostDir)
	}
	return p.Layout, nil
}

func (p *planner) noteHostPaths(entry, above *plan.Entry) {
	if entry.Exists {
		p.HostPaths = append(p.HostPaths, rebase(entry.Dest, above.Dest, above.Source))
	}
	if entry.Kind.FromHost() {
		p.HostPaths = append(p.HostPaths, entry.Source)
	}
	for _, pinned := range entry.Pins {
		p.HostPaths = append(p.HostPaths, filepath.Join(entry.Source, pinned))
	}
}

func (p *planner) hasMountPoint(entry, above *plan.Entry) bool {
	info, err := os.Lstat(rebase(entry.Dest, above.Dest, above.Source))
	return err == nil && info.IsDir() == entry.IsDir
}
