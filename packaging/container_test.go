package packaging

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
)

// sandboxCalls are what docs/containers.md adds to Docker's default seccomp profile.
const sandboxCalls = "clone unshare setns sethostname mount umount2 pivot_root open_tree move_mount mount_setattr fsopen fsconfig fsmount"

// dockerCaps are the capabilities that Docker gives a container by default.
const dockerCaps = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE NET_RAW SETFCAP SETGID SETPCAP SETUID SYS_CHROOT"

// container says how one differs from the strictest: no capabilities, no new
// privileges, a read-only root, and Docker's default seccomp profile and /proc masks.
type container struct {
	uid        uint32
	caps       string
	calls      string // allowed on top of the profile
	unconfined bool   // no seccomp profile
	unmasked   bool
}

func (c container) spec(t *testing.T, script string) *specs.Spec {
	var caps []string
	for name := range strings.FieldsSeq(c.caps) {
		caps = append(caps, "CAP_"+name)
	}
	spec := &specs.Spec{
		Version: "1.0.2",
		Root:    &specs.Root{Path: "root", Readonly: true},
		Process: &specs.Process{
			Args: []string{"sh", "-ec", script}, Cwd: "/app", Env: []string{"PATH=/usr/bin"},
			User: specs.User{UID: c.uid, GID: c.uid}, NoNewPrivileges: true,
			Capabilities: &specs.LinuxCapabilities{Bounding: caps, Permitted: caps, Effective: caps},
		},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc", Options: []string{"nosuid", "nodev", "noexec"}},
			{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"nosuid", "mode=755"}},
			{Destination: "/dev/pts", Type: "devpts", Source: "devpts", Options: []string{"newinstance", "ptmxmode=0666"}},
			{Destination: "/tmp", Type: "tmpfs", Source: "tmpfs"},
			{Destination: "/usr", Source: "/usr", Options: []string{"rbind", "ro"}},
			{Destination: "/etc", Source: "/etc", Options: []string{"rbind", "ro"}},
			{Destination: "/app", Source: "app", Options: []string{"rbind"}},
		},
		// The network is the guest's, where the test's servers are.
		Linux: &specs.Linux{Namespaces: []specs.LinuxNamespace{{Type: "pid"}, {Type: "mount"}, {Type: "ipc"}, {Type: "uts"}, {Type: "cgroup"}}},
	}
	if !c.unmasked {
		spec.Linux.MaskedPaths = []string{"/proc/acpi", "/proc/kcore", "/proc/keys", "/proc/timer_list", "/proc/scsi"}
		spec.Linux.ReadonlyPaths = []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"}
	}
	if !c.unconfined {
		profile, err := seccomp.GetDefaultProfile(spec)
		must(t, err)
		if c.calls != "" {
			profile.Syscalls = append(profile.Syscalls, specs.LinuxSyscall{Names: strings.Fields(c.calls), Action: specs.ActAllow})
		}
		spec.Linux.Seccomp = profile
	}
	return spec
}

// run runs a shell script in the container, under runc.
func (c container) run(t *testing.T, script string) (string, error) {
	bundle := t.TempDir()
	sh(t, fmt.Sprintf("cd %s; install -d -o %d app; mkdir root; ln -s usr/bin usr/lib usr/lib64 root", bundle, c.uid))
	config, err := json.Marshal(c.spec(t, script))
	must(t, err)
	write(t, filepath.Join(bundle, "config.json"), string(config))
	// nspawn lets its guest make no keyring.
	return try(fmt.Sprintf("runc run --no-new-keyring --bundle %s egressbox-test-%d", bundle, os.Getpid()))
}

func TestContainerPrivileges(t *testing.T) {
	const user = 4242
	for name, c := range map[string]struct {
		container
		refusal string // what the remedy must name; empty if the sandbox works
	}{
		"user with the calls and proc": {container{uid: user, calls: sandboxCalls, unmasked: true}, ""},
		"user unconfined":              {container{uid: user, unconfined: true, unmasked: true}, ""},
		"user with Docker's defaults":  {container{uid: user, caps: dockerCaps}, "seccomp"},
		"user without the calls":       {container{uid: user, unmasked: true}, "seccomp"},
		"user with proc masked":        {container{uid: user, calls: sandboxCalls}, "systempaths=unconfined"},
		"root with Docker's defaults":  {container{caps: dockerCaps}, "seccomp"},
		"root with the calls and proc": {container{caps: dockerCaps, calls: sandboxCalls, unmasked: true}, ""},
		"root with the fewest caps":    {container{caps: "SETUID SETGID", calls: sandboxCalls, unmasked: true}, ""},
		"root with no caps":            {container{calls: sandboxCalls, unmasked: true}, ""},
		"root with SYS_ADMIN":          {container{caps: dockerCaps + " SYS_ADMIN", calls: sandboxCalls, unmasked: true}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			out, err := c.run(t, `egressbox --quiet --name boxed --allow a.test --scratch out --memory 256M -- sh -c '
				curl -sS -o page a.test; curl -s b.test/from-container || echo refused; touch /app/x 2>/dev/null || echo read-only'
				cat out/page`)
			if c.refusal == "" {
				equal(t, out, "refused\nread-only\nhello from a.test")
			} else {
				equal(t, fmt.Sprint(err), "exit status 125")
				contains(t, out, c.refusal)
			}
			if visited("b.test/from-container") {
				t.Error("the refused host was reached")
			}
		})
	}
}

func TestContainerNeedsEachListedCall(t *testing.T) {
	calls := strings.Fields(sandboxCalls)
	for i, call := range calls {
		c := container{uid: 4242, unmasked: true, calls: strings.Join(slices.Delete(slices.Clone(calls), i, i+1), " ")}
		if out, err := c.run(t, "egressbox --allow a.test -- echo started"); fmt.Sprint(err) != "exit status 125" {
			t.Errorf("without %s: %v, %s\nif it is not needed, take it off the list, here and in docs/containers.md", call, err, out)
		}
	}
}
