package worker

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/egressbox/egressbox/internal/host/hostfs"
)

const defaultScratch = "/tmp/code_scratch"

// chooseScratch returns the real path of a run-secured task's scratch directory. Either name may be
// empty. The sandbox then creates it as the invoker, and refuses what another user has planted.
func chooseScratch(requested, operators string) (string, error) {
	var bound string
	if operators != "" {
		var err error
		if bound, err = resolveScratch(operators); err != nil || requested == "" {
			return bound, err
		}
	}
	name := cmp.Or(requested, defaultScratch)
	path, err := resolveScratch(name)
	switch {
	case err != nil:
		return "", err
	case name == "~" || strings.HasPrefix(name, "~/"):
		return "", fmt.Errorf("scratch %q: ~ is not expanded here; write the path in full", name)
	case bound != "" && !hostfs.Within(path, bound):
		return "", fmt.Errorf("scratch %q is outside %s, which the operator has set; name a directory in there", name, bound)
	case bound == "":
		homes, err := hostfs.Homes()
		if err != nil {
			return "", fmt.Errorf("scratch %q: %w", name, err)
		}
		if why := tooWide(path, homes); why != "" {
			return "", fmt.Errorf("scratch %q %s; name a directory of its own, like %s", name, why, defaultScratch)
		}
	}
	return path, nil
}

func resolveScratch(name string) (string, error) {
	path, err := hostfs.Resolve(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("scratch %q: %w; name a directory that you can write", name, errors.Unwrap(err))
	}
	// Any directory but the root may have been an earlier task's scratch.
	for _, link := range path.Links {
		if filepath.Dir(link.Path) != "/" {
			return "", fmt.Errorf("scratch %q: %q is a symlink, which earlier code could have made; name the directory by its real path", name, link.Path)
		}
	}
	return path.Real, nil
}

// tooWide says why a real path is more than a request may ask for, or returns "".
func tooWide(path string, homes []string) string {
	within := func(dir string) bool { return hostfs.Within(path, dir) }
	switch {
	case slices.Contains([]string{"/tmp", "/var/tmp", "/dev/shm"}, path):
		return "is shared between users"
	// Under /run are the sockets of services, such as the user's own systemd, that would run code outside.
	case slices.ContainsFunc([]string{"/etc", "/usr", "/boot", "/bin", "/sbin", "/lib", "/lib64", "/proc", "/sys", "/run"}, within),
		within("/dev") && !within("/dev/shm"):
		return "is a system directory"
	}
	for _, home := range homes {
		if hostfs.Within(home, path) {
			return "is a home directory, or holds one"
		}
		// Keys and start-up files are there. ~/.cache/NAME is a usual place for scratch.
		if strings.HasPrefix(path, home+"/.") && !strings.HasPrefix(path, home+"/.cache/") {
			return "is among the dot files of a home directory"
		}
	}
	return ""
}
