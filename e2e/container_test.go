package e2e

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

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/internal/testing/testimage"
)

// sandboxCalls are what docs/containers.md adds to Docker's default seccomp profile.
const sandboxCalls = "clone unshare sethostname mount umount2 pivot_root open_tree move_mount mount_setattr fsopen fsconfig fsmount"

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
			Args: []string{"sh", "-ec", script}, Cwd: "/app", Env: []string{"PATH=/usr/bin:/opt/bin"},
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
			{Destination: "/opt/bin", Source: filepath.Dir(box.Binary()), Options: []string{"rbind", "ro"}},
			{Destination: "/app", Source: "app", Options: []string{"rbind"}},
		},
		// The network is the lab's.
		Linux: &specs.Linux{Namespaces: []specs.LinuxNamespace{{Type: "pid"}, {Type: "mount"}, {Type: "ipc"}, {Type: "uts"}, {Type: "cgroup"}}},
	}
	if !c.unmasked {
		spec.Linux.MaskedPaths = []string{"/proc/acpi", "/proc/kcore", "/proc/keys", "/proc/timer_list", "/proc/scsi"}
		spec.Linux.ReadonlyPaths = []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"}
	}
	if !c.unconfined {
		profile, err := seccomp.GetDefaultProfile(spec)
		if err != nil {
			t.Fatal(err)
		}
		if c.calls != "" {
			profile.Syscalls = append(profile.Syscalls, specs.LinuxSyscall{Names: strings.Fields(c.calls), Action: specs.ActAllow})
		}
		spec.Linux.Seccomp = profile
	}
	return spec
}

// ownCgroup returns a cgroupsPath below the test's own cgroup. runc takes a
// relative path from there on cgroup v1, but from its parent on v2.
func ownCgroup(name string) string {
	text, _ := os.ReadFile("/proc/self/cgroup")
	if path, unified := strings.CutPrefix(strings.TrimSpace(string(text)), "0::"); unified {
		return filepath.Join(path, name)
	}
	return name
}

// run runs a shell script in the container, under runc.
func (c container) run(t *testing.T, script string) box.Result {
	b := box.NewAs(t, box.Root)
	runc := lab.Need(t, "runc")
	b.Outside(fmt.Sprintf("install -d -o %d app; mkdir root; ln -s usr/bin usr/lib usr/lib64 root", c.uid))
	spec := c.spec(t, script)
	spec.Linux.CgroupsPath = ownCgroup("egressbox-test-" + filepath.Base(b.Home))
	config, err := json.Marshal(spec)
	if err != nil {
		t.Fatal(err)
	}
	b.Write("config.json", string(config))
	return b.RunCmd(b.Command(runc, "--root", b.Mkdir("state"), "run", "test"))
}

func TestContainerPrivileges(t *testing.T) {
	const user = 4242
	for name, c := range map[string]struct {
		container
		refusal string // what the remedy must name; empty if the sandbox works
	}{
		"user with the calls and proc": {container: container{uid: user, calls: sandboxCalls, unmasked: true}},
		"user unconfined":              {container: container{uid: user, unconfined: true, unmasked: true}},
		"user with Docker's defaults":  {container: container{uid: user}, refusal: "seccomp"},
		"user without the calls":       {container: container{uid: user, unmasked: true}, refusal: "seccomp"},
		"user with proc masked":        {container: container{uid: user, calls: sandboxCalls}, refusal: "systempaths=unconfined"},
		"root with Docker's defaults":  {container: container{caps: dockerCaps}, refusal: "seccomp"},
		"root with the calls and proc": {container: container{caps: dockerCaps, calls: sandboxCalls, unmasked: true}},
		"root with the fewest caps":    {container: container{caps: "SETUID SETGID", calls: sandboxCalls, unmasked: true}},
		"root with no caps":            {container: container{calls: sandboxCalls, unmasked: true}, refusal: "uid 65534"},
	} {
		t.Run(name, func(t *testing.T) {
			// Without CAP_SYS_ADMIN, root cannot idmap a directory for the command.
			r := c.run(t, `mkdir -m 777 out; egressbox --name boxed --allow api.internal --scratch out --memory 256M -- sh -c '
				curl -sS -o page api.internal; curl -s forbidden.test || echo refused; touch /app/x 2>/dev/null || echo read-only'
				cat out/page`)
			if c.refusal == "" {
				r.Prints("refused\nread-only\nhello from api.internal\n")
			} else {
				r.Misuse(c.refusal)
			}
		})
	}
}

func TestContainerRunsAnImageFromAVolume(t *testing.T) {
	layout := filepath.Join(filepath.Dir(box.Binary()), "image") // which the container sees
	testimage.Busybox(t).WriteLayout(t, layout)
	defer os.RemoveAll(layout)
	c := container{uid: 4242, calls: sandboxCalls, unmasked: true}
	c.run(t, `export EGRESSBOX_STORE=/app/store
		egressbox start --name boxed --image oci:/opt/bin/image --overlay / --fake-root
		egressbox exec boxed -- sh -c 'echo kept >/note; chmod u+s /note'
		egressbox snapshot boxed ready
		egressbox --from ready -- cat /note`).Prints("kept\n")
}

func TestContainerNeedsEachListedCall(t *testing.T) {
	calls := strings.Fields(sandboxCalls)
	for i, call := range calls {
		t.Run(call, func(t *testing.T) {
			c := container{uid: 4242, unmasked: true, calls: strings.Join(slices.Delete(slices.Clone(calls), i, i+1), " ")}
			c.run(t, "egressbox --allow api.internal -- echo started").Misuse()
		})
	}
}
