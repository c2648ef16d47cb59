package judge

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"github.com/egressbox/egressbox/policy"
)

// ErrRefused is the error for a lookup whose refusal has been recorded.
var ErrRefused = errors.New("the policy refuses it")

// An Answer is what the host's resolver says about a name, vetted by one policy. Each address is
// vetted as it is added, and a refused one is not kept, so no later step can hand it out.
type Answer struct {
	policy *policy.Policy
	dest   policy.Dest // without an address
	// standIn gives the client a stand-in address: for addresses on loopback, or, if there are none,
	// for a name that the upstream proxy is to resolve.
	standIn bool
	late    bool        // as in Lookup
	once    policy.Rule // what policy has beyond the judge's own

	onName  policy.Ruling // on the name and each of targets
	targets []policy.Name
	allowed []vettedAddr
	refused vettedAddr // the first, if any
}

type vettedAddr struct {
	addr   netip.Addr
	ruling policy.Ruling
}

func newAnswer(p *policy.Policy, dest policy.Dest) *Answer {
	return &Answer{policy: p, dest: dest, onName: p.RuleOnHost(dest)}
}

func (l *Lookup) newAnswer(dest policy.Dest) *Answer {
	a := newAnswer(l.policy, dest)
	a.late, a.once = l.Late, l.once
	return a
}

func (l *Lookup) dest(found policy.Name) policy.Dest {
	if found == l.Name {
		return policy.Dest{Name: l.Name}
	}
	return policy.Dest{Name: l.Name, Alias: found}
}

// Answer starts an empty answer for one of the candidates.
func (l *Lookup) Answer(found policy.Name) *Answer { return l.newAnswer(l.dest(found)) }

// ProxyAnswer returns the answer for a name that only the upstream proxy resolves.
func (l *Lookup) ProxyAnswer() *Answer {
	a := l.Answer(l.Name)
	a.standIn = true
	return a
}

// HostsFileAnswer returns the answer for a candidate that has addrs in the host's hosts file.
// Inside, a loopback address is the sandbox's own, so a name that has no other needs a stand-in.
func (l *Lookup) HostsFileAnswer(found policy.Name, addrs []netip.Addr, haveStandIns bool) *Answer {
	dest := l.dest(found)
	dest.HostsFile = true
	a := l.newAnswer(dest)
	remote := slices.DeleteFunc(slices.Clone(addrs), netip.Addr.IsLoopback)
	switch {
	case len(remote) > 0:
		a.Add(remote, nil)
	case haveStandIns:
		a.standIn = true
		a.Add(addrs, nil)
	default:
		a.refused = vettedAddr{addrs[0], policy.Refuse("it is on the host's loopback, which routed mode cannot reach", "")}
		a.refused.ruling.Fix = "--net relay"
	}
	return a
}

// Add vets the addresses of one reply, and the names that its CNAMEs led through.
func (a *Answer) Add(addrs []netip.Addr, targets []policy.Name) {
	a.targets = append(a.targets, targets...)
	for _, target := range targets {
		r := a.policy.RuleOnHost(policy.Dest{Name: cmp.Or(a.dest.Alias, a.dest.Name), Alias: target})
		if r.Denied() && a.onName.Allow {
			r.Reason = "it is an alias of " + string(target) + ", which is " + r.Reason
			a.onName = r
		}
	}
	dest := a.dest
	for _, addr := range addrs {
		if len(a.allowed) == maxAnswer {
			break
		}
		dest.Addr = addr.Unmap()
		vetted := vettedAddr{dest.Addr, a.policy.RuleOnHost(dest)}
		if vetted.ruling.Allow {
			a.allowed = append(a.allowed, vetted)
		} else if !a.refused.addr.IsValid() {
			a.refused = vetted
		}
	}
}

// Ruling returns the ruling on the first allowed address. If there is none, or the name itself is
// refused, it returns the first refusal, with the address that it is about, if any.
func (a *Answer) Ruling() (r policy.Ruling, refused netip.Addr) {
	switch {
	case !a.onName.Allow:
		return a.onName, netip.Addr{}
	case len(a.allowed) > 0:
		return a.allowed[0].ruling, netip.Addr{}
	case a.refused.addr.IsValid():
		return a.refused.ruling, a.refused.addr
	}
	return a.onName, netip.Addr{}
}

// StandIn reports whether the client will get a stand-in, which is an IPv4 address.
func (a *Answer) StandIn() bool { return a.standIn }

// Has reports whether one of the addresses that passed matches.
func (a *Answer) Has(match func(netip.Addr) bool) bool {
	return slices.ContainsFunc(a.allowed, func(v vettedAddr) bool { return match(v.addr) })
}

// Keep drops the addresses that do not match, and returns how many are left. It is not for a stand-in.
func (a *Answer) Keep(match func(netip.Addr) bool) int {
	a.allowed = slices.DeleteFunc(a.allowed, func(v vettedAddr) bool { return !match(v.addr) })
	return len(a.allowed)
}

func (a *Answer) addrs() (addrs []netip.Addr) {
	for _, v := range a.allowed {
		addrs = append(addrs, v.addr)
	}
	return addrs
}

// under returns the answer as another policy vets it.
func (a *Answer) under(p *policy.Policy) *Answer {
	again := newAnswer(p, a.dest)
	again.standIn, again.late = a.standIn, a.late
	again.Add(a.addrs(), a.targets)
	return again
}

// Admit remembers an answer and opens the firewall for it. Only then does it return the addresses
// that the client may be told, and the answer's ruling.
func (j *Judge) Admit(a *Answer) ([]netip.Addr, policy.Ruling, error) {
	j.update.Lock()
	defer j.update.Unlock()
	ruling, _ := a.Ruling()
	if p := j.Policy().With(a.once); ruling.Allow && p != a.policy { // a reload came during the lookup
		a = a.under(p)
		ruling, _ = a.Ruling()
	}
	if !ruling.Allow {
		return nil, ruling, nil
	}
	told, err := j.remember(a)
	if err == nil {
		err = j.flush()
	}
	if err != nil {
		return nil, ruling, err
	}
	return told, ruling, nil
}

// remember puts an answer in the table, and notes in j.unsent what that changes for the firewall.
func (j *Judge) remember(a *Answer) (told []netip.Addr, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	b := binding{name: a.dest.Name, alias: a.dest.Alias, hostsFile: a.dest.HostsFile}
	told = a.addrs()
	if !a.standIn {
		for _, addr := range told {
			if !addr.IsLoopback() { // served by a socket inside the sandbox, which the firewall never sees
				j.bind(addr, b)
			}
		}
	}
	if a.standIn || a.late {
		addr, ok := j.table.standIn(b.name)
		if !ok {
			return nil, errNoStandIn
		}
		b.behind, b.deferred = told, a.late
		j.bind(addr, b)
		if a.standIn {
			told = []netip.Addr{addr}
		}
	}
	j.evict()
	return told, nil
}

// bind and evict change the table, and note that in j.unsent. Both of the judge's locks must be held.
func (j *Judge) bind(addr netip.Addr, b binding) {
	if h, changed := j.table.bind(addr, b.judged(j.Policy(), addr)); changed {
		j.unsent[addr] = h.open
	}
}

func (j *Judge) evict() {
	for _, addr := range j.table.evict() {
		j.unsent[addr] = policy.Ports{}
	}
}
