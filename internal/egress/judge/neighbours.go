package judge

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/egressbox/egressbox/policy"
)

// Names that share an address may share a server, which will answer for any of them inside TLS that is
// not read. So a flow to one name can be a way round the HTTP rules of another. A rule that the operator
// wrote gets a warning for that. An answer to a question, whose giver cannot see the address, is refused.

// neighboursOf returns the names that were answered with the real addresses behind a stand-in.
func (t *table) neighboursOf(standIn binding) map[netip.Addr][]binding {
	neighbours := map[netip.Addr][]binding{}
	for _, addr := range standIn.behind {
		if h := t.hosts[addr]; h != nil {
			neighbours[addr] = h.bindings
		}
		if !addr.IsLoopback() {
			continue
		}
		// The host's loopback is in the table only behind stand-ins.
		for _, other := range t.standIns {
			if b := t.hosts[other].bindings[0]; slices.Contains(b.behind, addr) {
				neighbours[addr] = append(slices.Clip(neighbours[addr]), b)
			}
		}
	}
	return neighbours
}

// namesAt returns the names of one of the real addresses that the flow may go to.
func (f flow) namesAt(addr netip.Addr) []binding {
	if addr == f.addr {
		return f.bindings
	}
	return f.neighbours[addr]
}

// ruledBehind returns a name whose HTTP rules apply on this port, at a real address behind the flow's stand-in.
func (f flow) ruledBehind(dial []netip.Addr) policy.Name {
	for _, addr := range dial {
		for _, b := range f.neighbours[addr] {
			d := policy.Dest{Name: b.name, Alias: b.alias, HostsFile: b.hostsFile, Addr: addr, Port: f.port, Proto: f.proto}
			if f.policy.RuleOn(d).Intercept {
				return b.name
			}
		}
	}
	return ""
}

// ruleOn is the policy's ruling on d, unless only an answer allows it and its address has HTTP rules on any port.
func (f flow) ruleOn(d policy.Dest) policy.Ruling {
	ruling := f.policy.RuleOn(d)
	if !ruling.By.Answered() || ruling.Intercept || !d.Addr.IsValid() {
		return ruling
	}
	if ruled := f.ruledHostAt(d.Addr); ruled != "" {
		reason := fmt.Sprintf("%s also serves %s, and an answer to a question does not open a way round that host's HTTP rules", d.Addr, ruled)
		return policy.Refuse(reason, ruling.Rule)
	}
	return ruling
}

func (f flow) ruledHostAt(addr netip.Addr) string {
	for _, b := range f.namesAt(addr) {
		if f.policy.HasHTTPRules(policy.Dest{Name: b.name, Alias: b.alias}) {
			return string(b.name)
		}
	}
	if f.policy.HasHTTPRules(policy.Dest{Addr: addr}) {
		return addr.String()
	}
	return ""
}

// RuledHosts returns the names to resolve before a TCP flow that only an answer allows: those that an HTTP
// rule spells out. Otherwise the command could keep their addresses from the judge, by never looking them up.
func (j *Judge) RuledHosts(dst netip.AddrPort, once policy.Rule) (names []Deferred) {
	p := j.Policy()
	hosts := p.HostsWithHTTPRules()
	if len(hosts) == 0 {
		return nil
	}
	if v := (view{j, once}).Flow(dst, policy.TCP); !v.By.Answered() {
		return nil
	}
	for _, host := range hosts {
		if host.Name != "" && !host.Subdomains && p.RuleOnHost(policy.Dest{Name: host.Name}).Allow {
			// Resolved, since nobody is to be told if it has no address.
			names = append(names, Deferred{Name: host.Name, Resolved: true, judge: view{Judge: j}})
		}
	}
	return names
}
