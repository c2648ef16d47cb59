package judge

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/egressbox/egressbox/policy"
)

// Verdict is the decision on a flow, and where to send it.
type Verdict struct {
	policy.Ruling
	Name     policy.Name  // the name presented, or else the one that the address was answered for; "" if neither
	Dial     []netip.Addr // vetted real addresses: the destination, or those behind a stand-in or localhost
	ViaProxy bool         // there is no address: the upstream proxy resolves Name
	// Ruled, set by Flow, is another name of the address, whose HTTP rules apply on this port.
	Ruled policy.Name
}

// flow is one destination with what the judge knew of it at one moment.
type flow struct {
	policy   *policy.Policy
	addr     netip.Addr
	port     uint16
	proto    policy.Proto
	bindings []binding
	// neighbours is set for a stand-in: the names of each real address behind it.
	neighbours map[netip.Addr][]binding
}

func (j view) flow(dst netip.AddrPort, proto policy.Proto) flow {
	j.mu.Lock()
	defer j.mu.Unlock()
	f := flow{policy: j.Policy(), addr: dst.Addr().Unmap(), port: dst.Port(), proto: proto}
	if h := j.table.hosts[f.addr]; h != nil {
		f.bindings = h.bindings
		j.table.touch(h, h.open.Contains(proto, f.port))
		delete(j.unused, h.bindings[0].name)
		if isStandIn(f.addr) {
			f.neighbours = j.table.neighboursOf(h.bindings[0])
		}
	}
	if j.once != (policy.Rule{}) { // the table has the ports that are open without it
		f.bindings = slices.Clone(f.bindings)
		for i, b := range f.bindings {
			f.bindings[i] = b.judged(f.policy, f.addr)
		}
	}
	return f
}

// Flow judges a flow before its first byte.
func (j *Judge) Flow(dst netip.AddrPort, proto policy.Proto) Verdict {
	return view{Judge: j}.Flow(dst, proto)
}

func (j view) Flow(dst netip.AddrPort, proto policy.Proto) Verdict {
	f := j.flow(dst, proto)
	return f.withTwin(f.unnamed())
}

// Named judges a TCP flow by the TLS server name or the Host, without its port, that the client presented.
// It is the complete decision: it allows nothing that Flow refuses.
func (j *Judge) Named(dst netip.AddrPort, presented string) Verdict {
	return view{Judge: j}.Named(dst, presented)
}

func (j view) Named(dst netip.AddrPort, presented string) Verdict {
	f := j.flow(dst, policy.TCP)
	v, _ := f.named(presented)
	return f.withTwin(v)
}

// byHTTPRules judges a request on a flow to dst, as Named does and then by the HTTP rules.
// Of req it reads TLS, Method and Path.
func (j *Judge) byHTTPRules(dst netip.AddrPort, presented string, req policy.Request) policy.Ruling {
	f := view{Judge: j}.flow(dst, policy.TCP)
	v, dests := f.named(presented)
	decision := v.Ruling
	for _, d := range dests {
		if decision.Allow {
			req.Name, req.Alias, req.Addr, req.HostsFile, req.Port = d.Name, d.Alias, d.Addr, d.HostsFile, f.port
			decision = f.policy.RuleOnRequest(req)
		}
	}
	return decision
}

// Foresee says what a run under p would make of a destination, or of a request to it if req is not nil.
func Foresee(p *policy.Policy, d policy.Dest, req *policy.Request) policy.Ruling {
	ruling := p.RuleOn(d)
	if req != nil {
		ruling = p.RuleOnRequest(*req)
	}
	if !ruling.Allow || d.Name == "" || d.Name == policy.Localhost {
		return ruling
	}
	// A name that may not be looked up never gets as far as an address rule.
	if lookup := p.RuleOnHost(policy.Dest{Name: d.Name}); !lookup.Allow {
		return lookup
	}
	return ruling
}

// under judges the flow under one name, and returns the destination that decided.
func (f flow) under(b binding) (v Verdict, decided policy.Dest) {
	for i, d := range b.dests(f.addr) {
		d.Port, d.Proto = f.port, f.proto
		decision := f.ruleOn(d)
		if i == 0 || decision.Allow && !v.Allow {
			v, decided = Verdict{Ruling: decision, Name: b.name, ViaProxy: decision.Allow && !d.Addr.IsValid() && !b.unresolved}, d
		}
		if d.Addr.IsValid() && serves(decision, v.Ruling) {
			v.Dial = append(v.Dial, d.Addr)
		}
	}
	return v, decided
}

// serves reports whether a flow that was checked as chosen demands may be sent to the other address instead.
func serves(other, chosen policy.Ruling) bool {
	return other.Allow && other.Check <= chosen.Check && other.Intercept == chosen.Intercept &&
		(!other.Intercept || other.By == chosen.By)
}

