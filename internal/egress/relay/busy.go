package relay

import (
	"net/netip"
	"slices"
	"sync"
	"time"
)

// A hold makes a connection wait for two handshakes in a row. A destination that accepts one
// connection after another is spared that, until it fails or the connections pause. The one that
// finds it closed is accepted and then reset.
const (
	// busyAfter connections, each within busyGap of the last, are more than a loop that waits for a port makes.
	busyAfter = 16
	busyGap   = 20 * time.Millisecond
	// maxStreaks bounds the memory of destinations, and so the firewall's rules for them.
	maxStreaks = 32
)

// busyDestinations keeps the firewall's list of destinations that skip the hold.
type busyDestinations struct {
	apply   func([]netip.AddrPort)
	changed chan struct{} // has room for one

	mu       sync.Mutex
	streaks  map[netip.AddrPort]streak
	watching bool
}

type streak struct {
	length int
	last   time.Time
}

func newBusyDestinations(apply func([]netip.AddrPort)) *busyDestinations {
	return &busyDestinations{apply: apply, changed: make(chan struct{}, 1), streaks: map[netip.AddrPort]streak{}}
}

// accepted notes a connection that dst has accepted.
func (b *busyDestinations) accepted(dst netip.AddrPort) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s, known := b.streaks[dst]
	if !known && len(b.streaks) == maxStreaks {
		clear(b.streaks)
	}
	if time.Since(s.last) > busyGap {
		s.length = 0
	}
	b.streaks[dst] = streak{s.length + 1, time.Now()}
	if s.length+1 >= busyAfter && !b.watching && b.apply != nil {
		b.watching = true
		go b.watch()
	}
}

// failed notes a connection that dst has not accepted.
func (b *busyDestinations) failed(dst netip.AddrPort) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.streaks, dst)
	select {
	case b.changed <- struct{}{}:
	default:
	}
}

// watch runs while any destination is busy.
func (b *busyDestinations) watch() {
	var applied []netip.AddrPort
	for {
		busy := b.list()
		if !slices.Equal(busy, applied) {
			b.apply(busy)
			applied = busy
		}
		if len(busy) == 0 {
			break
		}
		select {
		case <-b.changed:
		case <-time.After(busyGap):
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.watching = false
}

func (b *busyDestinations) list() (busy []netip.AddrPort) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for dst, s := range b.streaks {
		if s.length >= busyAfter && time.Since(s.last) <= busyGap {
			busy = append(busy, dst)
		}
	}
	slices.SortFunc(busy, netip.AddrPort.Compare)
	return busy
}
