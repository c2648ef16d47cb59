// Package memcap is the cap behind all the others. Each of those bounds one thing that a command
// can make the supervisor hold, but they multiply, and net/http holds things that none of them counts.
//
// The cap is the Go runtime's memory limit, so it is one for the whole process. It holds only
// after Enforce: in a program that has other work, a full heap says nothing about the command.
package memcap

import (
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"
)

// Reason is what a refusal for want of memory says.
const Reason = "the command's traffic has used up egressbox's own memory (GOMEMLIMIT)"

const (
	// roomyFor is too short for the heap to grow by more than a few megabytes.
	roomyFor = time.Millisecond
	// spentFor spaces the collections that find out whether memory has come free.
	spentFor = 250 * time.Millisecond
)

var enforced atomic.Bool

// Enforce turns the cap on. It is for a process that does little but supervise.
func Enforce() { enforced.Store(true) }

var last struct {
	sync.Mutex
	spent bool
	until time.Time
}

// Spent reports whether the caller must refuse what would take more memory. Near the limit it
// waits for a collection, which holds back all who are filling the heap.
func Spent() bool {
	if !enforced.Load() {
		return false
	}
	last.Lock()
	defer last.Unlock()
	if time.Until(last.until) > 0 {
		return last.spent
	}
	if last.spent = looksSpent(); last.spent {
		runtime.GC()
		last.spent = looksSpent()
	}
	if last.until = time.Now().Add(roomyFor); last.spent {
		last.until = time.Now().Add(spentFor)
	}
	return last.spent
}

// looksSpent leaves a third of the limit for garbage and for the runtime itself. It may be out of
// date, since only a collection tells what is live.
func looksSpent() bool {
	samples := []metrics.Sample{
		{Name: "/gc/gomemlimit:bytes"}, {Name: "/gc/heap/live:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"},
	}
	metrics.Read(samples)
	limit, live, objects, stacks := samples[0].Value.Uint64(), samples[1].Value.Uint64(), samples[2].Value.Uint64(), samples[3].Value.Uint64()
	return live+stacks > limit/3*2 || objects+stacks > limit
}
