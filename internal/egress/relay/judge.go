package relay

import (
	"fmt"
	"slices"
	"strings"

	"github.com/egressbox/egressbox/internal/egress/judge"
	"github.com/egressbox/egressbox/internal/egress/namecheck"
	"github.com/egressbox/egressbox/policy"
)

// maxClaims bounds the names remembered of one flow. A reload cuts a flow that
// has presented that many, since it cannot judge them all again.
const maxClaims = 8

func denied(v judge.Verdict) *refusal {
	return &refusal{host: string(v.Name), rule: v.Rule, reason: v.Reason, fix: v.Fix}
}

// admit judges the flow before any byte of it is read, and records a refusal.
func (f *flow) admit() bool {
	r := f.relay
	f.unhold = r.opts.Gate.Hold(f.dst.Addr())
	f.mu.Lock()
	v := r.opts.Gate.Flow(f.dst, f.proto)
	f.verdict, f.latest, f.admitted = v, v, v.Allow
	f.name.Store(&v.Name)
	f.connect.Host, f.connect.Rule = string(v.Name), v.Rule
	if mode, checked := f.scrutiny(v); checked {
		f.mode, f.check = mode, namecheck.New(mode, f.judge)
	}
	f.mu.Unlock()
	switch {
	case !v.Allow:
		f.refuse(denied(v))
	case f.proto == policy.UDP && (v.ViaProxy || len(v.Dial) > 0 && r.opts.Proxy.carriesAddr(v.Name, v.Dial[0])):
		f.refuse(&refusal{reason: "UDP cannot go through the proxy; to send it directly, list the host in NO_PROXY and use --proxy env"})
	default:
		return true
	}
	return false
}

// scrutiny says whether and how closely a flow's bytes are read (promise 4).
func (f *flow) scrutiny(v judge.Verdict) (mode namecheck.Mode, checked bool) {
	web := f.onWebPort()
	// A host with a secret may be behind any address, so names are read then too.
	mayHaveSecret := f.relay.opts.Intercept != nil && !strings.HasPrefix(strings.ToLower(v.Rule), "tcp://")
	switch {
	case f.proto != policy.TCP:
		return 0, false
	case v.Intercept, web && v.Check == policy.CheckName:
		return namecheck.Strict, true
	case onlyForRules(v):
		return namecheck.Lenient, true
	case v.Check == policy.CheckNone && !mayHaveSecret:
		return 0, false
	case web, v.Ruled != "":
		return namecheck.Wary, true
	}
	return namecheck.Lenient, true
}

// onlyForRules reports whether a flow is read although a tcp:// rule admits it: its
// address also serves a name with HTTP rules, and requests to that name must not shed them.
func onlyForRules(admitted judge.Verdict) bool {
	return admitted.Check == policy.CheckNone && admitted.Ruled != ""
}

// judge decides on one name that the client presents.
func (f *flow) judge(claim namecheck.Claim) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	v, why := f.decide(claim, f.mode, f.latest)
	if why != nil {
		return why
	}
	first := len(f.claims) == 0
	if len(f.claims) < maxClaims && !slices.Contains(f.claims, claim) {
		f.claims = append(f.claims, claim)
	}
	if first {
		f.connect.Host, f.connect.Rule = string(v.Name), v.Rule
	}
	switch {
	case !f.mustIntercept(claim, v):
		if claim.Protocol == namecheck.TLS {
			f.warnOfFronting(claim)
		}
		return nil
	case f.relay.opts.Intercept == nil:
		return &refusal{host: string(v.Name), reason: "HTTP rules that were added by a reload need a restart"}
	case !first:
		return &refusal{host: string(v.Name), reason: "requests to this host are inspected, so they cannot share a connection that began with another name"}
	}
	f.intercepted = true
	return &handover{verdict: v, host: f.presented(claim), tls: claim.Protocol == namecheck.TLS}
}

