package worker

import (
	"cmp"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/intercept"
	"github.com/egressbox/egressbox/policy"
)

// stale reports whether the host has changed a path since the slot was begun. Its mounts would then
// show a directory that was replaced, or fail to mask or protect a file that is new.
func (s *slot) stale() bool { return !slices.Equal(s.paths, identify(s.cfg)) }

// An identity changes when a path is replaced or written, or a directory gains or loses an entry.
type identity struct {
	device, inode uint64
	changed       unix.Timespec
}

// identify returns the identities of the paths that a sandbox for cfg mounts, or mounts over.
func identify(cfg *policy.Config) []identity {
	binary, _ := os.Executable() // if this fails, so does the sandbox's own look
	workdir := cmp.Or(cfg.Workdir, cfg.Scratch, ".")
	paths := slices.Concat(
		[]string{".", cfg.Scratch, cfg.Workdir, workdir + "/.git", cfg.Seccomp, binary},
		cfg.Hide, cfg.Overlay, cfg.Sources, intercept.SecretFiles(cfg),
	)
	for _, grant := range cfg.RO {
		paths = append(paths, grant.Path)
	}
	for _, grant := range cfg.RW {
		paths = append(paths, grant.Path, grant.Path+"/.git") // git replaces its config, which is protected by a mount
	}
	log := identityOf(cfg.Audit)
	log.changed = unix.Timespec{} // other clients' tasks append to it
	identities := []identity{log}
	for _, path := range paths {
		identities = append(identities, identityOf(path))
	}
	return identities
}

// identityOf is zero for a path that is empty or missing.
func identityOf(path string) identity {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return identity{}
	}
	return identity{stat.Dev, stat.Ino, stat.Ctim}
}
