package worker

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/policy"
)

// stale reports whether the host has changed a path while the slot waited. Its mounts would then
// show a directory that was replaced, or fail to mask a file that is new.
func (s *slot) stale() bool { return !slices.Equal(s.paths, identify(s.cfg)) }

// An identity changes when a path is replaced, or a directory gains or loses an entry.
type identity struct {
	device, inode uint64
	changed       unix.Timespec
}

func identify(cfg *policy.Config) []identity {
	paths := slices.Concat([]string{cfg.Scratch, cfg.Workdir}, cfg.Hide, cfg.Overlay, cfg.Sources)
	if cfg.Scratch == "" {
		paths = append(paths, ".")
	}
	for _, grant := range slices.Concat(cfg.RO, cfg.RW) {
		paths = append(paths, grant.Path)
	}
	for _, grant := range cfg.RW {
		paths = append(paths, grant.Path+"/.git") // git replaces its config, which is protected by a mount
	}
	if cfg.Scratch != "" {
		paths = append(paths, cfg.Scratch+"/.git")
	}
	identities := make([]identity, len(paths))
	for i, path := range paths {
		var stat unix.Stat_t
		if unix.Stat(path, &stat) == nil {
			identities[i] = identity{stat.Dev, stat.Ino, stat.Ctim}
		}
	}
	return identities
}
