package relay

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/egress/judge"
	"github.com/egressbox/egressbox/internal/egress/memcap"
	"github.com/egressbox/egressbox/internal/egress/namecheck"
	"github.com/egressbox/egressbox/policy"
)

// A flow is one TCP connection or UDP conversation, from admission to its close event.
type flow struct {
	relay *Relay
	dst   netip.AddrPort // for a published port, the address on the host
	proto policy.Proto

	ctx      context.Context // done once the flow is cut or over
	cancel   context.CancelFunc
	sent     chan struct{} // closed once all that will go out has been written to farEnds
	markSent func()

	name      atomic.Pointer[policy.Name] // of the first verdict, for those who may run beside admit
	up, down  atomic.Int64
	held      atomic.Int64 // this flow's share of Relay.held
	stranded  atomic.Int64 // see noteStranded
	lingering atomic.Int64 // see Intercepted.Linger
	lost      atomic.Bool  // lose has been called
	announced atomic.Bool  // the connect event is out; set under announcing

	asking atomic.Bool // it waits for the owner's answer, or was refused by it
	once   policy.Rule // what allows only this flow; set before admit

	// announcing is held while the connect event is recorded. mu is not, since an observer may reload.
	announcing sync.Mutex

	// Set by admit, and constant from then on. A published flow has neither.
	judged *judge.Connection
	check  *namecheck.Checker // nil if the flow's names are not read

	// mu orders the calls to judged. It is held from asking the judge to noting its answer,
	// so a reload cannot slip between.
	mu        sync.Mutex
	admitted  bool
	connect   audit.Event // who the flow is with, as its events tell it
	silent    bool        // refused or over: too late for a connect event
	reason    string      // why it was cut
	drain     func()      // if set, Close calls it to have the flow finish sending
	published bool
	client    *end              // the command's side of a TCP flow, once there is one
	farEnds   map[*end]struct{} // its other side; an intercepted flow may have several
}

// open registers a flow, or refuses it if there are too many. The caller must finish it.
func (r *Relay) open(dst netip.AddrPort, proto policy.Proto) *flow {
	dst = netip.AddrPortFrom(dst.Addr().Unmap(), dst.Port())
	f := &flow{relay: r, dst: dst, proto: proto, sent: make(chan struct{}), farEnds: map[*end]struct{}{}}
	f.connect = audit.Event{Event: audit.Connect, Verdict: audit.Allow, Addr: dst.Addr(), Port: dst.Port(), Proto: proto.String()}
	f.ctx, f.cancel = context.WithCancel(context.Background())
	f.markSent = sync.OnceFunc(func() { close(f.sent) })

	r.mu.Lock()
	room := r.room[proto] > 0
	if room {
		r.room[proto]--
		r.flows[f] = struct{}{}
		r.running.Add(1)
	}
	r.mu.Unlock()
	if !room {
		f.refuse(judge.Because(fmt.Sprintf("the command has too many open %s flows", proto)))
		return nil
	}
	// Only now that overdrawn would find the flow is it safe to look at the budget.
	if r.spent() {
		f.refuse(judge.Because(errBudget.Error()))
		f.finish()
		return nil
	}
	if f.afford() != nil {
		f.finish()
		return nil
	}
	return f
}

// afford refuses and cuts the flow if the supervisor has no memory to spare for it.
func (f *flow) afford() error {
	if memcap.Spent() && f.ctx.Err() == nil {
		f.refuse(judge.Because(memcap.Reason))
		f.cancel()
	}
	return f.ctx.Err()
}

// finish records the close event and gives back what the flow held.
func (f *flow) finish() {
	r := f.relay
	f.cancel()
	f.markSent()
	f.announce()
	f.mu.Lock()
	event := f.connect
	event.Event, event.Verdict, event.Rule, event.Reason = audit.Close, "", "", f.reason
	if f.admitted {
		event.Detail = new(audit.Detail)
		event.Detail.Names, event.Detail.Opaque = f.judged.Needs(f.up.Load() > 0)
	}
	f.admitted = false
	if f.judged != nil {
		f.judged.Close()
	}
	f.mu.Unlock()
	if f.announced.Load() {
		event.BytesUp, event.BytesDown = f.up.Load(), f.down.Load()
		r.opts.Recorder.Record(event)
	}
	r.held.Add(-f.held.Load())
	r.mu.Lock()
	delete(r.flows, f)
	r.room[f.proto]++
	r.mu.Unlock()
	r.running.Done()
}

// cut resets the flow.
func (f *flow) cut(reason string) {
	f.mu.Lock()
	if f.reason == "" {
		f.reason = reason
	}
	f.mu.Unlock()
	f.cancel()
}

// announce records the connect event, once, and before any byte goes out.
func (f *flow) announce() {
	if f.announced.Load() {
		return
	}
	f.announcing.Lock()
	defer f.announcing.Unlock()
	f.mu.Lock()
	event, silent := f.connect, f.silent
	f.mu.Unlock()
	if !f.announced.Load() && !silent {
		f.relay.opts.Recorder.Record(event)
		f.announced.Store(true)
	}
}

// clear must be asked before bytes are written: none may move unless the flow is in the log.
// An error means that the flow has ended.
func (f *flow) clear() error {
	f.announce()
	if f.relay.opts.Recorder.Broken() {
		f.cancel()
	}
	return f.ctx.Err()
}

// logReady must be asked before a connection is made, which may come ahead of the connect event.
// An error has ended the flow.
func (f *flow) logReady() error {
	err := f.relay.opts.Recorder.Ready()
	if err != nil {
		f.cancel()
	}
	return err
}

func (f *flow) refuse(why *judge.Refusal) {
	f.mu.Lock()
	event := f.connect
	f.silent, f.reason = true, why.Reason
	f.mu.Unlock()
	event.Verdict = audit.Deny
	judge.Cite(&event, why.Ruling)
	if why.Host != "" {
		event.Host = why.Host
	}
	if why.Port != 0 {
		event.Port = why.Port
	}
	f.relay.opts.Recorder.Record(event)
}

// charge counts n bytes that are about to be written, and returns how many may be.
func (f *flow) charge(up bool, n int) int {
	if up {
		n = f.relay.grant(n)
	}
	f.count(up, n)
	return n
}

func (f *flow) count(up bool, n int) {
	if up {
		f.up.Add(int64(n))
		f.relay.opts.Recorder.Traffic(int64(n), 0)
	} else {
		f.down.Add(int64(n))
		f.relay.opts.Recorder.Traffic(0, int64(n))
	}
}

// destination names the flow's far side as a rule would.
func (f *flow) destination() string {
	if name := f.name.Load(); name != nil && *name != "" {
		return joinHostPort(string(*name), f.dst.Port())
	}
	return f.dst.String()
}

func joinHostPort(host string, port uint16) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}
