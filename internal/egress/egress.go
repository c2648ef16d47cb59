// Package egress is the supervisor's side of a run's network. It wires the policy, the judge, the
// DNS proxy and either the relay or the routed uplink to the sockets of a gateway.
package egress

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"sync"

	"github.com/egressbox/egressbox/dnsproxy"
	"github.com/egressbox/egressbox/firewall"
	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/egress/gateway"
	"github.com/egressbox/egressbox/internal/egress/intercept"
	"github.com/egressbox/egressbox/internal/egress/judge"
	"github.com/egressbox/egressbox/internal/egress/relay"
	"github.com/egressbox/egressbox/internal/egress/uplink"
	"github.com/egressbox/egressbox/internal/initrpc"
	"github.com/egressbox/egressbox/policy"
)

// Options are the settings that are not part of a policy.
type Options struct {
	Recorder *audit.Recorder
	// Learn lets any name through, as if it had an exact rule.
	Learn bool
}

// A Network is the network of one run. Call New, Connect and Close in that order; Reload may be
// called from any goroutine.
type Network struct {
	opts    Options
	mode    policy.NetMode
	audited bool

	// Set by New, and nil where the run has no use for them.
	own       *ownAddrs
	judge     *judge.Judge
	dns       *dnsproxy.Proxy
	relay     *relay.Relay
	intercept *intercept.Interceptor
	uplink    *uplink.Uplink
	published []published

	// mu guards what follows, until closed is set and Close has it all to itself. Nothing is recorded or
	// waited for under mu, since an observer may call Reload.
	mu        sync.Mutex
	known     []netip.Addr  // in routed mode, the host's addresses as the first policy has them
	conn      *initrpc.Conn // nil unless Connect was called
	gateway   Gateway       // not changed once anything is served
	stack     Stack         // likewise; may be nil
	connected bool
	closed    bool
	logs      []*firewall.Log
	sockets   gateway.Sockets
	loopback  map[policy.LoopbackPort]gateway.Listeners
	inside    *gateway.Tap // nil until there is a loopback rule
	stopDials context.CancelFunc
	serving   sync.WaitGroup
}

// New checks cfg and prepares what needs no namespace.
func New(cfg *policy.Config, opts Options) (_ *Network, err error) {
	n := &Network{opts: opts, mode: cfg.Net, audited: cfg.Audit != ""}
	defer func() {
		if err != nil {
			_ = n.Close(nil) // nothing has been sent
		}
	}()
	if n.mode == policy.NetNone {
		return n, cfg.Validate()
	}
	if n.own, err = watchOwnAddrs(); err != nil {
		return nil, err
	}
	p, known, err := n.compile(cfg)
	if err != nil {
		return nil, err
	}
	n.known = known
	n.judge = judge.New(p, forwardedOnly{n})

	dns := dnsproxy.Options{Gate: n.judge, Record: opts.Recorder.Record, Ready: opts.Recorder.Ready, Notice: opts.Recorder.Notice}
	if n.mode == policy.NetRouted {
		if n.uplink, err = uplink.New(); err != nil {
			return nil, err
		}
		dns.NoStandIns, dns.NoIPv6 = true, !n.uplink.IPv6()
	} else if dns.ViaProxy, err = n.newRelay(cfg); err != nil {
		return nil, err
	}
	n.dns = dnsproxy.New(dns)
	return n, nil
}

// newRelay returns what tells the names that an upstream proxy handles, if there is one.
func (n *Network) newRelay(cfg *policy.Config) (viaProxy func(policy.Name) bool, err error) {
	opts := relay.Options{Judge: n.judge, Recorder: n.opts.Recorder, MaxUpload: int64(cfg.MaxUpload)}
	opts.SkipHold = func(busy []netip.AddrPort) {
		_ = n.gateway.SkipHold(busy) // it fails once the gateway is gone; and the list decides nothing about what may pass
	}
	if opts.Proxy, err = relay.ParseProxy(cfg.Proxy, os.Getenv); err != nil {
		return nil, err
	} else if opts.Proxy != nil {
		viaProxy = opts.Proxy.Handles
	}
	if n.intercept, err = intercept.New(cfg, n.judge, n.opts.Recorder); err != nil {
		return nil, err
	} else if n.intercept != nil {
		opts.Intercept = n.intercept
	}
	n.relay = relay.New(opts)
	return viaProxy, n.listenOnHost(cfg.Publish)
}

