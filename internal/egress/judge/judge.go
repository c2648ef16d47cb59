// Package judge remembers which name led to which address, and is the one judge of a run's flows.
// The DNS proxy tells it each answer, it keeps the firewall in step, and the relay asks it about each flow.
package judge

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/egressbox/egressbox/policy"
)

// Entry gives all the ports that are open to an address that was answered. It takes the place of any span there.
type Entry struct {
	Addr  netip.Addr
	Ports policy.Ports
}

// Firewall is the packet filter that the gate keeps in step. The gate makes one call at a time.
type Firewall interface {
	// Admit changes the given entries, and returns once they are in force. Empty Ports remove an entry.
	Admit([]Entry) error
	// Replace swaps everything at once. Empty Ports close the address: its names are denied, though a span may cover it.
	Replace([]policy.Span, []Entry) error
}

// Gate is safe for concurrent use.
type Gate struct {
	firewall Firewall
	policy   atomic.Pointer[policy.Policy]

	// update is held from a change to the table until the firewall has it, so nobody answers early.
	// It guards unsent, and is taken before mu.
	update sync.Mutex
	unsent map[netip.Addr]policy.Ports

	// mu guards table. It is never held while the firewall is called, so flows do not wait for that.
	mu    sync.Mutex
	table table
}

// New returns a gate for a firewall that starts with p's spans and no entries. It does not call the firewall.
func New(p *policy.Policy, firewall Firewall) *Gate {
	g := &Gate{firewall: firewall, unsent: make(map[netip.Addr]policy.Ports), table: newTable()}
	g.policy.Store(p)
	return g
}

// Policy returns the policy in force.
func (g *Gate) Policy() *policy.Policy { return g.policy.Load() }

// Answer is what the host's resolver says about a name.
type Answer struct {
	Name      policy.Name // as the client asked for it
	Alias     policy.Name // as the search list completed it, if it did
	Addrs     []netip.Addr
	HostsFile bool
	// StandIn asks for a stand-in address: for Addrs, which are then on loopback, or with no Addrs for a name
	// that the upstream proxy is to resolve.
	StandIn bool
}

// Admit vets an answer and opens the firewall for it. It returns the addresses that the client may be told,
// and the decision for the first of them or, if there is none, for the first refused.
func (g *Gate) Admit(a Answer) ([]netip.Addr, policy.Decision, error) {
	g.update.Lock()
	defer g.update.Unlock()
	p := g.Policy()
	vetted, decision := a.Vet(p)
	if !decision.Allow {
		return nil, decision, nil
	}
	b := binding{name: a.Name, alias: a.Alias, hostsFile: a.HostsFile}

	g.mu.Lock()
	if a.StandIn {
		addr, ok := g.table.standIn(a.Name)
		if !ok {
			g.mu.Unlock()
			return nil, decision, errors.New("every stand-in address is in use")
		}
		b.behind, vetted = vetted, []netip.Addr{addr}
	}
	for _, addr := range vetted {
		if addr.IsLoopback() {
			continue // served by a socket inside the sandbox, which the firewall never sees
		}
		if h, changed := g.table.bind(addr, b.judged(p, addr)); changed {
			g.unsent[addr] = h.open
		}
	}
	for _, addr := range g.table.evict() {
		g.unsent[addr] = policy.Ports{}
	}
	g.mu.Unlock()

	if err := g.flush(); err != nil {
		return nil, decision, err
	}
	return vetted, decision, nil
}

// Vet is Admit's judgement alone: it changes nothing, and returns real addresses.
func (a Answer) Vet(p *policy.Policy) ([]netip.Addr, policy.Decision) {
	d := policy.Dest{Name: a.Name, Alias: a.Alias, HostsFile: a.HostsFile}
	decision := p.DecideHost(d)
	if !decision.Allow {
		return nil, decision
	}
	var vetted []netip.Addr
	for i, addr := range a.Addrs {
		if len(vetted) == maxAnswer {
			break
		}
		d.Addr = addr.Unmap()
		this := p.DecideHost(d)
		if i == 0 || this.Allow && !decision.Allow {
			decision = this
		}
		if this.Allow {
			vetted = append(vetted, d.Addr)
		}
	}
	return vetted, decision
}

// flush sends the changes that the firewall does not have yet. Those that fail go with the next answer.
func (g *Gate) flush() error {
	if len(g.unsent) == 0 {
		return nil
	}
	entries := make([]Entry, 0, len(g.unsent))
	for addr, ports := range g.unsent {
		entries = append(entries, Entry{addr, ports})
	}
	if err := g.firewall.Admit(entries); err != nil {
		return fmt.Errorf("update the firewall: %w", err)
	}
	clear(g.unsent)
	return nil
}

// Reload judges every remembered name by a new policy, and swaps the firewall's contents.
// If the firewall refuses, the old policy stays.
func (g *Gate) Reload(p *policy.Policy) error {
	g.update.Lock()
	defer g.update.Unlock()

	var entries []Entry
	judged := make(map[*host][]binding)
	g.mu.Lock()
	for addr, h := range g.table.hosts {
		for _, b := range h.bindings {
			judged[h] = append(judged[h], b.judged(p, addr))
		}
		entries = append(entries, Entry{addr, openTo(judged[h])})
	}
	g.mu.Unlock()

	if err := g.firewall.Replace(p.Spans(), entries); err != nil {
		return fmt.Errorf("replace the firewall's rules: %w", err)
	}
	clear(g.unsent)

	g.mu.Lock()
	defer g.mu.Unlock()
	for h, bindings := range judged {
		h.bindings, h.open = bindings, openTo(bindings)
	}
	g.policy.Store(p)
	return nil
}

// Hold keeps an address from being forgotten until release is called, which may be done more than once.
func (g *Gate) Hold(addr netip.Addr) (release func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	h := g.table.hosts[addr.Unmap()]
	if h == nil {
		return func() {}
	}
	h.flows++
	g.table.touch(h, true)
	return sync.OnceFunc(func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		h.flows--
		g.table.touch(h, true)
	})
}
