package dnsproxy

import (
	"context"
	"sync"
	"time"

	"github.com/egressbox/egressbox/policy"
)

const (
	// maxCacheCost caps the cache, in bytes on the wire plus entryCost for each answer. Parsed, they take a few times that.
	maxCacheCost = 1 << 20
	entryCost    = 400
)

// cacheKey includes the resolv.conf version, so answers from servers that the host has left are not used again.
type cacheKey struct {
	conf  *resolvConf
	name  policy.Name
	qtype uint16
}

type cacheEntry struct {
	done   chan struct{} // closed once result and err are set
	result result
	err    error
	cost   int // 0 while the query is under way
}

// upstream asks the host's nameservers, once for all who want the same thing, and keeps answers for their TTL.
type upstream struct {
	ready func() error // see Options

	mu      sync.Mutex
	entries map[cacheKey]*cacheEntry
	cost    int
}

func (u *upstream) ask(ctx context.Context, conf *resolvConf, name policy.Name, qtype uint16) (result, error) {
	key := cacheKey{conf, name, qtype}
	u.mu.Lock()
	e := u.entries[key]
	if e != nil && e.cost > 0 && time.Now().Before(e.result.expires) {
		u.mu.Unlock()
		return e.result, nil
	}
	if e != nil && e.cost == 0 {
		u.mu.Unlock()
		select {
		case <-e.done:
			return e.result, e.err
		case <-ctx.Done():
			return result{}, errNoAnswer
		}
	}
	u.remove(key)
	if u.entries == nil {
		u.entries = make(map[cacheKey]*cacheEntry)
	}
	e = &cacheEntry{done: make(chan struct{})}
	u.entries[key] = e
	u.mu.Unlock()

	if u.ready != nil {
		e.err = u.ready()
	}
	if e.err == nil {
		e.result, e.err = query(ctx, conf, name, qtype)
	}
	close(e.done)

	u.mu.Lock()
	defer u.mu.Unlock()
	if e.err != nil {
		u.remove(key)
		return e.result, e.err
	}
	e.cost = entryCost + e.result.size
	u.cost += e.cost
	for victim, other := range u.entries { // in random order, which no pattern of lookups can defeat
		if u.cost <= maxCacheCost {
			break
		}
		if other.cost > 0 {
			u.remove(victim)
		}
	}
	return e.result, nil
}

func (u *upstream) remove(key cacheKey) {
	if e := u.entries[key]; e != nil {
		u.cost -= e.cost
		delete(u.entries, key)
	}
}
