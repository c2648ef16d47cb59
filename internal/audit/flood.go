package audit

import "time"

const (
	// floodBurst is how many refusals, or lookups, get a line each before counting
	// starts: more than an honest run makes in one go.
	floodBurst = 1000
	// One more line is earned at each interval. Lookups are ordinary work, so they earn faster.
	refusalInterval = 5 * time.Second
	lookupInterval  = 200 * time.Millisecond

	// maxSeen bounds the memory of which destinations have had a line.
	maxSeen = 1024
	// maxSummaries is how many destinations a summary counts one by one.
	maxSummaries = 100
)

// A budget is a token bucket that starts full.
type budget struct {
	burst    int
	interval time.Duration
	fullAt   time.Time
}

func (b *budget) take(now time.Time) bool {
	if b.fullAt.Before(now) {
		b.fullAt = now
	}
	if b.fullAt.Sub(now) > time.Duration(b.burst-1)*b.interval {
		return false
	}
	b.fullAt = b.fullAt.Add(b.interval)
	return true
}

// A flood decides which events of one class get their own line, and counts the
// rest. New destinations have a budget of their own, so that hammering on one
// does not hide the next.
type flood struct {
	fresh, repeated budget
	seen            map[floodKey]struct{}
	counted         []Event
	index           map[floodKey]int // into counted
}

type floodKey struct{ event, destination string }

func newFlood(interval time.Duration) flood {
	full := budget{burst: floodBurst, interval: interval}
	return flood{fresh: full, repeated: full}
}

// admit reports whether e gets a line now. If not, the next drain accounts for it.
func (f *flood) admit(e *Event, now time.Time) bool {
	key := floodKey{e.Event, e.destination()}
	if _, repeated := f.seen[key]; repeated {
		if f.repeated.take(now) {
			return true
		}
	} else if f.fresh.take(now) {
		if f.seen == nil || len(f.seen) == maxSeen {
			f.seen = map[floodKey]struct{}{}
		}
		f.seen[key] = struct{}{}
		return true
	}
	f.count(key, *e)
	return false
}

func (f *flood) count(key floodKey, e Event) {
	e.Count = e.weight()
	i, known := f.index[key]
	if !known && len(f.counted) >= maxSummaries {
		key = floodKey{event: e.Event}
		e = Event{Event: e.Event, Verdict: e.Verdict, Count: e.Count, Reason: "other destinations, too many to list"}
		i, known = f.index[key]
	}
	if known {
		f.counted[i].Count += e.Count
		return
	}
	if f.index == nil {
		f.index = map[floodKey]int{}
	}
	f.index[key] = len(f.counted)
	f.counted = append(f.counted, e)
}

// drain returns, and forgets, one event with a Count for each destination that was counted.
func (f *flood) drain() []Event {
	counted := f.counted
	f.counted, f.index = nil, nil
	return counted
}
