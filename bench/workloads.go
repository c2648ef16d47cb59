package main

import (
	"fmt"
	"slices"
	"strconv"
	"time"
)

// A workload's sample is in seconds, bytes, or bytes a second.
type workload struct {
	name, title string
	table       string // The heading that it is reported under.
	unit        unit
	needs       ability
	against     string // The sandbox that its ratios refer to, if not the baseline.
	once        bool   // One sample is enough, or all that there is time for.
	sample      func(*sandbox) (float64, error)
}

func (w *workload) String() string { return w.name }

type unit struct {
	symbol       string
	scale        float64
	higherIsGood bool
}

var (
	seconds      = unit{symbol: "s", scale: 1}
	milliseconds = unit{symbol: "ms", scale: 1e3}
	microseconds = unit{symbol: "µs", scale: 1e6}
	megabytes    = unit{symbol: "MB", scale: 1e-6}
	throughput   = unit{symbol: "MB/s", scale: 1e-6, higherIsGood: true}
)

func (b *bench) workloads() []*workload {
	const life, python, memory, work, transfer, latency = "Start-up", "From Python", "Memory", "Compute and files", "Throughput", "Latency"
	client := func(args ...string) func(*sandbox) (float64, error) {
		return func(s *sandbox) (float64, error) {
			return b.number(s, slices.Concat([]string{b.self, clientCommand, b.window.String()}, args)...)
		}
	}
	return []*workload{
		{name: "start", title: "start-up", table: life, unit: milliseconds, needs: starts, sample: b.startUp},
		{name: "crowd", title: fmt.Sprint(b.crowd, " at once"), table: life, unit: seconds, needs: crowds, sample: b.crowdTime, once: true},

		{name: "root", title: "start-up", table: "Images and snapshots", unit: milliseconds, needs: comparesRoots, sample: b.startUp, against: "relay"},

		{name: "call", title: "one call", table: python, unit: milliseconds, needs: isCalled, sample: b.startUp},
		{name: "idle", title: "anonymous memory when idle", table: python, unit: megabytes, needs: lasts, sample: b.anonymousMemory, once: true},
		{name: "idle-pss", title: fmt.Sprint("PSS when idle, with ", sharingRuns, " at once"), table: python, unit: megabytes, needs: lasts, sample: b.proportionalMemory, once: true},

		{name: "anon", title: "anonymous memory", table: memory, unit: megabytes, needs: starts, sample: b.anonymousMemory, once: true},
		{name: "pss", title: fmt.Sprint("PSS a run, with ", sharingRuns, " at once"), table: memory, unit: megabytes, needs: starts, sample: b.proportionalMemory, once: true},

		{name: "numpy", title: "numpy job", table: work, unit: milliseconds, needs: computes, sample: b.numpy},
		{name: "files", title: "small file", table: work, unit: microseconds, needs: computes, sample: client("files")},
		{name: "clone", title: "git clone", table: work, unit: milliseconds, needs: computes, sample: client("clone")},

		{name: "http", title: "HTTP bulk", table: transfer, unit: throughput, needs: fetchesHTTP, sample: client("bulk", "http")},
		{name: "https", title: "HTTPS bulk", table: transfer, unit: throughput, needs: fetchesHTTPS, sample: client("bulk", "https")},

		{name: "request", title: "kept-alive HTTPS request", table: latency, unit: microseconds, needs: fetchesHTTPS, sample: client("request")},
		{name: "connect", title: "new HTTP connection", table: latency, unit: microseconds, needs: fetchesHTTP, sample: client("connect")},
		{name: "lookup", title: "repeated lookup", table: latency, unit: microseconds, needs: resolves, sample: client("lookup")},
		{name: "lookup-new", title: "lookup of a new name", table: latency, unit: microseconds, needs: resolves, sample: client("lookup-new")},
	}
}

// number runs a command that measures itself.
func (b *bench) number(s *sandbox, args ...string) (float64, error) {
	out, err := b.output(s.granted(), args...)
	if err != nil {
		return 0, err
	}
	return strconv.ParseFloat(out, 64)
}

// settle lets the kernel finish destroying the previous sample's namespaces, which
// it does in the background, under locks that the next start would wait for.
const settle = 100 * time.Millisecond

func (b *bench) startUp(s *sandbox) (float64, error) {
	time.Sleep(settle)
	if s.timeStart != nil {
		return b.number(&sandbox{prefix: s.timeStart}, fmt.Sprint(b.window.Seconds()))
	}
	return repeat(b.window, func() error {
		_, err := b.output(s, "/bin/true")
		return err
	})
}

// numpyJob allocates, multiplies, transforms and sorts, and prints the seconds a pass takes.
const numpyJob = `import sys, time, numpy
def job():
    a = numpy.random.default_rng(1).random((500, 500))
    numpy.linalg.solve(a @ a.T, a); numpy.fft.fft2(a); numpy.sort(a, axis=None)
job()
count, began = 0, time.monotonic()
while count == 0 or time.monotonic() - began < float(sys.argv[1]):
    job(); count += 1
print((time.monotonic() - began) / count)`

func (b *bench) numpy(s *sandbox) (float64, error) {
	return b.number(s, b.python, "-c", numpyJob, fmt.Sprint(b.window.Seconds()))
}

// repeat returns the mean seconds of as many calls as begin within the window.
func repeat(window time.Duration, operation func() error) (float64, error) {
	began := time.Now()
	for count := 1; ; count++ {
		if err := operation(); err != nil {
			return 0, err
		}
		if elapsed := time.Since(began); elapsed >= window {
			return elapsed.Seconds() / float64(count), nil
		}
	}
}
