package layout

import (
	"crypto"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/base/gitindex"
	"github.com/egressbox/egressbox/internal/base/plan"
)

// An Index is the part of a git index that is about hidden files, as it was before the run.
type Index struct {
	// Top is the working tree's path inside.
	Top string
	// GitDir is a host path or, under an overlay, a relative one in the private tmpfs.
	GitDir string
	// Objects are the directories that hold the repository's objects, named as GitDir is.
	Objects []string
	// Since is when the run began.
	Since time.Time
	// Hash is zero if there was no repository yet.
	Hash crypto.Hash
	// Wanted are the hidden paths, as gitindex.Read takes them. Shown are the grants under those.
	Wanted, Shown []string
	Entries       map[string]gitindex.Entry
	// Err is why Entries could not be read.
	Err error
}

// A repository is a git working tree as the command will see it: all its paths are
// those inside. The methods that only ask may be called on nil.
type repository struct {
	top, gitDir string
	// common holds the objects and settings. It differs from gitDir in a linked worktree.
	common       string
	config       string
	hash         crypto.Hash
	showsObjects bool
	// mount shows gitDir.
	mount *plan.Entry

	// wanted are the hidden paths, from top, and entries what the index has for them.
	wanted  []string
	entries map[string]gitindex.Entry
	err     error
}

// repositoryOf returns the repository in which git would find dest, or nil.
func (p *planner) repositoryOf(dest string) *repository {
	if dest == "/" {
		return nil
	}
	dir := filepath.Dir(dest)
	repo, known := p.repositories[dir]
	if !known {
		repo = p.openRepository(dir)
		if repo == nil {
			repo = p.repositoryOf(dir)
		}
		p.repositories[dir] = repo
	}
	return repo
}

// openRepository returns the repository whose working tree starts at top, or nil.
func (p *planner) openRepository(top string) *repository {
	repo := &repository{top: top, gitDir: filepath.Join(top, ".git")}
	if target, isPointer := strings.CutPrefix(p.readInside(repo.gitDir), "gitdir: "); isPointer {
		repo.gitDir = followPointer(top, target)
	}
	if !p.existsInside(repo.gitDir + "/HEAD") {
		return nil
	}
	_, repo.mount = p.behind(repo.gitDir + "/HEAD")
	repo.common = followPointer(repo.gitDir, p.readInside(repo.gitDir+"/commondir"))
	repo.config = p.readInside(repo.common + "/config")
	repo.hash = gitindex.HashOf(repo.config)
	repo.showsObjects = p.existsInside(repo.common + "/objects")
	return repo
}

// followPointer returns the path that one of git's pointer files in dir holds.
func followPointer(dir, text string) string {
	text = strings.TrimRight(text, "\r\n")
	if filepath.IsAbs(text) {
		return filepath.Clean(text)
	}
	return filepath.Join(dir, text)
}

// readInside returns the small file that shows at dest, or "".
func (p *planner) readInside(dest string) string {
	if entry := p.entries[dest]; entry != nil && entry.Kind == plan.File {
		return string(entry.Data)
	}
	path, mount := p.behind(dest)
	if mount == nil {
		return p.readLayered(dest)
	}
	text, _ := gitindex.ReadText(unix.AT_FDCWD, path) // what cannot be read shows nothing, so a secret stays hidden
	return text
}

// existsInside reports whether something of the host's shows at dest.
func (p *planner) existsInside(dest string) bool {
	path, mount := p.behind(dest)
	if mount == nil {
		return false
	}
	_, err := os.Lstat(path)
	return err == nil
}

// readIndexes looks up the hidden paths in the index of each repository that has some.
func (p *planner) readIndexes() {
	want := func(dest, suffix string) {
		if repo := p.repositoryOf(dest); repo != nil {
			repo.wanted = append(repo.wanted, repo.name(dest)+suffix)
		}
	}
	for _, file := range p.hiddenFiles {
		for _, v := range file.views {
			want(v.dest, "")
		}
	}
	for _, dir := range p.hiddenDirs {
		want(dir.Dest, "/")
	}
	for top, repo := range p.repositories {
		if repo != nil && repo.top == top {
			p.readIndex(repo)
		}
	}
}

