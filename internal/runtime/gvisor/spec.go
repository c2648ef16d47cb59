package gvisor

import (
	"fmt"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/base/layout"
	"github.com/egressbox/egressbox/internal/base/plan"
	"github.com/egressbox/egressbox/internal/host/hostfs"
	"github.com/egressbox/egressbox/policy"
)

// guestCapabilities are the guest init's, in gVisor's kernel. It needs them to confine the commands.
var guestCapabilities = []string{
	"CAP_DAC_OVERRIDE", "CAP_KILL", "CAP_NET_RAW", "CAP_NET_ADMIN", "CAP_NET_BIND_SERVICE", "CAP_SETFCAP", "CAP_SETGID", "CAP_SETUID",
	"CAP_SYS_ADMIN", "CAP_SYS_PTRACE", "CAP_SYS_RESOURCE",
}

// spec describes the guest init and its root, in the terms of the OCI.
func spec(cfg *policy.Config, planned plan.Plan, guestArgs []string) (*specs.Spec, error) {
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return nil, err
	}
	rootToRoot := []specs.LinuxIDMapping{{Size: 1}}
	s := &specs.Spec{
		Version: specs.Version, Hostname: layout.Hostname,
		Root: &specs.Root{Path: RootDir, Readonly: !planned.Root.Writable()},
		Process: &specs.Process{
			Args: guestArgs, Cwd: "/", Env: []string{"GOMAXPROCS=1", "GODEBUG=asyncpreemptoff=1"},
			Capabilities: &specs.LinuxCapabilities{Bounding: guestCapabilities, Effective: guestCapabilities, Permitted: guestCapabilities},
			Rlimits:      []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: files.Max, Hard: files.Max}},
		},
		Linux: &specs.Linux{
			Namespaces:  []specs.LinuxNamespace{{Type: specs.UserNamespace}},
			UIDMappings: rootToRoot, GIDMappings: rootToRoot,
		},
		// gVisor makes these, and the commands would own them.
		Mounts: []specs.Mount{
			{Type: "dev", Destination: "/dev", Options: []string{"ro"}},
			{Type: "devpts", Destination: "/dev/pts"},
			{Type: "sysfs", Destination: "/sys", Options: []string{"ro"}},
		},
	}
	if cfg.Net != policy.NetNone {
		s.Linux.Namespaces = append(s.Linux.Namespaces, specs.LinuxNamespace{Type: specs.NetworkNamespace, Path: "/proc/self/ns/net"})
	}
	return s, addMounts(s, planned.Entries)
}

// addMounts names the places that take writes. The rest comes with the root, and the host's kernel keeps it as planned.
func addMounts(s *specs.Spec, entries []plan.Entry) error {
	for _, entry := range entries {
		if err := checkShown(entry); err != nil {
			return err
		}
		if entry.Kind != plan.Writable && entry.Kind != plan.Overlay && entry.Kind != plan.Private {
			continue
		}
		// With rslave, a file that init protects later is protected here too.
		s.Mounts = append(s.Mounts, specs.Mount{
			Type: "bind", Source: RootDir + entry.Dest, Destination: entry.Dest, Options: []string{"rbind", "rw", "nosuid", "rslave"},
		})
	}
	return nil
}

// checkShown refuses a grant that gVisor's own /dev, /proc or /sys would cover.
func checkShown(entry plan.Entry) error {
	if !entry.Kind.FromHost() || layout.IsDefaultDevice(entry.Dest) || hostfs.Within(entry.Dest, "/dev/shm") {
		return nil
	}
	for _, own := range []string{"/dev", "/proc", "/sys"} {
		if hostfs.Within(entry.Dest, own) {
			return fmt.Errorf("%s cannot be shown with --runtime gvisor, which has a %s of its own; drop that grant, or use --runtime native", entry.Dest, own)
		}
	}
	return nil
}
