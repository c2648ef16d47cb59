package seccomp

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/policy"
)

// succeed returns 0, and does not run the call.
const succeed action = unix.SECCOMP_RET_ERRNO

// chmods are the calls that change a mode, each with the place of that argument.
func chmods() map[string]int {
	return map[string]int{"chmod": 1, "fchmod": 1, "fchmodat": 2, "fchmodat2": 2}
}

// RefusedModeBits returns the bits that no command can put in a file's mode.
func RefusedModeBits(permits ...policy.Permit) uint32 {
	if slices.Contains(permits, policy.PermitSetgid) {
		return unix.S_ISUID
	}
	return unix.S_ISUID | unix.S_ISGID
}

// FakeRoot is Default for --fake-root. It lets every chmod pass, so it must be stacked on ForFakeRoot.
func FakeRoot(permits ...policy.Permit) []unix.SockFilter {
	return fakeRootFilter(native(), permits...).assemble()
}

func fakeRootFilter(a arch, permits ...policy.Permit) *filter {
	f := defaultFilter(a, permits...)
	// With one user and one group, a file has no other owner to get.
	for _, name := range []string{"chown", "fchown", "lchown", "fchownat"} {
		f.set(name, []rule{when(succeed)})
	}
	for name := range chmods() {
		f.set(name, []rule{when(allow)})
	}
	f.set("seccomp", noListener(ebusy))
	return f
}

// ForFakeRoot returns the second filter of --fake-root. It hands its listener each chmod whose mode has one of bits.
//
// On gVisor it catches the calls that gVisor makes for the commands. A process can have only one listener, so gVisor is
// told what an older kernel would say, and does without its own.
func ForFakeRoot(bits uint32, onGVisor bool) []unix.SockFilter {
	f := forFakeRootFilter(native(), bits)
	if onGVisor {
		f.set("seccomp", noListener(unix.SECCOMP_RET_ERRNO|action(unix.EINVAL)))
	}
	return f.assemble()
}

func forFakeRootFilter(a arch, bits uint32) *filter {
	f := &filter{arch: a, otherwise: allow}
	for name, mode := range chmods() {
		f.set(name, []rule{when(notify, anyBit(mode, bits)), when(allow)})
	}
	return f
}
