package seccomp

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/policy"
)

func eachPermitted(t *testing.T, permit policy.Permit, test func(m machine)) {
	for _, a := range []arch{amd64, arm64} {
		test(newMachine(t, a, defaultFilter(a, permit).assemble()))
	}
}

// The names are repeated here so that an edit of the table cannot pass unnoticed.
func TestPermitsOpenOnlyTheirOwnCalls(t *testing.T) {
	for permit, opened := range map[policy.Permit]string{
		policy.PermitPtrace:    "ptrace process_vm_readv process_vm_writev kcmp",
		policy.PermitNested:    "mount umount2 pivot_root chroot mount_setattr sethostname setdomainname openat2",
		policy.PermitSetgid:    "",
		policy.PermitGitConfig: "",
	} {
		eachPermitted(t, permit, func(m machine) {
			usual := newMachine(t, m.arch, defaultFilter(m.arch).assemble())
			for _, c := range calls {
				nr, _ := m.arch.number(c.name)
				if nr == absent {
					continue
				}
				gained := m.raw(m.arch, uint32(nr)) == allow && usual.raw(m.arch, uint32(nr)) != allow
				if gained != slices.Contains(strings.Fields(opened), c.name) {
					t.Errorf("%v, %s: %s gained: %v", m.arch, permit, c.name, gained)
				}
			}
		})
	}
}

func TestPermitsCheckArguments(t *testing.T) {
	eachPermitted(t, policy.PermitSetgid, func(m machine) {
		for mode, want := range map[uint64]action{0o2775: allow, 0o4755: eperm, 0o6755: eperm} {
			m.expect(want, "fchmodat", 0, 0, mode)
			m.expect(want, "openat", 0, 0, unix.O_CREAT, mode)
		}
		m.expect(eperm, "clone", unix.CLONE_NEWUSER)
	})
	eachPermitted(t, policy.PermitNested, func(m machine) {
		m.expect(allow, "unshare", newNamespace)
		m.expect(eperm, "unshare", unix.CLONE_NEWTIME)
		m.expect(eperm, "unshare", high|unix.CLONE_NEWNS)
		m.expect(eperm, "fchmod", 0, 0o2775)
		m.expect(enosys, "setxattrat")
		m.expect(allow, "seccomp", unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC)
		m.expect(ebusy, "seccomp", unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
	})
}

func TestInitIsAskedForEveryNewFilesystem(t *testing.T) {
	for _, a := range []arch{amd64, arm64} {
		m := newMachine(t, a, forInitFilter(a).assemble())
		for flags, want := range map[uint64]action{
			0: notify, unix.MS_NOSUID: notify, unix.MS_MGC_VAL: notify, high | unix.MS_MGC_VAL: notify, unix.MS_BIND << 32: notify,
			unix.MS_REMOUNT: eperm, unix.MS_REMOUNT | unix.MS_MOVE: eperm, unix.MS_REMOUNT | unix.MS_PRIVATE: eperm,
			unix.MS_BIND | unix.MS_MGC_VAL: allow, unix.MS_BIND | unix.MS_REMOUNT: allow, unix.MS_MOVE: allow, unix.MS_SLAVE | unix.MS_REC: allow,
		} {
			m.expect(want, "mount", 0, 0, 0, flags)
		}
		for _, name := range []string{"openat2", "setxattr", "lsetxattr", "fsetxattr"} {
			m.expect(notify, name)
		}
		m.expect(allow, "openat")
	}
}
