package doctor

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/host/apparmor"
	"github.com/egressbox/egressbox/internal/shelltext"
)

// AppArmor is how AppArmor treats this process. Package apparmor describes the restriction.
type AppArmor struct {
	// Restricts means that a user namespace is of no use to an ordinary program without a profile.
	Restricts bool
	// Profile is the one that this process runs under, or "".
	Profile string
	// Enforced means that Profile confines the process.
	Enforced bool
}

// ThisAppArmor returns an error that has the remedy, if the host restricts user namespaces and
// this is no place from which to change that.
func ThisAppArmor() (AppArmor, error) {
	h := thisHost()
	state := h.appArmor()
	if state.Restricts && !h.policyHere && state.Profile != apparmor.Packaged {
		return state, errors.New("AppArmor's profiles cannot be changed from here, as in a container; " + h.containerFlags())
	}
	return state, nil
}

func (h host) appArmor() AppArmor {
	label := h.read("self/attr/apparmor/current")
	return AppArmor{
		Restricts: h.sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1",
		Profile:   apparmor.NameIn(label),
		Enforced:  strings.HasSuffix(label, "(enforce)"),
	}
}

// restricted reports whether the restriction applies to this process.
func (h host) restricted() bool {
	state := h.appArmor()
	return state.Restricts && state.Profile == "" && !h.admin()
}

// appArmorRemedy does not ask which step failed under the restriction, since no start gets past it.
// On Ubuntu 24.04 the first is init's execve, because /proc/self/exe leads out of the new mount namespace.
func (h host) appArmorRemedy(f failure) string {
	switch state := h.appArmor(); {
	case !f.is(unix.EPERM, unix.EACCES):
		return ""
	case h.restricted():
		return "AppArmor restricts user namespaces on this host; " + h.exemption()
	case state.Enforced && f.mentions("mount", "namespace", "pivot_root"):
		return fmt.Sprintf("the AppArmor profile %s may forbid this; if it is a container's, %s", state.Profile, h.containerFlags())
	}
	return ""
}

// appArmorProbes returns a probe if the host restricts user namespaces, but not for this process. The other probes
// would not show that: root can start a sandbox with a binary that fails for everyone else.
func (h host) appArmorProbes() []Probe {
	state := h.appArmor()
	if !state.Restricts || h.restricted() {
		return nil
	}
	return []Probe{{Name: "AppArmor", Without: "only root can start a sandbox\n" + h.exemption(), Try: func() (string, error) {
		if state.Profile == "" {
			return "", errors.New("restricts user namespaces, and this binary has no profile")
		}
		return "under the profile " + state.Profile, nil
	}}}
}

// exemption says how this program gets a profile. A command comes last, where it is easy to copy.
func (h host) exemption() string {
	if !h.policyHere {
		return "if this is a container, " + h.containerFlags()
	}
	var profile apparmor.Profile
	program, err := os.Executable()
	if err == nil {
		profile, err = apparmor.For(program)
	}
	if err != nil {
		return fmt.Sprintf("this program needs a profile, but %v", err)
	}
	// A program that imports package sandbox is its own init, and has no subcommands of ours.
	if build, ok := debug.ReadBuildInfo(); ok && !strings.HasSuffix(build.Path, "/cmd/egressbox") {
		return "to exempt this program, run: egressbox doctor --fix " + shelltext.Quote(profile.Program)
	}
	return "to exempt this binary, run: " + shelltext.Quote(profile.Program) + " doctor --fix"
}
