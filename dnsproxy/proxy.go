// Package dnsproxy is the sandbox's only resolver. It answers for allowed names as the host would,
// and has the gate admit each address before the answer goes out. A refused name goes nowhere.
//
// It is one part of package sandbox, whose internal types it takes; programs should use that one.
package dnsproxy

import (
	"context"
	"net/netip"
	"sync"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/egress/judge"
	"github.com/egressbox/egressbox/policy"
)

// Options configures a Proxy. Gate and Record are required.
type Options struct {
	Gate   *judge.Gate
	Record func(audit.Event)
	// Ready, if set, is asked before each query goes upstream. An error fails the lookup instead.
	Ready func() error
	// Notice, if set, tells the user once per key that the host could not resolve an allowed name.
	Notice func(key, text string)
	// ViaProxy reports whether flows to a name go through an upstream proxy. It is nil if there is none.
	ViaProxy func(policy.Name) bool
	// NoStandIns is for routed mode, where no relay is there to lead a stand-in address anywhere.
	NoStandIns bool
	// NoIPv6 leaves every AAAA answer empty.
	NoIPv6 bool
}

// Proxy serves DNS for one run.
type Proxy struct {
	opts     Options
	host     hostConfig
	upstream upstream
	services serviceLabels
	routable func(netip.Addr) bool

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	queries slots

	mu      sync.Mutex // orders Serve's start against Close
	serving sync.WaitGroup
}

// New returns a proxy. It reads the host's files at the first query, not before.
func New(opts Options) *Proxy {
	p := &Proxy{opts: opts, routable: hostCanRoute}
	p.host.hosts.path, p.host.resolvConf.path, p.host.port = "/etc/hosts", "/etc/resolv.conf", 53
	p.upstream.ready = opts.Ready
	p.queries.free = make(chan struct{}, maxQueries)
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p
}

// Close closes the sockets given to Serve, abandons lookups in progress, and returns once nothing more will be recorded.
func (p *Proxy) Close() {
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	p.serving.Wait()
}

// ResolvConf returns the sandbox's /etc/resolv.conf. It has no search line: the proxy walks the host's search list
// itself, so that clients ask only for the names they mean.
func ResolvConf(nameserver netip.Addr) []byte {
	return []byte("nameserver " + nameserver.String() + "\noptions edns0\n")
}
