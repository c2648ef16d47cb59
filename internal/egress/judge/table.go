package judge

import (
	"container/list"
	"net/netip"
	"slices"

	"github.com/egressbox/egressbox/policy"
)

const (
	// maxQueued caps the pairs of name and address in each of the two queues: about 5 MB each with the longest names.
	maxQueued = 8192
	// maxNames caps the names of one address, and so the work of judging a flow to it.
	maxNames = 64
	// maxAnswer caps the addresses taken from one answer, far below maxQueued so that it cannot evict itself.
	maxAnswer = 1024
)

// binding records that a name was answered with an address.
type binding struct {
	name, alias policy.Name
	hostsFile   bool
	behind      []netip.Addr // for a stand-in: the real addresses, or none if the proxy resolves the name
	deferred    bool         // a stand-in from Defer, whose name is resolved for each flow
	unresolved  bool         // that has yet to be done, so the stand-in leads nowhere

	rule  policy.Rule // the rule that let the name be looked up
	exact bool        // that rule spells the name out
	open  policy.Ports
}

func isStandIn(addr netip.Addr) bool { return policy.StandIns().Contains(addr) }

// dests returns where a flow to addr really goes under this name. There is always at least one.
func (b binding) dests(addr netip.Addr) []policy.Dest {
	d := policy.Dest{Name: b.name, Alias: b.alias, HostsFile: b.hostsFile}
	if !isStandIn(addr) {
		d.Addr = addr
	}
	if len(b.behind) == 0 {
		return []policy.Dest{d}
	}
	dests := make([]policy.Dest, len(b.behind))
	for i, behind := range b.behind {
		d.Addr = behind
		dests[i] = d
	}
	return dests
}

// judged returns b with its rule and ports as p has them.
func (b binding) judged(p *policy.Policy, addr netip.Addr) binding {
	lookup := p.RuleOnHost(policy.Dest{Name: b.name, Alias: b.alias})
	b.rule, b.exact, b.open = lookup.By, lookup.Exact, policy.Ports{}
	for _, d := range b.dests(addr) {
		b.open = b.open.Union(p.Open(d))
	}
	return b
}

func openTo(bindings []binding) (open policy.Ports) {
	for _, b := range bindings {
		open = open.Union(b.open)
	}
	return open
}

// host is an address that was answered.
type host struct {
	addr     netip.Addr
	bindings []binding // the latest first; replaced, never modified, so it can be read without the lock
	open     policy.Ports
	flows    int
	used     bool
	queue    *queue // nil while flows hold the host
	place    *list.Element
}

// queue orders hosts from the least recently used, and counts their bindings.
type queue struct {
	hosts    list.List
	bindings int
}

// table is the judge's bounded memory. Addresses that were only answered and those that a flow has used queue apart,
// so no flood of lookups pushes out an address that a client uses.
type table struct {
	hosts          map[netip.Addr]*host
	answered, used *queue
	standIns       map[policy.Name]netip.Addr
	lastStandIn    netip.Addr
}

func newTable() table {
	return table{
		hosts:    make(map[netip.Addr]*host),
		answered: new(queue),
		used:     new(queue),
		standIns: make(map[policy.Name]netip.Addr),
	}
}

func find(bindings []binding, name policy.Name) (binding, bool) {
	for _, b := range bindings {
		if b.name == name {
			return b, true
		}
	}
	return binding{}, false
}

// bind records b as the latest name of addr, and reports whether that changes the ports open to it.
func (t *table) bind(addr netip.Addr, b binding) (h *host, changed bool) {
	if h = t.hosts[addr]; h == nil {
		h = &host{addr: addr}
		t.hosts[addr] = h
	}
	h.dequeue()
	bindings := append(make([]binding, 0, len(h.bindings)+1), b)
	for _, old := range h.bindings {
		if old.name != b.name {
			bindings = append(bindings, old)
		}
	}
	if len(bindings) > maxNames {
		i := leastNeeded(bindings)
		t.unbind(addr, bindings[i].name)
		bindings = slices.Delete(bindings, i, i+1)
	}
	if isStandIn(addr) {
		t.standIns[b.name] = addr
	}
	open := openTo(bindings)
	changed = !open.Equal(h.open)
	h.bindings, h.open = bindings, open
	// A rule that spells the name out marks its addresses as wanted, even in routed mode, where the judge sees no flow.
	t.touch(h, b.exact)
	return h, changed
}

// leastNeeded picks the oldest name whose loss closes nothing, because a newer one has the same rule and ports.
// Failing that it picks the oldest.
func leastNeeded(bindings []binding) int {
	for i, old := range slices.Backward(bindings) {
		if slices.ContainsFunc(bindings[:i], func(b binding) bool { return b.rule == old.rule && b.open.Equal(old.open) }) {
			return i
		}
	}
	return len(bindings) - 1
}

func (t *table) unbind(addr netip.Addr, name policy.Name) {
	if isStandIn(addr) {
		delete(t.standIns, name)
	}
}

// touch makes h the last to be evicted.
func (t *table) touch(h *host, used bool) {
	h.dequeue()
	h.used = h.used || used
	if h.flows > 0 {
		return
	}
	h.queue = t.answered
	if h.used {
		h.queue = t.used
	}
	h.place = h.queue.hosts.PushBack(h)
	h.queue.bindings += len(h.bindings)
}

func (h *host) dequeue() {
	if h.queue != nil {
		h.queue.hosts.Remove(h.place)
		h.queue.bindings -= len(h.bindings)
		h.queue, h.place = nil, nil
	}
}

// evict forgets addresses until both queues are within their cap, and returns them.
func (t *table) evict() (gone []netip.Addr) {
	for _, q := range []*queue{t.answered, t.used} {
		for q.bindings > maxQueued {
			h, _ := q.hosts.Front().Value.(*host)
			h.dequeue()
			delete(t.hosts, h.addr)
			for _, b := range h.bindings {
				t.unbind(h.addr, b.name)
			}
			gone = append(gone, h.addr)
		}
	}
	return gone
}

// standIn returns the name's stand-in address, or a free one. It goes round the whole range,
// so an address that a client may still remember is given to another name as late as possible.
func (t *table) standIn(name policy.Name) (netip.Addr, bool) {
	if addr, ok := t.standIns[name]; ok {
		return addr, true
	}
	pool := policy.StandIns()
	for range 1 << (32 - pool.Bits()) {
		t.lastStandIn = t.lastStandIn.Next()
		if !pool.Contains(t.lastStandIn) {
			t.lastStandIn = pool.Addr().Next()
		}
		if t.hosts[t.lastStandIn] == nil {
			return t.lastStandIn, true
		}
	}
	return netip.Addr{}, false
}
