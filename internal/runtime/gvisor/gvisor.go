// Package gvisor holds what is particular to --runtime gvisor: where runsc is, what it cannot do, and what it is told.
//
// gVisor runs inside the native sandbox, in the place of its commands:
//
//	supervisor --> init                  the host's kernel: builds the root and the gateway, as for any run
//	                 runsc               sees a stage: its own files, and the planned root
//	                   guest init        gVisor's kernel: forks, confines and reaps the commands
//	                     commands
//
// So the mounts, the firewall and the limits all stay outside gVisor, and hold for code that has left it.
// Init trusts nothing that the guest init says. Package bridge carries what cannot cross as a descriptor.
package gvisor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/egressbox/egressbox/policy"
)

// Variable names a runsc that is not in one of the system's directories.
const Variable = "EGRESSBOX_RUNSC"

// Remedy is for a runsc that is missing or too old.
const Remedy = "install a gVisor of December 2026 or later (https://gvisor.dev/docs/user_guide/install/) " +
	"in /usr/local/bin, or give the full path of its runsc in " + Variable

// helpersDir, beside runsc, holds gVisor's kernel. An older runsc was the kernel itself.
const helpersDir = "gvisor-bin"

// Only root can write to these. The caller's PATH may lead to a directory that a command has written.
var systemDirs = []string{"/usr/local/bin", "/usr/local/sbin", "/usr/bin", "/usr/sbin"}

// An Installation is a gVisor on the host. Its paths hold no symlink.
type Installation struct{ Runsc, Helpers string }

// Check refuses the settings that cannot be kept under gVisor.
func Check(cfg *policy.Config) error {
	switch {
	case cfg.Net == policy.NetRouted:
		return errors.New("--net routed cannot go with --runtime gvisor: nothing could tell whether gVisor has delivered the last bytes; use --net relay")
	case cfg.Permits(policy.PermitNested):
		return errors.New("--permit nested cannot go with --runtime gvisor, which has no means to vet the command's mounts; drop one of them")
	case cfg.Permits(policy.PermitPtrace):
		return errors.New("--permit ptrace cannot go with --runtime gvisor, where a tracer can get past the system call filter; drop one of them")
	}
	return nil
}

// Find returns the gVisor that runs use.
func Find() (Installation, error) {
	found, err := find(os.Getenv(Variable), systemDirs)
	if err != nil {
		return found, fmt.Errorf("--runtime gvisor: %w; %s", err, Remedy)
	}
	return found, nil
}

func find(named string, dirs []string) (Installation, error) {
	if named != "" && !filepath.IsAbs(named) {
		return Installation{}, fmt.Errorf("%s=%s is not a full path", Variable, named)
	}
	if named != "" {
		return inspect(named)
	}
	for _, dir := range dirs {
		path := filepath.Join(dir, "runsc")
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			return inspect(path)
		}
	}
	return Installation{}, errors.New("runsc is not installed")
}

func inspect(path string) (found Installation, err error) {
	if found.Runsc, err = filepath.EvalSymlinks(path); err != nil {
		return found, fmt.Errorf("find runsc: %w", err)
	}
	if !isProgram(found.Runsc) {
		return found, fmt.Errorf("%s is not a program", path)
	}
	found.Helpers, err = filepath.EvalSymlinks(filepath.Join(filepath.Dir(found.Runsc), helpersDir))
	if err != nil || !isProgram(filepath.Join(found.Helpers, "gvisor_sentry")) {
		return found, fmt.Errorf("%s is too old or incomplete: %s/gvisor_sentry is not beside it", found.Runsc, helpersDir)
	}
	return found, nil
}

func isProgram(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}
