package policy

import (
	"fmt"
	"strings"
)

// Runtime is the kernel that serves the command's system calls.
type Runtime uint8

// The runtimes.
const (
	RuntimeNative Runtime = iota // the host's
	RuntimeGVisor                // gVisor's, inside the native sandbox
)

// String returns the runtime as --runtime takes it.
func (r Runtime) String() string {
	switch r {
	case RuntimeNative:
		return "native"
	case RuntimeGVisor:
		return "gvisor"
	}
	return "unknown"
}

func runtimeCodec() codec[Runtime] {
	runtimes := pathless(parseRuntime, Runtime.String)
	runtimes.check = func(r Runtime) error {
		if r > RuntimeGVisor {
			return fmt.Errorf("%d is not a runtime; choose RuntimeNative or RuntimeGVisor", r)
		}
		return nil
	}
	return runtimes
}

func parseRuntime(text string) (Runtime, error) {
	for _, r := range []Runtime{RuntimeNative, RuntimeGVisor} {
		if strings.EqualFold(strings.TrimSpace(text), r.String()) {
			return r, nil
		}
	}
	return 0, fmt.Errorf("%q is not a runtime; choose native or gvisor", text)
}
