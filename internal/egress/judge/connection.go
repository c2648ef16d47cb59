package judge

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/egressbox/egressbox/internal/egress/namecheck"
	"github.com/egressbox/egressbox/policy"
)

// maxClaims bounds the names remembered of one flow. A reload cuts a flow that
// has presented that many, since it cannot judge them all again.
const maxClaims = 8

// Means are what a relay has for carrying flows.
type Means struct {
	// Proxied reports whether flows to a name or address go through the upstream proxy. It is nil if there is none.
	Proxied func(host string) bool
	// HasSecret reports whether a secret is meant for a host. It is nil if the run cannot intercept.
	HasSecret func(host string) bool
}

// A Refusal is a verdict against a flow, or against a name on it.
type Refusal struct {
	policy.Ruling
	Host string // if it is not the flow's own
	Port uint16 // likewise
}

func (r *Refusal) Error() string { return r.Reason }

// Because returns a refusal of the whole flow that no rule could lift.
func Because(reason string) *Refusal { return &Refusal{Ruling: policy.Refuse(reason, "")} }

func (v Verdict) refusal() *Refusal { return &Refusal{Ruling: v.Ruling, Host: string(v.Name)} }

// A Connection is the judge's record of one relayed flow, TCP or UDP. Make one call at a time,
// except to Verdict, Route and Unreadable. After each reload, call Recheck.
type Connection struct {
	judge view
	means Means
	dst   netip.AddrPort
	proto policy.Proto

	first   Verdict     // on admission
	checked bool        // the relay reads the flow's names
	release func()      // lets the judge forget dst
	garbled atomic.Bool // refused because its names could not be told

	latest      Verdict               // first, or what the last reload made of it
	mode        namecheck.Mode        // what latest calls for
	claims      []namecheck.Claim     // the distinct names allowed so far
	glanced     bool                  // unchecked, yet claims has every name it can present
	detours     map[netip.Addr]func() // the addresses reached in place of dst, each with its release
	intercepted bool
	closed      bool
}

// Open judges a flow before any byte of it is read. The caller must close the Connection, even if it is refused.
func (j *Judge) Open(dst netip.AddrPort, proto policy.Proto, means Means) (*Connection, *Refusal) {
	return j.OpenWith(policy.Rule{}, dst, proto, means)
}

// OpenWith is Open for a flow that may have been allowed once, by the rule of its Question.
func (j *Judge) OpenWith(once policy.Rule, dst netip.AddrPort, proto policy.Proto, means Means) (*Connection, *Refusal) {
	return view{j, once}.open(dst, proto, means)
}

func (j view) open(dst netip.AddrPort, proto policy.Proto, means Means) (*Connection, *Refusal) {
	c := &Connection{judge: j, means: means, dst: dst, proto: proto, release: j.hold(dst.Addr())}
	v := j.Flow(dst, proto)
	c.first, c.latest = v, v
	c.mode, c.checked = c.scrutiny(v)
	switch {
	case !v.Allow:
		return c, v.refusal()
	case proto == policy.UDP && (v.ViaProxy || len(v.Dial) > 0 && means.proxies(v.Name, v.Dial[0])):
		return c, Because("UDP cannot go through the proxy; to send it directly, list the host in NO_PROXY and use --proxy env")
	}
	return c, nil
}

// Close lets the judge forget the flow's addresses.
func (c *Connection) Close() {
	c.closed = true
	c.release()
	for _, release := range c.detours {
		release()
	}
}

// Verdict returns the verdict that Open gave.
func (c *Connection) Verdict() Verdict { return c.first }

// Scrutiny says whether the relay must find the names on a new flow and pass each to Present, and how strictly.
func (c *Connection) Scrutiny() (mode namecheck.Mode, checked bool) { return c.mode, c.checked }

// scrutiny says how closely a flow with that verdict is read (promise 4: a name is checked).
func (c *Connection) scrutiny(v Verdict) (mode namecheck.Mode, checked bool) {
	web := c.onWebPort()
	// A host with a secret may be behind any address, so names are read then too.
	mayHaveSecret := c.means.HasSecret != nil && !v.By.Uninspected()
	switch {
	case c.proto != policy.TCP:
		return 0, false
	case v.Intercept, web && v.Check == policy.CheckName:
		return namecheck.Strict, true
	case v.onlyForRules():
		return namecheck.Lenient, true
	case v.Check == policy.CheckNone && !mayHaveSecret:
		return 0, false
	case web, v.Ruled != "":
		return namecheck.Wary, true
	}
	return namecheck.Lenient, true
}

func (c *Connection) onWebPort() bool { return c.dst.Port() == 80 || c.dst.Port() == 443 }

// onlyForRules reports whether a flow is read although a tcp:// rule admits it: its
// address also serves a name with HTTP rules, and requests to that name must not shed them.
func (v Verdict) onlyForRules() bool { return v.Check == policy.CheckNone && v.Ruled != "" }

