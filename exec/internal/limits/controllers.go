package limits

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// cpuPeriod is the kernel's default, in microseconds. Its smallest quota is 1000.
	cpuPeriod = 100_000
	minCPUs   = 1000.0 / cpuPeriod
	// The kernel refuses larger values, and no machine reaches them.
	maxCPUs  = 1 << 16
	maxTasks = 1 << 22
)

func (g *group) limitCPUs(cpus float64) error {
	quota := int64(min(cpus, maxCPUs)*cpuPeriod + 0.5)
	if g.v2 {
		return g.write("cpu.max", fmt.Sprint(quota, cpuPeriod))
	}
	if err := g.write("cpu.cfs_period_us", cpuPeriod); err != nil {
		return err
	}
	// v1 answers EINVAL when an ancestor's quota is already tighter.
	if err := g.write("cpu.cfs_quota_us", quota); !errors.Is(err, unix.EINVAL) {
		return err
	}
	return nil
}

func (g *group) limitTasks(n int) error { return g.write("pids.max", min(n, maxTasks)) }

func (g *group) cpuUsed() time.Duration {
	if g.v2 {
		return time.Duration(g.count("cpu.stat", "usage_usec")) * time.Microsecond
	}
	return time.Duration(g.count("cpuacct.usage", ""))
}

// limitMemory bounds memory and swap together, and arranges that one kill ends the run:
// on v2 the kernel kills the whole group, on v1 it tells the watcher.
func (e *Enforcer) limitMemory() (err error) {
	g, limit := e.memory, e.limits.Memory
	var swapErr error
	if g.v2 {
		err = errors.Join(g.write("memory.max", limit), g.write("memory.oom.group", 1))
		swapErr = g.write("memory.swap.max", 0)
	} else {
		// A new group inherits oom_kill_disable, under which it would hang at its limit.
		if err = errors.Join(g.write("memory.limit_in_bytes", limit), g.write("memory.oom_control", 0)); err == nil {
			e.oomEvents, err = g.notifyOOM()
		}
		swapErr = g.write("memory.memsw.limit_in_bytes", limit)
	}
	if errors.Is(swapErr, fs.ErrNotExist) {
		var info unix.Sysinfo_t
		swapErr = unix.Sysinfo(&info)
		e.swapUncounted = info.Totalswap > 0
	}
	return errors.Join(err, swapErr)
}

// notifyOOM returns a file that becomes readable when the v1 group runs out of memory.
func (g *group) notifyOOM() (*os.File, error) {
	control, err := os.Open(filepath.Join(g.dir, "memory.oom_control"))
	if err != nil {
		return nil, err
	}
	defer control.Close()
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("eventfd: %w", err)
	}
	events := os.NewFile(uintptr(fd), "oom events")
	if err := g.write("cgroup.event_control", fmt.Sprint(fd, control.Fd())); err != nil {
		return nil, errors.Join(err, events.Close())
	}
	return events, nil
}

func (g *group) oomKilled() bool {
	if g.v2 {
		return g.count("memory.events", "oom_kill") > 0
	}
	return g.count("memory.oom_control", "oom_kill") > 0
}

// chargeSlack covers the largest charge that can fail and cause a kill, a huge page.
const chargeSlack = 2 << 20

func (g *group) reachedMemoryLimit() bool {
	if g.v2 {
		return g.count("memory.events", "oom") > 0
	}
	peak := max(g.count("memory.max_usage_in_bytes", ""), g.count("memory.memsw.max_usage_in_bytes", ""))
	return peak+chargeSlack >= g.count("memory.limit_in_bytes", "")
}
