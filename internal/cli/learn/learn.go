// Package learn watches a run whose network is open, and writes the smallest
// policy under which the same traffic passes.
//
// Names and ports come from the command, which may be hostile. So a rule is only
// ever put together from a parsed name or address and a number, is parsed again
// before it is written, and never has a wildcard.
package learn

import (
	"net/netip"
	"slices"
	"sync"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/policy"
)

// maxEntries bounds each table. Nobody reviews a policy of more lines than this.
const maxEntries = 10_000

// A Learner collects what one run needed. Its zero value is ready, and it is safe for concurrent use.
type Learner struct {
	mu       sync.Mutex
	lookups  map[policy.Name]bool // true once an answer held an address
	answers  map[answer]struct{}
	owners   map[netip.Addr]policy.Name // the name last answered with each address
	flows    map[policy.Dest]bool       // true if one could not have passed the name check
	refusals map[string]struct{}        // the rules that would have allowed them
	overflow bool
}

type answer struct {
	name policy.Name
	addr netip.Addr
}

// put stores a value unless that would take the table past maxEntries.
func put[K comparable, V any](l *Learner, table *map[K]V, key K, value V) {
	if *table == nil {
		*table = map[K]V{}
	}
	if _, known := (*table)[key]; !known && len(*table) == maxEntries {
		l.overflow = true
		return
	}
	(*table)[key] = value
}

// Observe takes one event of the run.
func (l *Learner) Observe(e audit.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case e.Detail == nil:
	case e.Verdict == audit.Deny:
		put(l, &l.refusals, e.Detail.Wanted, struct{}{})
	case e.Event == audit.DNS:
		l.lookup(&e)
	case e.Event == audit.Close:
		l.flow(&e)
	}
}

func (l *Learner) lookup(e *audit.Event) {
	name, err := policy.ParseName(e.Host)
	if err != nil || e.Detail.Missing { // a refused lookup fails in the same way
		return
	}
	put(l, &l.lookups, name, l.lookups[name] || len(e.Detail.Answer) > 0)
	for _, addr := range e.Detail.Answer {
		put(l, &l.answers, answer{name, addr}, struct{}{})
		put(l, &l.owners, addr, name)
	}
}

// flow notes what it takes to get a flow through: a rule that opens the
// firewall to its address, and one for each name that the client presented.
func (l *Learner) flow(e *audit.Event) {
	dest := policy.Dest{Addr: e.Addr, Port: e.Port, Proto: policy.TCP}
	if e.Proto == policy.UDP.String() {
		dest.Proto = policy.UDP
	}
	need := func(name policy.Name, opaque bool) {
		dest.Name = name
		put(l, &l.flows, dest, l.flows[dest] || opaque)
	}
	owner, resolved := l.owners[e.Addr]
	if !resolved || e.Host == "" { // a flow without a host presented the address, or began before any name led there
		need("", false) // under an address rule, the names presented do not matter
		return
	}
	var presented []policy.Name
	for _, text := range e.Detail.Names {
		if name, err := policy.ParseName(text); err == nil {
			presented = append(presented, name)
		}
	}
	// Where names share the address, the one that the client presented is the one it meant.
	if i := slices.IndexFunc(presented, func(name policy.Name) bool {
		_, ok := l.answers[answer{name, e.Addr}]
		return ok
	}); i >= 0 {
		owner = presented[i]
	} else if _, ok := l.answers[answer{policy.Name(e.Host), e.Addr}]; ok {
		owner = policy.Name(e.Host)
	}
	need(owner, e.Detail.Opaque)
	if !e.Detail.Opaque {
		for _, name := range presented {
			need(name, false)
		}
	}
}
