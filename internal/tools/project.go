package tools

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/egressbox/egressbox/internal/config"
	"github.com/egressbox/egressbox/internal/host/grants"
	"github.com/egressbox/egressbox/internal/host/hostfs"
	"github.com/egressbox/egressbox/policy"
)

// maxNameInState keeps a state directory's name short, since sockets are made in there.
const maxNameInState = 32

// A project is the host directory that a run is about. It is zero if the command starts in a private one.
type project struct {
	// dir is the working directory. top is the work tree that holds it, or else dir.
	dir, top string
	// moved is set if dir has another path inside, or none.
	moved bool
}

func findProject(cfg *policy.Config, granted *grants.Set) project {
	name := cmp.Or(cfg.Workdir, granted.Scratch)
	if name == "" && cfg.Workspace || slices.Contains(cfg.Tmpfs, name) {
		return project{}
	}
	moved := cfg.Workdir == "" && cfg.ScratchDest != ""
	for _, grant := range granted.Shown() {
		if grant.Dest != grant.Real && hostfs.Within(name, grant.Dest) {
			name, moved = grant.Real+strings.TrimPrefix(name, grant.Dest), true
			break
		}
	}
	path, err := granted.Resolve(cmp.Or(name, "."))
	if err != nil && name != granted.Scratch { // the layout will say what is wrong with it
		return project{}
	}
	return project{dir: path.Real, top: cmp.Or(workTreeOf(path.Real), path.Real), moved: moved}
}

// workTreeOf returns the nearest directory at or above dir that has a .git, or "". Like git, it takes
// none of another owner. Nor does it take a home, whose repository of dot files is no project.
func workTreeOf(dir string) string {
	owner := ownerOf(dir)
	for ; dir != "/" && !hostfs.HoldsHome(dir); dir = filepath.Dir(dir) {
		if info, err := os.Lstat(dir + "/.git"); err == nil {
			if ownerOf(dir) != owner || ownerOf(dir+"/.git") != owner || info.Mode().Type() == os.ModeSymlink {
				return ""
			}
			return dir
		}
	}
	return ""
}

func ownerOf(path string) int {
	info, err := os.Lstat(path)
	if err != nil {
		return os.Geteuid() // a scratch directory that is yet to be made
	}
	return int(info.Sys().(*syscall.Stat_t).Uid)
}

// untrusted reports whether a resolved path is the project's, or otherwise the command's to write.
func (r *resolver) untrusted(path string) bool {
	return r.granted.CanWrite(path) || r.project.top != "" && hostfs.Within(path, r.project.top) && !hostfs.HoldsHome(r.project.top)
}

// stateRoot holds all that --tool stores.
func stateRoot() string {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "egressbox")
	}
	return filepath.Join("/", os.Getenv("HOME"), ".local/state/egressbox")
}

// checkHome refuses a --home through which the command could write profiles, or the state of other projects.
func checkHome(name string) error {
	if name == "" {
		return nil
	}
	home, _ := hostfs.Resolve(name) // the grants say what is wrong with it
	for _, dir := range append(config.OwnDirs("tools"), stateRoot()+"/projects") {
		if path, _ := hostfs.Resolve(dir); hostfs.Within(path.Real, home.Real) && !hostfs.HoldsHome(home.Real) {
			return fmt.Errorf("--home %s: that holds egressbox's own %s; name a directory of its own, such as ~/agent-home", name, dir)
		}
	}
	return nil
}

// stateDir returns where the project's caches last, or "" if there is no project. Each image has
// its own: what one root has built may not run on another, and an image could poison the host's.
func (p project) stateDir(image string) string {
	if p.top == "" {
		return ""
	}
	name := strings.TrimLeft(filepath.Base(p.top), "./")
	key := p.top
	if image != "" {
		key += "\x00" + image
	}
	digest := sha256.Sum256([]byte(key))
	return fmt.Sprintf("%s/projects/%.*s-%x", stateRoot(), maxNameInState, name, digest[:12])
}

// lookPath returns the program of that name in one of path's directories, or "".
func lookPath(name, path string) string {
	for _, dir := range filepath.SplitList(path) {
		file := filepath.Join(dir, name)
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return file
		}
	}
	return ""
}
