package doctor

import (
	"fmt"
	"io"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/host/kernel"
)

// A Probe tries one real operation.
type Probe struct {
	Name string
	// Try returns what it found, or why the operation failed.
	Try func() (string, error)
	// Without says what is lost if the probe fails, and how to get it, a line each. It is empty
	// for a probe that a default run depends on.
	Without string
}

// HostProbes returns the probes that need no sandbox.
func HostProbes() []Probe {
	h := thisHost()
	probes := []Probe{
		{Name: "kernel", Try: func() (string, error) {
			if h.oldKernel() {
				return "", fmt.Errorf("version check: %w", unix.EOPNOTSUPP)
			}
			return "Linux " + h.release, nil
		}},
		{Name: "user namespaces", Try: func() (string, error) { return "can be created", h.userNamespace() }},
		{Name: "Landlock", Try: tryLandlock, Without: "files are guarded by mounts alone; " +
			"for the second layer, add landlock to the kernel's lsm= parameter, or let a container's system call filter pass landlock_*"},
		{Name: "read-only views", Try: liveViews, Without: "the host's locks, watchers and replaced files do not cross them\n" +
			"where that matters, name the directory with --live; a socket or FIFO in it may then be usable"},
	}
	return append(probes, h.appArmorProbes()...)
}

func tryLandlock() (string, error) {
	version, err := kernel.LandlockVersion()
	if err != nil {
		return "", err
	}
	return fmt.Sprint("version ", version), nil
}

// liveViews reports which kind of mount shows a read-only directory.
func liveViews() (string, error) {
	const needed = kernel.LandlockWithSockets // a bind mount would otherwise pass them
	if version, err := kernel.LandlockVersion(); err != nil || version < needed {
		return "", fmt.Errorf("overlays, for want of Landlock version %d", needed)
	}
	return "live bind mounts; --live is needed in a writable grant, or for a large one in /tmp", nil
}

// A Finding is the outcome of one Probe.
type Finding struct {
	Name string `json:"name"`
	// Verdict is ok, warning, failed, or skipped after a probe that this one depends on has failed.
	Verdict string   `json:"verdict"`
	Detail  string   `json:"detail"`
	Advice  []string `json:"advice"`
}

// Examine tries the probes in order, passes on each finding, and reports whether a default run would work.
func Examine(probes []Probe, found func(Finding)) (works bool) {
	works = true
	for _, p := range probes {
		finding := Finding{Name: p.Name, Verdict: "skipped", Detail: "needs the above", Advice: []string{}}
		if works {
			finding.try(p)
		}
		works = works && finding.Verdict != failed
		found(finding)
	}
	return works
}

const failed = "failed"

func (f *Finding) try(p Probe) {
	detail, err := p.Try()
	if err == nil {
		f.Verdict, f.Detail = "ok", detail
		return
	}
	f.Verdict, f.Detail = "warning", err.Error()
	if p.Without == "" {
		f.Verdict = failed
	}
	// The error of a failed start may carry its remedy already.
	for _, advice := range append([]string{Remedy(err)}, strings.Split(p.Without, "\n")...) {
		if advice != "" && !strings.Contains(err.Error(), advice) {
			f.Advice = append(f.Advice, advice)
		}
	}
}

// Report is Examine with a line written on each finding.
func Report(w io.Writer, probes []Probe) bool {
	line := func(verdict, name, text string) {
		_, _ = fmt.Fprintf(w, "%-8s%-18s%s\n", verdict, name, strings.ReplaceAll(text, "\n", "; "))
	}
	return Examine(probes, func(f Finding) {
		if f.Verdict == failed {
			f.Verdict = "FAILED"
		}
		line(f.Verdict, f.Name, f.Detail)
		for _, advice := range f.Advice {
			line("", "", advice)
		}
	})
}
