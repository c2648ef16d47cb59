package limits

import "time"

// A cpuMeter adds up the tree's CPU time without a cgroup.
//
// The kernel credits a child's time to the parent that waits for it, but to nobody if
// the parent ignores SIGCHLD. So the meter keeps two sums, each a lower bound, and takes
// the larger: what the living have used or been credited with, and all it has itself
// seen any process use.
type cpuMeter struct {
	proc     procfs
	last     map[identity]time.Duration
	observed time.Duration
	// busy is set when processes came or went since the pass before.
	busy bool
}

func (m *cpuMeter) used() (time.Duration, error) {
	all, err := m.proc.processes()
	if err != nil {
		return 0, err
	}
	var credited time.Duration
	now := make(map[identity]time.Duration, len(all))
	m.busy = false
	for _, p := range all {
		credited += p.reaped
		if p.id.pid == initPID {
			continue
		}
		before, known := m.last[p.id]
		credited += p.own
		m.observed += p.own - before
		m.busy = m.busy || !known
		now[p.id] = p.own
	}
	m.busy = m.busy || len(now) != len(m.last)
	m.last = now
	return max(credited, m.observed), nil
}
