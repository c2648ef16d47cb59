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

// HTTPHosts returns, sorted, each "name", "*.name" and address that has an HTTP rule.
func (p *Policy) HTTPHosts() []string { return slices.Clone(p.httpHosts) }

func (r *rule) hosts() []string {
	switch r.kind {
	case hostWildcard:
		return []string{"*." + string(r.name)}
	case hostAddress:
		return []string{r.prefix.Addr().String()}
	case hostLocalhost:
		return []string{string(Localhost), "127.0.0.1", "::1"}
	default:
		return []string{string(r.name)}
	}
}

// DecideRequest judges the destination of a request and then, where HTTP rules apply, its method and path.
func (p *Policy) DecideRequest(req Request) Decision {
	d := Dest{Name: req.Name, Alias: req.Alias, Addr: req.Addr, HostsFile: req.HostsFile, Port: req.Port, Proto: TCP}.canonical()
	decision, allows := p.decide(d)
	if !decision.Intercept {
		return decision
	}
	if !isMethod(req.Method) || req.Method == "CONNECT" {
		return Decision{Reason: "HTTP rules cannot judge this method"}
	}
	denies := onPort(p.denyHTTP.matchDenies(d), d)
	// Where no rule tells paths apart, it does not matter how a server cuts one into segments.
	hasPath := func(r *rule) bool { return r.request.pieces != nil }
	path, err := decodePath(req.Path, slices.ContainsFunc(denies, hasPath) || slices.ContainsFunc(allows, hasPath))
	if err != nil {
		return Decision{Reason: fmt.Sprintf("the path %v, so it could be read in two ways", err)}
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
			return Decision{Reason: reason, Fix: requestFlag(req, d)}
		}
		if n == 0 {
			decision.Rule = allows[i].text
			reason = "a server may take its %2F for a slash, and no rule allows that path"
		}
	}
	return decision
}

// requestFlag returns the flag that allows just this request, or "" if no rule could name it.
func requestFlag(req Request, d Dest) string {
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
	return "--allow '" + rule + "'"
}