// warnOfFronting says that a host's HTTP rules may not hold. TLS to its neighbour can be neither
// refused, being allowed, nor read, since the run's authority signs only for hosts with rules.
func (f *flow) warnOfFronting(claim namecheck.Claim) {
	if ruled := string(f.verdict.Ruled); ruled != "" {
		other := joinHostPort(f.presented(claim), f.dst.Port())
		f.relay.opts.Recorder.Notice("fronting "+ruled, fmt.Sprintf(
			"warning: %s shares its address with %s, whose TLS is not read and could carry requests past the HTTP rules; to read it too, allow it as 'https://%[2]s/*' instead",
			ruled, other))
	}
}

// decide judges a name on a flow that was admitted as it says.
func (f *flow) decide(claim namecheck.Claim, mode namecheck.Mode, admitted judge.Verdict) (judge.Verdict, *refusal) {
	g := f.relay.opts.Gate
	if claim.Host == "" && mode == namecheck.Lenient {
		return admitted, nil // databases and brokers often name no server
	}
	v := g.Named(f.dst, claim.Host)
	switch {
	case onlyForRules(admitted) && !v.Intercept:
		return admitted, nil
	case !v.Allow && claim.Host == "" && v.Rule == "" && claim.Protocol == namecheck.TLS:
		return v, f.unreadable("its TLS hello names no server")
	case !v.Allow && claim.Host == "" && v.Rule == "":
		return v, f.unreadable("its HTTP request has no Host")
	case !v.Allow:
		return v, denied(v)
	case claim.Port == 0:
		return v, nil
	}
	// The target of a CONNECT is a destination in its own right.
	target, err := policy.ParseDest(joinHostPort(claim.Host, claim.Port))
	if err != nil {
		return v, f.unreadable("the target of its CONNECT is malformed")
	}
	switch d := g.Policy().Decide(target); {
	case d.Intercept:
		return v, &refusal{host: claim.Host, port: claim.Port, reason: "HTTP rules cannot be applied inside a CONNECT tunnel"}
	case !d.Allow && (d.Rule != "" || admitted.Check == policy.CheckName):
		return v, &refusal{host: claim.Host, port: claim.Port, rule: d.Rule, reason: d.Reason, fix: d.Fix}
	}
	return v, nil
}

func (f *flow) mustIntercept(claim namecheck.Claim, v judge.Verdict) bool {
	interceptor := f.relay.opts.Intercept
	return v.Intercept || interceptor != nil && !onlyForRules(v) && claim.Protocol == namecheck.TLS && interceptor.HasSecret(f.presented(claim))
}

// presented returns the claim's canonical name, or the flow's address if it has none.
func (f *flow) presented(claim namecheck.Claim) string {
	if name, err := policy.ParseName(claim.Host); err == nil {
		return string(name)
	}
	return f.dst.Addr().String()
}

// unreadable refuses a flow whose names cannot be told.
func (f *flow) unreadable(what string) *refusal {
	f.garbled.Store(true)
	if f.verdict.Intercept {
		return &refusal{reason: "HTTP rules apply to this host, and " + what}
	}
	rule := "tcp://" + f.destination()
	if strings.Contains(rule, "[") {
		rule = "'" + rule + "'"
	}
	return &refusal{reason: "the name on this connection cannot be checked: " + what, fix: "--allow " + rule}
}

// inspect returns those of the bytes just read that may pass.
func (f *flow) inspect(up bool, data []byte) (cleared []byte, err error) {
	switch {
	case f.check == nil:
		if up && f.up.Load() == 0 {
			f.glance(data)
		}
		return data, nil
	case up:
		data, err = f.check.FromClient(data)
	default:
		f.check.FromServer(data)
	}
	switch err.(type) { //nolint:errorlint // FromClient returns the judge's errors as they are
	case nil:
	case *refusal, *handover:
		return data, err
	default:
		return data, f.unreadable(err.Error())
	}
	held := int64(f.check.Held())
	if grown := held - f.held.Swap(held); grown != 0 && f.relay.held.Add(grown) > maxHeldBytes && grown > 0 {
		return data, &refusal{reason: "the command has too many unfinished request heads and TLS hellos"}
	}
	return data, nil
}

// ended judges an orderly end of one direction.
func (f *flow) ended(up bool) error {
	if up && f.check != nil {
		if err := f.check.End(); err != nil {
			return f.unreadable(err.Error())
		}
	}
	return nil
}