// bare judges the address with no name at all.
func (f flow) bare() (Verdict, policy.Dest) {
	if isStandIn(f.addr) {
		return refuse("", "a stand-in address works only with the name it was answered for"), policy.Dest{}
	}
	return f.under(binding{})
}

// unnamed takes the most lenient verdict among the names that the address was answered for. Each of those includes
// the address rules, less that name's deny rules: so a denied name stays denied where no name is ever presented.
func (f flow) unnamed() Verdict {
	if len(f.bindings) == 0 {
		v, _ := f.bare()
		return v
	}
	var best Verdict
	var ruled policy.Name
	for i, b := range f.bindings {
		if i > 0 && !b.open.Contains(f.proto, f.port) {
			continue
		}
		v, _ := f.under(b)
		if i == 0 || v.Allow && (!best.Allow || v.Check < best.Check || best.Intercept && !v.Intercept) {
			best = v
		}
		if v.Intercept {
			ruled = b.name
		}
	}
	if !best.Intercept {
		best.Ruled = cmp.Or(ruled, f.ruledBehind(best.Dial))
	}
	return best
}

// named also returns the destinations whose HTTP rules each request must pass.
func (f flow) named(presented string) (Verdict, []policy.Dest) {
	admitted := f.unnamed()
	if !admitted.Allow {
		return admitted, nil
	}
	if _, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(presented, "["), "]")); err == nil || presented == "" {
		return f.nameless(admitted, presented != "")
	}
	name, err := policy.ParseName(presented)
	// The far side gets the bytes as they are, so IDNA must not turn them into an allowed name.
	if err != nil || utf8.RuneCountInString(presented) != len(presented) {
		return refuse(admitted.Name, "the client presented a malformed host name"), nil
	}
	if b, ok := find(f.bindings, name); ok {
		v, d := f.under(b)
		return v, []policy.Dest{d}
	}
	return f.stranger(name, admitted)
}

// nameless judges a client that presents an address or nothing, which a flow admitted only by name does not allow.
// One that presents an address did not mean a name that leads there, so learning must not take it for that name.
func (f flow) nameless(admitted Verdict, byAddr bool) (Verdict, []policy.Dest) {
	if admitted.Check == policy.CheckNone || admitted.Check == policy.CheckDenied && (!byAddr || isStandIn(f.addr)) {
		return admitted, nil
	}
	v, d := f.bare()
	switch {
	case v.Allow && admitted.Intercept && !v.Intercept:
		return refuse(admitted.Name, "HTTP rules apply to this host, and the client did not present its name"), nil
	case !v.Allow && !v.Denied():
		v.Reason = "the address is allowed only by name, and the client presented none"
	}
	return v, []policy.Dest{d}
}

// stranger judges a name that the address was not answered for, or that was forgotten since.
func (f flow) stranger(name policy.Name, admitted Verdict) (Verdict, []policy.Dest) {
	b := binding{name: name}
	if isStandIn(f.addr) {
		b.behind, b.unresolved = f.bindings[0].behind, f.bindings[0].unresolved
	}
	v, d := f.under(b)
	if !v.Allow || !admitted.Intercept {
		return v, []policy.Dest{d}
	}
	// Only HTTP rules let flows through to this address. Its server may ignore the name,
	// so borrowing that of another allowed host must not shed them.
	if v.Intercept {
		rule := f.policy.RuleOnHost(policy.Dest{Name: name}).By
		if i := slices.IndexFunc(f.bindings, func(b binding) bool { return b.rule == rule }); i >= 0 {
			_, known := f.under(f.bindings[i])
			return v, []policy.Dest{d, known}
		}
		if byAddr, bare := f.bare(); byAddr.Intercept {
			return v, []policy.Dest{d, bare}
		}
	}
	return refuse(name, "HTTP rules apply to this address, and the name presented did not resolve to it"), nil
}

func refuse(name policy.Name, reason string) Verdict {
	return Verdict{Ruling: policy.Refuse(reason, ""), Name: name}
}

// withTwin adds localhost's other address, for the relay to try when the destination does not answer.
// Inside, localhost has both, whatever the host's own hosts file says, and many a server listens on one.
func (f flow) withTwin(v Verdict) Verdict {
	if !v.Allow || !slices.Contains(policy.LocalhostAddrs(), f.addr) {
		return v
	}
	for _, addr := range policy.LocalhostAddrs() {
		other := f.policy.RuleOn(policy.Dest{Name: v.Name, Addr: addr, Port: f.port, Proto: f.proto})
		if addr != f.addr && serves(other, v.Ruling) && other.By == v.By {
			v.Dial = append(v.Dial, addr)
		}
	}
	return v
}
