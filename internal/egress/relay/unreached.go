package relay

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
)

// maxHints keeps a port scan's failures to a few lines.
const maxHints = 5

// unreachable tells people of an allowed destination that did not answer. If the client gets the same
// error as it would outside, that is only a hint: it may be waiting for a port, or have another address to try.
func (f *flow) unreachable(err error, clientLearns bool) {
	r, dest := f.relay, f.destination()
	text := fmt.Sprintf("%s is allowed, but could not be reached: %v", dest, cause(err))
	skipsProxy := r.opts.Proxy == nil && proxyVariable(os.Getenv) != "" && !f.dst.Addr().IsLoopback()
	if skipsProxy {
		text += "; HTTPS_PROXY is set, so you may need --proxy env"
	}
	// A client cannot know of a proxy. And after dialTimeout, its hang needs explaining.
	aboutProxy := (skipsProxy || r.opts.Proxy != nil && !f.dst.Addr().IsLoopback()) && !errors.Is(err, errNoAnswer)
	if !clientLearns || aboutProxy || expired(err) {
		r.opts.Recorder.Notice("unreachable "+dest, text)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.hints) < maxHints {
		r.hints[dest] = text
	}
}

// answered withdraws the hint about a destination that has accepted after all.
func (r *Relay) answered(dest string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.hints, dest)
}

// Hints name the allowed destinations that could not be reached, for when the command has failed.
func (r *Relay) Hints() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Sorted(maps.Values(r.hints))
}
