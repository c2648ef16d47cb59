// Package judge gives every verdict on a run's network traffic. Package policy says what the rules
// allow. The judge adds what only the run knows: which name led to which address, and what a
// client has presented. The DNS proxy, the relay and the interceptor ask it, and do as it says.
//
// In the order in which one connection meets them:
//
//	lookup.go      whether a DNS question may go upstream, and as which names
//	answer.go      which addresses of an answer the client gets; the firewall is opened for those
//	table.go       the bounded memory of those answers
//	packet.go      why the firewall refused a packet
//	verdict.go     whether a destination is allowed, with no name presented or with one
//	connection.go  how closely a flow is read, and each name on it; recheck.go, again after a reload
//	question.go    under --ask, what waits for the owner in place of being refused
//	neighbours.go  names that share an address with a host that has HTTP rules
//	route.go       where the relay connects for it
//	request.go     each request on an intercepted flow
//
// The judge does no I/O of its own. Caps on memory, flows and bytes are with what they protect.
package judge

import (
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/egressbox/egressbox/firewall"
	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/policy"
)

// Firewall is the packet filter that the judge keeps in step. The judge makes one call at a time.
type Firewall interface {
	// Admit changes the given entries, and returns once they are in force. Empty Ports remove an entry.
	Admit([]firewall.Entry) error
	// Replace swaps everything at once. Empty Ports close the address: its names are denied, though a span may cover it.
	Replace([]policy.Span, []firewall.Entry) error
}

// A Judge serves one run. It is safe for concurrent use.
type Judge struct {
	firewall Firewall
	policy   atomic.Pointer[policy.Policy]
	asking   bool

	// update is held from a change to the table until the firewall has it, so nobody answers early.
	// It guards unsent, and is taken before mu.
	update sync.Mutex
	unsent map[netip.Addr]policy.Ports

	// mu guards table and unused. It is never held while the firewall is called, so flows do not wait for that.
	mu     sync.Mutex
	table  table
	unused map[policy.Name]bool // see TakeUnused

	services serviceLabels
}

// New returns a judge for a firewall that starts with p's spans and no entries. It does not call the firewall.
func New(p *policy.Policy, fw Firewall) *Judge {
	j := &Judge{firewall: fw, unsent: make(map[netip.Addr]policy.Ports), table: newTable(), unused: map[policy.Name]bool{}}
	j.policy.Store(p)
	return j
}

// Policy returns the policy in force.
func (j *Judge) Policy() *policy.Policy { return j.policy.Load() }

// Cite puts the grounds of a ruling in the event that records it.
func Cite(e *audit.Event, r policy.Ruling) {
	e.Rule, e.Reason, e.Fix = r.Rule, r.Reason, r.Fix
	if r.Wanted != "" {
		e.Detail = &audit.Detail{Wanted: r.Wanted}
	}
}

// flush sends the changes that the firewall does not have yet. Those that fail go with the next answer.
func (j *Judge) flush() error {
	if len(j.unsent) == 0 {
		return nil
	}
	entries := make([]firewall.Entry, 0, len(j.unsent))
	for addr, ports := range j.unsent {
		entries = append(entries, firewall.Entry{Addr: addr, Ports: ports})
	}
	if err := j.firewall.Admit(entries); err != nil {
		return fmt.Errorf("update the firewall: %w", err)
	}
	clear(j.unsent)
	return nil
}

// Reload judges every remembered name by a new policy, and swaps the firewall's contents.
// If the firewall refuses, the old policy stays.
func (j *Judge) Reload(p *policy.Policy) error {
	j.update.Lock()
	defer j.update.Unlock()

	var entries []firewall.Entry
	judged := make(map[*host][]binding)
	j.mu.Lock()
	for addr, h := range j.table.hosts {
		for _, b := range h.bindings {
			judged[h] = append(judged[h], b.judged(p, addr))
		}
		entries = append(entries, firewall.Entry{Addr: addr, Ports: openTo(judged[h])})
	}
	j.mu.Unlock()

	if err := j.firewall.Replace(p.Spans(), entries); err != nil {
		return fmt.Errorf("replace the firewall's rules: %w", err)
	}
	clear(j.unsent)

	j.mu.Lock()
	defer j.mu.Unlock()
	for h, bindings := range judged {
		h.bindings, h.open = bindings, openTo(bindings)
	}
	j.policy.Store(p)
	return nil
}

// hold keeps an address from being forgotten until release is called, which may be done more than once.
func (j *Judge) hold(addr netip.Addr) (release func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	h := j.table.hosts[addr.Unmap()]
	if h == nil {
		return func() {}
	}
	h.flows++
	j.table.touch(h, true)
	return sync.OnceFunc(func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		h.flows--
		j.table.touch(h, true)
	})
}
