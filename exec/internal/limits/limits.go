// Package limits bounds the memory, CPU and tasks of a command's whole tree: by a cgroup
// where one can be had, otherwise by rlimits and a watchdog. It runs in the supervisor.
package limits

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/egressbox/egressbox/internal/privilege"
)

// Limits are what the operator asked for. Zero means unset.
type Limits struct {
	CPUTime   time.Duration
	Memory    int64
	CPUs      float64
	PIDs      int
	OpenFiles int
	// HostRoot is set when the command runs as the host's uid 0, which RLIMIT_NPROC does not bind.
	HostRoot bool
}

// A Hit is a limit that the command ran into.
type Hit struct {
	Limit   string // the flag's name
	Message string
	Fatal   bool // it ends the run; a refused fork does not
}

// An Enforcer holds one run's limits.
type Enforcer struct {
	limits  Limits
	rlimits []Rlimit
	groups  []*group

	// The groups that enforce each limit; nil where the limit is unset or has no cgroup.
	memory, cpuTime, pids *group
	// swapUncounted is set when the memory cgroup cannot see swap, so the watchdog must.
	swapUncounted bool
	oomEvents     *os.File // cgroup v1's notice of a memory kill

	stop     chan struct{}
	stopOnce sync.Once
	watchers sync.WaitGroup

	mu    sync.Mutex
	fatal *Hit // the first hit that ends the run
}

// New prepares the limits. Call it before starting any process of the run: it may move
// this process to another cgroup. It makes no cgroup unless a limit needs one.
func New(l Limits) (*Enforcer, error) {
	if l.CPUs > 0 && l.CPUs < minCPUs {
		return nil, fmt.Errorf("--cpus %g is less than the kernel can grant; use %g or more", l.CPUs, minCPUs)
	}
	e := &Enforcer{limits: l, stop: make(chan struct{})}
	var err error
	if l.Memory > 0 || l.CPUTime > 0 || l.CPUs > 0 || l.PIDs > 0 || l.HostRoot {
		err = privilege.AsRoot(e.makeGroups)
	}
	if err == nil {
		err = e.planRlimits()
	}
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

// cgroupRemedy is how a user comes by a cgroup.
const cgroupRemedy = "run as root, or under `systemd-run --user --scope -p Delegate=yes` with that controller " +
	"delegated; a container needs a writable /sys/fs/cgroup"

func (e *Enforcer) makeGroups() error {
	l, find := e.limits, newFinder()
	defer find.sweep()

	if l.CPUs > 0 {
		g, err := e.groupFor(find, "cpu")
		if err != nil {
			return fmt.Errorf("--cpus %g needs a cgroup with the cpu controller (%w); drop the flag, or %s", l.CPUs, err, cgroupRemedy)
		}
		if err := g.limitCPUs(l.CPUs); err != nil {
			return fmt.Errorf("set --cpus %g: %w", l.CPUs, err)
		}
	}
	if l.PIDs > 0 || l.HostRoot {
		var err error
		if e.pids, err = e.groupFor(find, "pids"); err == nil {
			if err := e.pids.limitTasks(cmp.Or(l.PIDs, defaultTasks)); err != nil {
				return fmt.Errorf("set --pids: %w", err)
			}
		} else if l.HostRoot && l.PIDs > 0 {
			return fmt.Errorf("--pids %d with --user 0 needs a cgroup with the pids controller (%w); choose another user, or %s",
				l.PIDs, err, cgroupRemedy)
		}
	}
	// Without their groups, these two fall to the watchdog.
	if l.CPUTime > 0 {
		e.cpuTime, _ = e.groupFor(find, cpuAccounting)
	}
	if l.Memory > 0 {
		if e.memory, _ = e.groupFor(find, "memory"); e.memory != nil {
			if err := e.limitMemory(); err != nil {
				return fmt.Errorf("set --memory %s: %w", formatSize(l.Memory), err)
			}
		}
	}
	return nil
}

// groupFor returns the run's group in the hierarchy that has the controller.
func (e *Enforcer) groupFor(find *finder, controller string) (*group, error) {
	parent, err := find.parent(controller)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(e.groups, func(g *group) bool { return g.parent == parent }); i >= 0 {
		return e.groups[i], nil
	}
	g, err := newGroup(parent)
	if err == nil {
		e.groups = append(e.groups, g)
	}
	return g, err
}

// JoinFiles returns the files to which the command, while it still has one thread, must
// write "0". They stay the Enforcer's.
func (e *Enforcer) JoinFiles() []*os.File {
	var files []*os.File
	for _, g := range e.groups {
		files = append(files, g.join)
	}
	return files
}

// Hits returns the limits that were hit, the one that ended the run first. Call it after
// the command has ended and before Close. It ends the watch.
func (e *Enforcer) Hits() []Hit {
	e.stopWatching()
	var hits []Hit
	if hit := e.finalHit(); hit != nil {
		hits = append(hits, *hit)
	}
	if e.pids != nil && e.pids.count("pids.events", "max") > 0 {
		hits = append(hits, Hit{Limit: "pids", Message: fmt.Sprintf(
			"the command was refused a new process or thread: it reached the limit of %d (--pids)", cmp.Or(e.limits.PIDs, defaultTasks))})
	}
	return hits
}

// finalHit also finds a kill that the kernel made before any watcher saw it.
func (e *Enforcer) finalHit() *Hit {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.fatal != nil:
		return e.fatal
	case e.memory != nil && e.memory.oomKilled():
		return e.oomHit()
	case e.cpuTime != nil && e.cpuTime.cpuUsed() >= e.limits.CPUTime+cpuBackstop/2:
		return e.cpuTimeHit()
	}
	return nil
}

// oomHit tells our limit from a shortage further up, which kills in the same way.
func (e *Enforcer) oomHit() *Hit {
	if !e.memory.reachedMemoryLimit() {
		return &Hit{"memory", "killed: the host, or a cgroup around egressbox, ran out of memory before --memory was reached", true}
	}
	return e.memoryHit()
}

func (e *Enforcer) memoryHit() *Hit {
	return &Hit{"memory", fmt.Sprintf("killed: the command went over its memory limit (--memory %s)", formatSize(e.limits.Memory)), true}
}

func (e *Enforcer) cpuTimeHit() *Hit {
	return &Hit{"cpu-time", fmt.Sprintf("killed: the command used up its CPU time (--cpu-time %s)", e.limits.CPUTime), true}
}

// Close ends the watch and removes the run's cgroups. The command's tree must be dead.
func (e *Enforcer) Close() error {
	e.stopWatching()
	groups := e.groups
	e.groups = nil
	if len(groups) == 0 {
		return nil
	}
	return privilege.AsRoot(func() error {
		var errs []error
		for _, g := range groups {
			errs = append(errs, g.remove())
		}
		return errors.Join(errs...)
	})
}

// formatSize writes n as the flag would take it, in the largest unit that divides it.
func formatSize(n int64) string {
	unit := ""
	for _, larger := range []string{"K", "M", "G", "T"} {
		if n%1024 != 0 {
			break
		}
		n, unit = n/1024, larger
	}
	return strconv.FormatInt(n, 10) + unit
}
