package worker

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/host/hostfs"
	"github.com/egressbox/egressbox/policy"
)

// ownerModes has the owner's permissions on the directories that a sandbox cannot start without.
// After a task's "chmod 0 .", no later task could run, not even one that would undo it.
type ownerModes map[string]fs.FileMode

// noteModes looks at each directory that a task can change on the way to one of paths.
func noteModes(cfg *policy.Config, paths []string) ownerModes {
	var writable []string
	for _, grant := range append([]policy.Grant{{Path: cfg.Scratch}}, cfg.RW...) {
		if path, err := hostfs.Resolve(grant.Path); err == nil && grant.Path != "" {
			writable = append(writable, path.Real)
		}
	}
	modes := ownerModes{}
	for _, name := range paths {
		path, _ := hostfs.Resolve(name) // what is missing has directories above it all the same
		for dir := path.Real; dir != "/"; dir = filepath.Dir(dir) {
			if !slices.ContainsFunc(writable, func(root string) bool { return hostfs.Within(dir, root) }) {
				break
			}
			if info, err := os.Lstat(dir); err == nil && info.IsDir() {
				modes[dir] = info.Mode() & 0o700
			}
		}
	}
	return modes
}

// restore gives back what a task took away. If that fails, the next sandbox says what is wrong.
func (m ownerModes) restore() {
	for _, dir := range slices.Sorted(maps.Keys(m)) { // parents first
		// The task may have put a symlink here, which chmod on the name would follow.
		file, err := hostfs.Open(dir, unix.O_PATH|unix.O_DIRECTORY, 0)
		if err != nil {
			continue
		}
		if info, err := file.Stat(); err == nil && info.Mode()&m[dir] != m[dir] {
			_ = os.Chmod("/proc/self/fd/"+strconv.Itoa(int(file.Fd())), info.Mode()|m[dir])
		}
		_ = file.Close()
	}
}
