package seccomp

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/policy"
)

func TestFakeRootFakesOnlyChown(t *testing.T) {
	for _, a := range []arch{amd64, arm64} {
		m, usual := newMachine(t, a, fakeRootFilter(a).assemble()), newMachine(t, a, defaultFilter(a).assemble())
		for _, c := range calls {
			nr, _ := a.number(c.name)
			if nr == absent {
				continue
			}
			want := usual.raw(a, uint32(nr))
			if c.name == "chown" || c.name == "fchown" || c.name == "lchown" || c.name == "fchownat" {
				want = succeed
			}
			m.expect(want, c.name)
		}
		m.expect(eperm, "openat", 0, 0, unix.O_CREAT, 0o4755)
		m.expect(eperm, "mknodat", 0, 0, 0o2755)
		m.expect(ebusy, "seccomp", unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
	}
}

func TestInitIsAskedForEachRefusedModeBit(t *testing.T) {
	for _, a := range []arch{amd64, arm64} {
		m := newMachine(t, a, forFakeRootFilter(a, RefusedModeBits()).assemble())
		for mode, want := range map[uint64]action{0o1777: allow, 0o4755: notify, 0o2755: notify, high | 0o4000: notify} {
			m.expect(want, "fchmod", 0, mode)
			m.expect(want, "fchmodat", 0, 0, mode)
			m.expect(want, "fchmodat2", 0, 0, mode)
			if a == amd64 {
				m.expect(want, "chmod", 0, mode)
			}
		}
		m = newMachine(t, a, forFakeRootFilter(a, RefusedModeBits(policy.PermitSetgid)).assemble())
		m.expect(allow, "fchmod", 0, 0o2755)
		m.expect(notify, "fchmod", 0, 0o6755)
	}
}
