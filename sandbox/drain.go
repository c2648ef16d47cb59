package sandbox

import (
	"sync"
	"sync/atomic"
	"time"
)

// lastCall is how long the network may go on delivering once the run has been told to end.
const lastCall = 2 * time.Second

// A drain is the time after the command's end, in which its last bytes are still on their way out.
type drain struct {
	// giveUp is closed when they are no longer waited for.
	giveUp  chan struct{}
	hurried sync.Once
	// interrupted is set once a signal has asked the command to end.
	interrupted atomic.Bool
}

func (d *drain) hurry() {
	d.hurried.Do(func() { time.AfterFunc(lastCall, func() { close(d.giveUp) }) })
}