// Presented is what becomes of a name that a client has presented.
type Presented struct {
	Verdict
	Host  string // the canonical name, or the flow's address if the client gave none
	First bool   // no name came before it on this flow
	// HandOver says that the interceptor must take the flow from here.
	HandOver bool
	// Fronted is a host whose HTTP rules this flow could get round. TLS to its neighbour can be neither
	// refused, being allowed, nor read, since the run's authority signs only for hosts with rules.
	Fronted policy.Name
}

// Present judges one name that the client presents. If it is refused, no more bytes may pass.
func (c *Connection) Present(claim namecheck.Claim) (Presented, *Refusal) {
	v, refusal := c.decide(claim, c.mode, c.latest)
	if refusal != nil {
		return Presented{}, refusal
	}
	p := Presented{Verdict: v, Host: c.hostOf(claim), First: len(c.claims) == 0}
	if len(c.claims) < maxClaims && !slices.Contains(c.claims, claim) {
		c.claims = append(c.claims, claim)
	}
	isTLS, canIntercept := claim.Protocol == namecheck.TLS, c.means.HasSecret != nil
	getsSecret := canIntercept && isTLS && !v.onlyForRules() && c.means.HasSecret(p.Host)
	switch {
	case !v.Intercept && !getsSecret:
		if isTLS {
			p.Fronted = c.first.Ruled
		}
		return p, nil
	case !canIntercept:
		return p, refuse(v.Name, "HTTP rules that were added by a reload need a restart").refusal()
	case !p.First:
		return p, refuse(v.Name, "requests to this host are inspected, so they cannot share a connection that began with another name").refusal()
	}
	c.intercepted, p.HandOver = true, true
	return p, nil
}

func (c *Connection) hostOf(claim namecheck.Claim) string {
	if name, err := policy.ParseName(claim.Host); err == nil {
		return string(name)
	}
	return c.dst.Addr().String()
}

// decide judges a name on a flow that has the verdict admitted, and is read in that mode.
func (c *Connection) decide(claim namecheck.Claim, mode namecheck.Mode, admitted Verdict) (Verdict, *Refusal) {
	if claim.Host == "" && mode == namecheck.Lenient {
		return admitted, nil // databases and brokers often name no server
	}
	v := c.judge.Named(c.dst, claim.Host)
	lacksName := !v.Allow && !v.Denied() && claim.Host == ""
	switch {
	case admitted.onlyForRules() && !v.Intercept:
		return admitted, nil
	case lacksName && claim.Protocol == namecheck.TLS:
		return v, c.Unreadable("its TLS hello names no server")
	case lacksName:
		return v, c.Unreadable("its HTTP request has no Host")
	case !v.Allow:
		return v, v.refusal()
	case claim.Port != 0:
		return v, c.decideTunnel(claim, admitted)
	}
	return v, nil
}

// decideTunnel judges the target of a CONNECT, which is a destination in its own right.
func (c *Connection) decideTunnel(claim namecheck.Claim, admitted Verdict) *Refusal {
	target := policy.Dest{Port: claim.Port, Proto: policy.TCP}
	var err error
	if target.Addr, err = netip.ParseAddr(claim.Host); err != nil {
		target.Name, err = policy.ParseName(claim.Host)
	}
	if err != nil || target.Addr.Zone() != "" {
		return c.Unreadable("the target of its CONNECT is malformed")
	}
	r := c.judge.Policy().RuleOn(target)
	switch {
	case r.Intercept:
		r = policy.Refuse("HTTP rules cannot be applied inside a CONNECT tunnel", "")
	case r.Allow:
		return nil
	case !r.Denied() && admitted.Check != policy.CheckName:
		return nil // on a flow that was admitted by address, only deny rules bind the names
	}
	return &Refusal{Ruling: r, Host: claim.Host, Port: claim.Port}
}

// Unreadable refuses a flow whose names cannot be told. what says why not.
func (c *Connection) Unreadable(what string) *Refusal {
	c.garbled.Store(true)
	if c.first.Intercept {
		return Because("HTTP rules apply to this host, and " + what)
	}
	destination := c.dst.String()
	if c.first.Name != "" {
		destination = net.JoinHostPort(string(c.first.Name), strconv.Itoa(int(c.dst.Port())))
	}
	return &Refusal{Ruling: policy.Refuse("the name on this connection cannot be checked: "+what, "tcp://"+destination)}
}

// Needs tells learn which rules the flow would need: one for each of names or, if opaque, a tcp:// rule.
// spoke says that the client has sent something.
func (c *Connection) Needs(spoke bool) (names []string, opaque bool) {
	opaque = c.garbled.Load() || c.onWebPort() && c.checked && len(c.claims) == 0 && spoke
	for _, claim := range c.claims {
		if name, err := policy.ParseName(claim.Host); err == nil {
			names = append(names, string(name))
		} else if claim.Host != "" || c.onWebPort() {
			opaque = true
		}
	}
	return names, opaque
}