// readIndex fills repo.entries, if the command can see the index.
func (p *planner) readIndex(repo *repository) {
	index, mount := p.behind(repo.gitDir + "/index")
	if mount == nil {
		return
	}
	repo.entries, repo.err = gitindex.ReadIn(unix.AT_FDCWD, filepath.Dir(index), repo.hash, repo.wanted)
	if errors.Is(repo.err, fs.ErrNotExist) { // nothing has been added yet
		repo.err = nil
	}
}

// name returns git's name for dest.
func (r *repository) name(dest string) string {
	return strings.TrimPrefix(strings.TrimPrefix(dest, r.top), "/")
}

// entry returns what the index has for a hidden file.
func (r *repository) entry(dest string) (entry gitindex.Entry, tracked bool) {
	if r != nil {
		entry, tracked = r.entries[r.name(dest)]
	}
	return entry, tracked
}

// trackedUnder lists, in order, the index's names under a hidden directory.
func (r *repository) trackedUnder(dest string) (names []string) {
	prefix := r.name(dest) + "/"
	for name := range r.entries {
		if strings.HasPrefix(name, prefix) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// takesCommits reports whether the command can write the git directory.
func (r *repository) takesCommits() bool {
	return r != nil && (r.mount.Kind == plan.Writable || r.mount.Kind == plan.Overlay)
}

func byTop(a, b *repository) int { return strings.Compare(a.top, b.top) }

// watchIndexes notes what to compare after the run.
func (p *planner) watchIndexes(repos map[*repository][]string) {
	for _, repo := range slices.SortedFunc(maps.Keys(repos), byTop) {
		index := Index{Top: repo.top, Hash: repo.hash, Entries: repo.entries, Err: repo.err, Since: p.Watch.since}
		index.Objects = p.layersOf(repo.common + "/objects")
		index.GitDir = rebase(repo.gitDir, repo.mount.Dest, repo.mount.Source)
		if repo.mount.Kind == plan.Overlay {
			index.GitDir = rebase(repo.gitDir, repo.mount.Dest, plan.UpperName(repo.mount.Dest))
		}
		// A dotenv file that is shown after all is the command's to change. So is a grant under a hidden directory.
		index.Wanted = slices.DeleteFunc(repo.wanted, func(name string) bool { return p.existsInside(filepath.Join(repo.top, name)) })
		maps.DeleteFunc(index.Entries, func(name string, _ gitindex.Entry) bool { return p.existsInside(filepath.Join(repo.top, name)) })
		for _, grant := range p.Grants.Shown() {
			if name := repo.name(grant.Dest); slices.ContainsFunc(index.Wanted, func(dir string) bool { return dir != name && gitindex.Covers(dir, name) }) {
				index.Shown = append(index.Shown, name)
			}
		}
		if repo.takesCommits() && len(index.Wanted) > 0 {
			p.Indexes = append(p.Indexes, index)
		}
	}
}

// layersOf returns where the directory at dest is kept: on the host and, under an overlay, in the private tmpfs too.
func (p *planner) layersOf(dest string) []string {
	switch path, mount := p.behind(dest); {
	case mount == nil:
		return nil
	case mount.Kind == plan.Overlay:
		return []string{rebase(dest, mount.Dest, plan.UpperName(mount.Dest)), path}
	default:
		return []string{path}
	}
}

// isPlainPath reports whether a name from an index can be created as it is spelled.
func isPlainPath(name string) bool {
	tooLong := func(part string) bool { return len(part) > unix.NAME_MAX }
	return filepath.IsLocal(name) && filepath.Clean(name) == name && len(name) <= maxSearchPath &&
		strings.Count(name, "/") <= maxSearchDepth && !slices.ContainsFunc(strings.Split(name, "/"), tooLong)
}