// Inside returns the files, by absolute path, and the environment variables that the sandbox needs.
func (n *Network) Inside() (files map[string][]byte, env []string) {
	if n.mode == policy.NetNone {
		// Nothing listens there, so a lookup fails at once.
		return map[string][]byte{"/etc/resolv.conf": []byte("nameserver 127.0.0.1\n")}, nil
	}
	files = map[string][]byte{}
	if n.intercept != nil {
		files, env = n.intercept.Inside()
	}
	files["/etc/resolv.conf"] = dnsproxy.ResolvConf(gateway.Nameserver())
	return files, env
}

// Connect takes over conn, whose other end is with gateway.Serve, and returns once the policy is enforced
// and everything is served. The command must not start if it fails (promise 2: fail closed).
func (n *Network) Connect(conn *initrpc.Conn) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.conn = conn
	client, sockets, err := gateway.Connect(conn, n.mode)
	if err != nil {
		return err
	}
	return n.use(client, sockets, client.Stack())
}

// Use is Connect for a gateway that the caller has connected to, and will end after Close. It takes
// over sockets. If stack is nil, loopback rules and --publish are errors.
func (n *Network) Use(g Gateway, sockets gateway.Sockets, stack Stack) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.use(g, sockets, stack)
}

func (n *Network) use(g Gateway, sockets gateway.Sockets, stack Stack) error {
	n.gateway, n.stack = g, stack
	if n.mode != policy.NetNone {
		if err := n.serve(sockets); err != nil {
			return err
		}
	}
	n.connected = true
	return nil
}

func (n *Network) serve(sockets gateway.Sockets) error {
	n.sockets = sockets
	if err := n.readLog(sockets.Refusals, n.refused, n.lost(audit.Deny)); err != nil {
		return err
	}
	if spans := n.forwarded(n.judge.Policy().Spans()); len(spans) > 0 {
		if err := n.gateway.Replace(spans, nil); err != nil {
			return err
		}
	}
	n.serving.Go(func() { n.dns.Serve(sockets.DNS.UDP, sockets.DNS.TCP) })
	if n.mode == policy.NetRouted {
		return n.attach()
	}
	if err := n.holdFrom(sockets.Tap); err != nil {
		return err
	}
	for _, l := range sockets.Relay {
		n.relayFrom(l, n.gateway.Flow, sockets.Tap)
	}
	if n.opts.Learn && n.stack != nil {
		file, err := n.stack.LogUnanswered()
		if err != nil {
			return err
		}
		if err := n.readLog(file, n.unanswered, func(int64) {}); err != nil {
			return err
		}
	}
	if err := n.publish(); err != nil {
		return err
	}
	return n.openLoopback(n.judge.Policy().Loopback())
}

func (n *Network) readLog(file *os.File, seen func(firewall.Packet), lost func(int64)) error {
	log, err := firewall.ReadLog(file, seen, lost)
	return n.keepLog(file, log, err)
}

// holdFrom gives the relay the SYNs that tap's namespace holds.
func (n *Network) holdFrom(tap gateway.Tap) error {
	log, err := firewall.ReadHeld(tap.Held, func(syn []byte) { n.relay.Hold(syn, tap.Send) })
	return n.keepLog(tap.Held, log, err)
}

func (n *Network) keepLog(file *os.File, log *firewall.Log, err error) error {
	if err != nil {
		return errors.Join(err, file.Close())
	}
	n.logs = append(n.logs, log)
	return nil
}

// Hints name the allowed destinations that could not be reached, for when the command has failed.
func (n *Network) Hints() []string {
	if n.relay == nil {
		return nil
	}
	return n.relay.Hints()
}

// Close delivers what the command has sent, until giveUp is closed. Then it ends every flow, reports
// the refusals that are still queued, and releases everything. An error means that not all was delivered.
// It may be called more than once, and without Connect.
func (n *Network) Close(giveUp <-chan struct{}) (err error) {
	n.mu.Lock()
	again := n.closed
	n.closed = true
	n.mu.Unlock()
	if again {
		return nil
	}
	if n.stopDials != nil {
		n.stopDials()
	}
	if n.sockets.Namespace != nil {
		err = n.detach(giveUp)
	}
	if n.relay != nil {
		err = n.relay.Close(giveUp) // before its listeners, so that it delivers what is still queued in them
	}
	if n.conn != nil {
		_ = n.conn.Close()
	}
	if n.dns != nil {
		n.dns.Close()
	}
	n.sockets.DNS.Close()
	for _, l := range n.sockets.Relay {
		l.Close()
	}
	for _, l := range n.loopback {
		l.Close()
	}
	for _, p := range n.published {
		_ = p.listener.Close()
	}
	n.serving.Wait()
	for _, log := range n.logs {
		_ = log.Close()
	}
	n.sockets.Tap.Close()
	if n.inside != nil {
		n.inside.Close()
	}
	if n.own != nil {
		n.own.close()
	}
	return err
}
