package intercept

import (
	"context"
	"sync"
	"time"
)

// startTimeout is how long a request that net/http has read may take to reach our handler.
// One that takes longer was malformed, and net/http has answered it by itself.
const startTimeout = 2 * time.Second

// A latch is a condition that, once true, stays so.
type latch struct {
	context.Context
	set context.CancelFunc
}

func newLatch() latch {
	ctx, set := context.WithCancel(context.Background())
	return latch{ctx, set}
}

func (l latch) isSet() bool { return l.Err() != nil }

// A ledger counts the requests of one flow on their way out, to tell when the last has left.
type ledger struct {
	finished latch  // net/http has read all that the client will send
	started  latch  // and each request has reached the handler
	sent     func() // and has been written to the far side, or refused

	mu       sync.Mutex
	expected int // read by net/http, and not yet in the handler
	unsent   int // in the handler
}

func newLedger(sent func()) *ledger {
	return &ledger{finished: newLatch(), started: newLatch(), sent: sent}
}

// expect notes that net/http has read the head of a request.
func (l *ledger) expect() { l.update(func() { l.expected++ }) }

// start notes that a request has reached the handler, which calls settle once it is written or refused.
func (l *ledger) start() (settle func()) {
	l.update(func() { l.expected--; l.unsent++ })
	return sync.OnceFunc(func() { l.update(func() { l.unsent-- }) })
}

// finish notes that no more requests will come.
func (l *ledger) finish() {
	l.update(l.finished.set)
	if !l.started.isSet() {
		time.AfterFunc(startTimeout, func() { l.update(l.started.set) })
	}
}

func (l *ledger) update(change func()) {
	l.mu.Lock()
	change()
	if l.finished.isSet() && l.expected <= 0 {
		l.started.set()
	}
	done := l.started.isSet() && l.unsent == 0
	l.mu.Unlock()
	if done {
		l.sent()
	}
}
