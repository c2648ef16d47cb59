// Package seccomp builds the command's system call filters: the default allowlist, and
// the operator's profile in Docker's format. It installs nothing.
package seccomp

import (
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

//go:generate go run gen.go

// An arch is the kernel's AUDIT_ARCH value for a system call ABI.
type arch uint32

const (
	amd64 arch = unix.AUDIT_ARCH_X86_64
	arm64 arch = unix.AUDIT_ARCH_AARCH64
)

// native is the ABI of this binary. On a processor that has no table the filter kills
// every process, because its architecture check cannot pass.
func native() arch {
	if runtime.GOARCH == "arm64" {
		return arm64
	}
	return amd64
}

// String is the name that Docker's profiles use.
func (a arch) String() string {
	if a == arm64 {
		return "arm64"
	}
	return "amd64"
}

type call struct {
	name         string
	amd64, arm64 int16
}

const (
	// absent is the number of a call that exists only on other architectures.
	absent = -1
	// numberLimit is above every call's number. x32's own calls start here.
	numberLimit = 512
)

// number looks a call up. known is false if no Linux architecture has that name.
func (a arch) number(name string) (nr int, known bool) {
	i, known := slices.BinarySearchFunc(calls[:], name, func(c call, name string) int {
		return strings.Compare(c.name, name)
	})
	switch {
	case !known:
		return absent, false
	case a == arm64:
		return int(calls[i].arm64), true
	default:
		return int(calls[i].amd64), true
	}
}
