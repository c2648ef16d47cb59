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
	// workspace is the private directory of --workspace.
	workspace = "/workspace"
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
	// Image, if set, takes the place of the host's system.
	Image    *Image
	Snapshot Snapshot
	// Workdir is --workdir, if it was given.
	Workdir string
	// Workspace asks for a private directory, which is the default of Workdir.
	Workspace bool
	// Tmpfs are more private directories.
	Tmpfs []string
	// Args is the command line, and Programs those whose toolchains are needed.
	Args, Programs []string
	// Env is --env. Extra is set after it, and Files are put at their paths.
	Env, Extra []string
	Files      map[string][]byte
	// Protected host files stay read-only under a writable grant. Secret ones are hidden.
	Protected, Secret []string
	User              User
	Tools             Tools
	// GitConfigWritable leaves the settings of writable repositories unprotected.
	GitConfigWritable bool
	// FindCredentials asks for Layout.Credentials, which takes a walk through the grants.
	FindCredentials bool
	// SocketsGuarded is set if Landlock can keep the command from the host's sockets.
	SocketsGuarded bool
	// Nested is set under --permit nested, where Landlock guards no file.
	Nested bool
	// OwnKernel is set under gVisor, which keeps its locks to itself.
	OwnKernel bool
	// FakeRoot is set if User is uid 0 only inside.
	FakeRoot bool
}

// A Layout is a root, and how the command starts in it.
type Layout struct {
	Entries []plan.Entry
	Workdir string
	Env     []string
	// Scratch is where the scratch directory is, inside.
	Scratch string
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
	// Furnishings must be made before the root is built.
	Furnishings []Furnishing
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
	// kept are the mounts of --home and of the tools' state, in which mount points may be made.
	kept map[*plan.Entry]bool
	// hiddenLayered are the paths inside at which nothing of the image or the snapshot may show.
	hiddenLayered []string
	// copiedFrom has the path in the image that each amended file was read from.
	copiedFrom map[*plan.Entry]string
	// err is why something could not be protected or hidden.
	err error
}

// New plans a sandbox. What the user asked for comes first; a default is added
// only where nothing from the host is already.
func New(request Request) (Layout, error) {
	p := &planner{Request: request, entries: map[string]*plan.Entry{}, accounts: readAccounts()}
	p.withoutFIFO, p.kept = map[*plan.Entry]bool{}, map[*plan.Entry]bool{}
	p.Watch.since = time.Now()
	p.looked(p.accounts.err)
	if start, err := hostfs.Resolve("."); p.looked(err) {
		p.startDir = start.Real
	}
	var needs toolchain.Needs
	var err error
	if p.Image != nil {
		err = p.planImage()
	} else {
		needs, err = p.planHost()
	}
	if err != nil {
		return Layout{}, err
	}
	if err := p.addTmpfs(); err != nil {
		return Layout{}, err
	}

	p.protectAll()
	p.hideSecrets(needs.Secrets)
	if p.err != nil {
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
	p.overlaySystem()
	toScan, err := p.separateMounts()
	if err != nil {
		return Layout{}, err
	}
	p.scan(toScan)
	p.bindFilesBesideHidden()
	p.checkLoneDatabases()
	p.checkUnlockedDatabases()
	p.watchMounts()
	if p.err != nil {
		return Layout{}, p.err
	}
	p.Toolchains = slices.DeleteFunc(p.Toolchains, func(path string) bool { return len(p.views(path)) == 0 }) // drop the hidden ones
	p.explainAbsentArguments()
	p.explainLoneWritableFile()
	p.addDetours(needs.Detours)
	p.addLayers()
	return p.finish()
}

// planHost adds the grants to the host's own system, and what the programs need of the rest.
func (p *planner) planHost() (needs toolchain.Needs, err error) {
	if err := p.addGrants(); err != nil {
		return needs, err
	}
	p.addSystem()
	p.addParts()
	for _, step := range []func() error{p.addHome, p.addWorkdir, p.keepHome} {
		if err := step(); err != nil {
			return needs, err
		}
	}
	for _, grant := range p.Grants.Shown() {
		p.addLinks(grant.Links) // only now is it known which of them show anyway
	}
	env := environment(p.homeVariable(), p.Request.Env)
	needs = p.addToolchains(env)
	p.addCertificates(env)
	p.addTools()
	p.addGenerated()
	p.Layout.Env = env.list(needs.Env, p.Extra)
	return needs, nil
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
	if granted := p.Grants.Writable; len(granted) > 0 && granted[0].Real == p.Grants.Scratch {
		p.Scratch = granted[0].Dest
	}
	return nil
}

// addTmpfs comes after all that shows a file, so that a private directory covers nothing and shares no place.
func (p *planner) addTmpfs() error {
	for _, dest := range slices.Sorted(slices.Values(p.Tmpfs)) {
		above := p.cover(dest)
		if above.Kind == plan.Private && above.Dest == dest {
			continue
		}
		if !p.free(dest) || above.Kind == plan.Empty || p.holdsEntries(dest) {
			return fmt.Errorf("--tmpfs %s: the sandbox already has something at, above or under that path; choose another", dest)
		}
		p.put(plan.Entry{Kind: plan.Private, Dest: dest, IsDir: true})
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

// looked reports whether a look at the host succeeded. A missing or forbidden file is an answer.
// Any other error, such as a lack of descriptors, also fails the whole plan: the file might have needed protection.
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
		entry.Exists, entry.In = above.Kind.FromHost(), p.layeredDest(above)
		if p.kept[above] {
			if !p.furnish(entry, above) {
				continue
			}
		} else if entry.Exists && !entry.Optional && !p.hasMountPoint(entry, above) {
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
