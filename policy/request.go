package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Request is one HTTP request. Name, Alias, Addr and HostsFile are as in Dest.
type Request struct {
	Name      Name
	Alias     Name
	Addr      netip.Addr
	HostsFile bool
	Port      uint16
	TLS       bool
	Method    string
	Path      string // as sent, without the query
}

// ParseRequest reads "[METHOD ]URL". The default method is GET.
func ParseRequest(s string) (Request, error) {
	d, parts, err := parseDest(s)
	if err != nil {
		return Request{}, err
	}
	if !parts.isURL() || len(parts.methods) > 1 {
		return Request{}, fmt.Errorf("request %s: write one method and a URL, as in 'GET https://HOST/PATH'", quoteInput(s))
	}
	req := Request{Name: d.Name, Addr: d.Addr, Port: d.Port, TLS: parts.scheme == "https", Method: "GET", Path: parts.path}
	if parts.methods != nil {
		req.Method = parts.methods[0]
	}
	if i := strings.IndexAny(req.Path, "?#"); i >= 0 {
		req.Path = req.Path[:i]
	}
	if req.Path == "" {
		req.Path = "/"
	}
	return req, nil
}

// A Host is what an HTTP rule applies to: a name, the names under one, or an address.
type Host struct {
	Name       Name
	Subdomains bool       // the rule says *.Name
	Addr       netip.Addr // set if Name is not
}

// String returns "name", "*.name" or the address.
func (h Host) String() string {
	switch {
	case h.Addr.IsValid():
		return h.Addr.String()
	case h.Subdomains:
		return "*." + string(h.Name)
	}
	return string(h.Name)
}

// HostsWithHTTPRules returns each host that has an HTTP rule, in the order of their text.
func (p *Policy) HostsWithHTTPRules() []Host { return slices.Clone(p.httpHosts) }

// HTTPHosts is HostsWithHTTPRules as text.
func (p *Policy) HTTPHosts() []string {
	var hosts []string
	for _, host := range p.httpHosts {
		hosts = append(hosts, host.String())
	}
	return hosts
}

func (r *rule) hosts() []Host {
	switch r.kind {
	case hostAddress:
		return []Host{{Addr: r.prefix.Addr()}}
	case hostLocalhost:
		hosts := []Host{{Name: Localhost}}
		for _, addr := range LocalhostAddrs() {
			hosts = append(hosts, Host{Addr: addr})
		}
		return hosts
	default:
		return []Host{{Name: r.name, Subdomains: r.kind == hostWildcard}}
	}
}

// DecideRequest judges the destination of a request and then, where HTTP rules apply, its method and path.
func (p *Policy) DecideRequest(req Request) Decision { return p.RuleOnRequest(req).Decision }

// RuleOnRequest is DecideRequest, as a Ruling.
func (p *Policy) RuleOnRequest(req Request) Ruling {
	d := Dest{Name: req.Name, Alias: req.Alias, Addr: req.Addr, HostsFile: req.HostsFile, Port: req.Port, Proto: TCP}.canonical()
	decision, allows := p.decide(d)
	if !decision.Intercept {
		return decision
	}
	if !isMethod(req.Method) || req.Method == "CONNECT" {
		return Refuse("HTTP rules cannot judge this method", "")
	}
	denies := onPort(p.denyHTTP.matchDenies(d), d)
	// Where no rule tells paths apart, it does not matter how a server cuts one into segments.
	hasPath := func(r *rule) bool { return r.request.pieces != nil }
	path, err := decodePath(req.Path, slices.ContainsFunc(denies, hasPath) || slices.ContainsFunc(allows, hasPath))
	if err != nil {
		return Refuse(fmt.Sprintf("the path %v, so it could be read in two ways", err), "")
	}
	for _, r := range denies {
		if r.request.denies(req, path) {
			return deniedBy(r)
		}
	}
	if allows == nil {
		return decision
	}
	reason := "no rule allows this method and path"
	for n, read := range readingsOf(path) {
		i := slices.IndexFunc(allows, func(r *rule) bool { return r.request.allows(req, path, read) })
		if i < 0 {
			return Refuse(reason, requestRule(req, d))
		}
		if n == 0 {
			decision.Rule, decision.By = allows[i].text, Rule{allows[i]}
			reason = "a server may take its %2F for a slash, and no rule allows that path"
		}
	}
	return decision
}

// requestRule returns the rule that allows just this request, or "" if no rule could name it.
func requestRule(req Request, d Dest) string {
	scheme, port := "http", uint16(80)
	if req.TLS {
		scheme, port = "https", 443
	}
	if d.Port == port {
		d.Port = 0
	}
	path, err := decodePath(req.Path, true)
	rule := fmt.Sprintf("%s %s://%s%s", req.Method, scheme, d.hostPort(), escapePath(path))
	if err != nil || !isKnownMethod(req.Method) || len(rule) > maxRuleLength {
		return ""
	}
	return rule
}
