package limits

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A memoryMeter adds up, without a cgroup, the memory that the host cannot take back:
// anonymous pages, swap, page tables and shared memory. Cached files do not count.
type memoryMeter struct {
	proc   procfs
	stores []*os.File
	shm    *shmMount
	nested bool
}

// A tenant is a process that has memory.
type tenant struct {
	process
	thread string // the directory of a live thread; the main one may have exited
	status string
}

const kB = 1024

// room returns how far the tree is under limit; it is negative when the tree is over.
func (m *memoryMeter) room(limit int64) (int64, error) {
	tenants, err := m.tenants()
	if err != nil {
		return 0, err
	}
	// The kernel's counters cost nothing to read but count a shared page once for each
	// sharer. Page tables are walked only when that sum is too high.
	used, err := m.sum(tenants, m.roughly)
	if err != nil || used <= limit {
		return limit - used, err
	}
	if used, err = m.sum(tenants, m.exactly); err != nil || used <= limit {
		return limit - used, err
	}
	// No pass is atomic: a fork or an exit during it shifts the shares. Look once more.
	time.Sleep(minPause)
	used, err = m.sum(tenants, m.exactly)
	return limit - used, err
}

func (m *memoryMeter) sum(tenants []tenant, measure func(tenant, *shared) (int64, error)) (int64, error) {
	files, err := m.sharedMemory(tenants)
	if err != nil {
		return 0, err
	}
	used := files.bytes
	for _, t := range tenants {
		n, err := measure(t, files)
		if unlessGone(err) != nil {
			return 0, err
		}
		used += n
	}
	return used, nil
}

func (m *memoryMeter) tenants() ([]tenant, error) {
	all, err := m.proc.processes()
	if err != nil {
		return nil, err
	}
	var tenants []tenant
	for _, p := range all {
		if p.id.pid == initPID {
			continue
		}
		threads := []string{p.dir()}
		if p.addressSpace == 0 {
			if threads, err = m.threads(p.dir()); unlessGone(err) != nil {
				return nil, err
			}
		}
		for _, thread := range threads {
			status, err := m.proc.read(thread + "/status")
			if unlessGone(err) != nil {
				return nil, err
			}
			if hasMemory(status) {
				tenants = append(tenants, tenant{p, thread, status})
				break
			}
		}
	}
	return tenants, nil
}

func hasMemory(status string) bool { return strings.Contains(status, "\nVmPTE:") }

func (m *memoryMeter) threads(dir string) ([]string, error) {
	names, err := m.proc.list(dir + "/task")
	for i, name := range names {
		names[i] = dir + "/task/" + name
	}
	return names, err
}

func (m *memoryMeter) roughly(t tenant, _ *shared) (int64, error) {
	return kB * (field(t.status, "RssAnon:") + field(t.status, "RssShmem:") + field(t.status, "VmSwap:") + field(t.status, "VmPTE:")), nil
}

// exactly gives each sharer of a page its share of it.
func (m *memoryMeter) exactly(t tenant, files *shared) (int64, error) {
	if m.borrowsMemory(t) {
		return 0, nil
	}
	rollup, err := m.proc.read(t.thread + "/smaps_rollup")
	if errors.Is(err, fs.ErrPermission) {
		return m.roughly(t, files)
	} else if err != nil {
		return 0, err
	}
	used := kB * (field(rollup, "Pss_Anon:") + field(rollup, "SwapPss:") + field(t.status, "VmPTE:"))
	if field(rollup, "Pss_Shmem:") == 0 {
		return used, nil
	}
	smaps, err := m.proc.open(t.thread + "/smaps")
	if err != nil {
		return used, err
	}
	defer smaps.Close()
	mapped, err := files.uncounted(smaps)
	return used + mapped, err
}

// borrowsMemory reports whether t is a child of vfork, which shows its parent's memory as
// its own until it calls execve. One of the parent's threads sleeps in state D meanwhile.
func (m *memoryMeter) borrowsMemory(t tenant) bool {
	if t.flags&forkedNoExec == 0 || t.parent == initPID {
		return false
	}
	threads, _ := m.threads(strconv.Itoa(t.parent))
	return slices.ContainsFunc(threads, func(thread string) bool {
		parent, err := m.proc.stat(thread)
		if err != nil || parent.state != 'D' {
			return false
		}
		child, err := m.proc.stat(t.thread)
		return err == nil && child.addressSpace == parent.addressSpace
	})
}
