package seccomp

import (
	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/policy"
)

// AroundGVisor returns the filter that gVisor itself runs under. gVisor narrows its own calls far more, but may set any
// mode. This keeps even code that has left it from making a setuid file. With fakeRoot it must be stacked on ForFakeRoot.
func AroundGVisor(fakeRoot bool, permits ...policy.Permit) []unix.SockFilter {
	f := &filter{arch: native(), otherwise: allow}
	for name, rules := range withoutModeBits(RefusedModeBits(permits...)) {
		if _, isChmod := chmods()[name]; !isChmod || !fakeRoot {
			f.set(name, rules)
		}
	}
	return f.assemble()
}
