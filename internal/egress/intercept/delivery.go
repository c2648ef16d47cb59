package intercept

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// probeEvery is how often a request in flight checks that its client is still there.
	probeEvery = time.Second
	// cancelGrace is how long a server is left to take in a request whose client is gone.
	// Cancelled at once, the request could be discarded before the server has looked at it.
	cancelGrace = 2 * time.Second
	// orphanTimeout bounds the writing of such a request. What is left of it is
	// at most a socket's buffer, a few megabytes.
	orphanTimeout = 5 * time.Minute
)

// A delivery follows one request to the far side, and passes on what becomes of its client.
// net/http would cancel a request at the client's end of file, even one that has yet to leave. Here:
//
//	the client                  the far side gets
//	half-closes or closes       the request, and over HTTP/1 then the same half-close
//	is gone (a reset)           the request if it was complete, and then its cancellation
//	resets an HTTP/2 stream     likewise, but sooner
type delivery struct {
	*session
	settle func() // tells the ledger

	far       atomic.Pointer[farConn] // nil if the far side speaks HTTP/2
	written   latch
	writtenAt atomic.Pointer[time.Time]
	upgraded  atomic.Bool // to WebSocket
}

// follow returns the request to forward in place of r. The handler must call stop before it returns.
func (d *delivery) follow(w http.ResponseWriter, r *http.Request) (_ *http.Request, stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
	disarm := context.AfterFunc(d.ctx, cancel)
	var watchers sync.WaitGroup
	watchers.Go(func() { d.passOnEnd(ctx, w, r) })
	watchers.Go(func() {
		d.awaitAbandonment(ctx, r)
		cancel()
	})
	return r.WithContext(httptrace.WithClientTrace(ctx, d.trace(ctx, r))), func() {
		disarm()
		cancel()
		watchers.Wait()
	}
}

func (d *delivery) trace(ctx context.Context, r *http.Request) *httptrace.ClientTrace {
	return &httptrace.ClientTrace{
		GotConn: func(info httptrace.GotConnInfo) {
			far, _ := info.Conn.(*farConn)
			d.far.Store(far)
		},
		WroteRequest: func(info httptrace.WroteRequestInfo) {
			switch far := d.far.Load(); {
			case info.Err != nil:
			case far != nil && r.ContentLength <= 0:
				// The empty line that ends such a request is still in net/http's buffer.
				far.afterWrite.Store(new(d.markWritten))
			case far == nil && r.ContentLength != 0:
				context.AfterFunc(ctx, d.Linger())
				d.markWritten()
			default:
				d.markWritten()
			}
		},
	}
}

func (d *delivery) markWritten() {
	d.writtenAt.Store(new(time.Now()))
	d.written.set()
	d.settle()
}

// passOnEnd acts on the end of the client's stream.
func (d *delivery) passOnEnd(ctx context.Context, w http.ResponseWriter, r *http.Request) {
	if !await(ctx, d.ledger.finished) {
		return
	}
	if r.ProtoMajor == 2 {
		// A body that is not complete never will be. This fails it after the bytes that did come.
		_ = http.NewResponseController(w).SetReadDeadline(time.Unix(1, 0)) // HTTP/2 always can
		return
	}
	// Whether a half-close means "never mind" is for the server to say. Should one
	// fail, so has the connection, and reading the response finds that out.
	if !await(ctx, d.written) {
		return
	}
	if d.client.saidGoodbye.Load() {
		_ = d.far.Load().CloseWrite()
	}
	if await(ctx, d.client.raw.fin) {
		_ = closeWrite(d.far.Load().tcp)
	}
}

// awaitAbandonment returns when the request should be cancelled, or has ended.
func (d *delivery) awaitAbandonment(ctx context.Context, r *http.Request) {
	var streamReset <-chan struct{}
	if r.ProtoMajor == 2 {
		streamReset = r.Context().Done()
	}
	probes := time.NewTicker(probeEvery)
	defer probes.Stop()
	for gone := d.client.raw.gone; !gone.isSet(); {
		select {
		case <-ctx.Done():
			return
		case <-gone.Done():
		case <-probes.C:
			d.client.raw.probe()
		case <-streamReset:
			if !gone.isSet() {
				soon, cancel := context.WithTimeout(ctx, cancelGrace)
				await(soon, d.written)
				cancel()
				return
			}
		}
	}
	d.finishOrphan(ctx)
}

// finishOrphan waits until the far side has had what a client sent before it went.
func (d *delivery) finishOrphan(ctx context.Context) {
	bounded, cancel := context.WithTimeout(ctx, orphanTimeout)
	defer cancel()
	if await(bounded, d.written) {
		select {
		case <-time.After(time.Until(d.writtenAt.Load().Add(cancelGrace))):
		case <-ctx.Done():
		}
		if !d.upgraded.Load() || await(bounded, d.ledger.finished) {
			return
		}
	}
	if ctx.Err() == nil {
		d.recorder.WarnOnce("orphan "+d.authority, fmt.Sprintf(
			"%s had not taken a whole request %v after its client closed the connection; the rest is dropped", d.authority, orphanTimeout))
	}
}

// await reports whether l was set before ctx ended.
func await(ctx context.Context, l latch) bool {
	select {
	case <-l.Done():
		return true
	case <-ctx.Done():
		return false
	}
}
