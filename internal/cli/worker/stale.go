package worker

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/egress/intercept"
	"github.com/egressbox/egressbox/internal/host/grants"
	"github.com/egressbox/egressbox/internal/host/hostfs"
	"github.com/egressbox/egressbox/policy"
)

// stale reports whether the host has changed a path since the slot was begun. Its mounts would then
// show a directory that was replaced, or fail to mask or protect a file that is new.
func (s *slot) stale() bool {
	return s.identities == nil || !slices.Equal(s.identities, identify(s.paths))
}

// An identity changes when a path is replaced or written, or a directory gains or loses an entry.
type identity struct {
	device, inode uint64
	changed       unix.Timespec
}

// watched returns the paths that a sandbox for cfg mounts, or mounts over. The first is the audit log's.
func watched(cfg *policy.Config) []string {
	binary, _ := os.Executable() // if this fails, so does the sandbox's own look
	paths := slices.Concat([]string{cfg.Audit, cfg.Scratch, cfg.Seccomp, binary}, cfg.Hide, cfg.Overlay, cfg.Sources, intercept.SecretFiles(cfg))
	if cfg.Scratch != "" {
		paths = append(paths, cfg.Scratch+"/.git", cfg.Scratch+"/.git/worktrees")
	}
	for _, dir := range workdirs(cfg) {
		paths = append(append(paths, dir, dir+"/.git"), envFiles(dir)...)
	}
	for _, grant := range slices.Concat(cfg.RO, cfg.Live) {
		paths = append(paths, grant.Path)
	}
	for _, grant := range cfg.RW {
		// Git replaces its config, which is protected by a mount. So is each worktree's record.
		paths = append(paths, grant.Path, grant.Path+"/.git", grant.Path+"/.git/worktrees")
	}
	return paths
}

// identify returns the identities of what watched returned.
func identify(paths []string) (identities []identity) {
	for _, path := range paths {
		identities = append(identities, identityOf(path))
	}
	identities[0].changed = unix.Timespec{} // other clients' tasks append to the log
	return identities
}

// workdirs returns the starting directory, and each host directory that may be the working directory.
func workdirs(cfg *policy.Config) []string {
	workdir := cmp.Or(cfg.Workdir, cfg.Scratch, ".")
	dirs := []string{".", workdir}
	inside, _ := filepath.Abs(workdir) // if this fails, so does the sandbox's own look
	for _, grant := range slices.Concat(cfg.RO, cfg.Live, cfg.RW) {
		if dest, _ := filepath.Abs(grant.Dest); grant.Dest != "" && hostfs.Within(inside, dest) {
			dirs = append(dirs, grant.Path+strings.TrimPrefix(inside, dest))
		}
	}
	return slices.Compact(dirs)
}

// envFiles returns the dotenv files of dir. Without a change to dir, a link's target can be
// replaced, and a file that was shown because git has its content can be given a secret.
func envFiles(dir string) (paths []string) {
	file, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	names, _ := file.Readdirnames(0)
	for _, name := range names {
		if strings.HasPrefix(name, ".env") {
			paths = append(paths, dir+"/"+name)
		}
	}
	slices.Sort(paths)
	return paths
}

// hidesByPattern reports whether a new file at any depth may have to be hidden. Only a new
// search can tell, so no sandbox is then made ahead of its task.
func hidesByPattern(cfg *policy.Config) bool {
	return slices.ContainsFunc(cfg.Hide, grants.MayBePattern)
}

// identityOf is zero for a path that is empty or missing.
func identityOf(path string) identity {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return identity{}
	}
	return identity{stat.Dev, stat.Ino, stat.Ctim}
}
