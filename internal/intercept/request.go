package intercept

import (
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/egressbox/egressbox/policy"
)

// judge decides on one request, by the policy in force at that moment.
func (s *session) judge(r *http.Request) policy.Decision {
	switch {
	case !sameHost(r.Host, s.Host):
		return policy.Decision{Reason: "its Host, " + r.Host + ", is not the name that the connection was made for"}
	case strings.EqualFold(r.Method, http.MethodConnect):
		return policy.Decision{Reason: "CONNECT would open a tunnel that is not inspected"}
	case s.secrets != nil && (strings.EqualFold(r.Method, http.MethodTrace) || strings.EqualFold(r.Method, "TRACK")):
		return policy.Decision{Reason: "this method would echo the secret"}
	}
	decide := func(method string) policy.Decision {
		return s.gate.Request(s.Dst, s.Host, policy.Request{TLS: s.TLS, Method: method, Path: rawPath(r)})
	}
	decision := decide(r.Method)
	if !decision.Allow || !decision.Intercept {
		return decision
	}
	// Frameworks let a request restate its method or path. What it restates must be allowed too.
	methods := []string{r.Method}
	for name, values := range r.Header {
		switch strings.ToLower(strings.ReplaceAll(name, "_", "-")) {
		case "x-http-method-override", "x-http-method", "x-method-override":
			methods = append(methods, values...)
		case "x-original-url", "x-rewrite-url":
			return policy.Decision{Reason: "its " + name + " header gives it a second path"}
		}
	}
	for field := range strings.FieldsFuncSeq(r.URL.RawQuery, func(c rune) bool { return c == '&' || c == ';' }) {
		field, _ = url.QueryUnescape(field)
		if method, found := strings.CutPrefix(field, "_method="); found {
			methods = append(methods, method)
		}
	}
	for _, method := range methods {
		if method = strings.ToUpper(method); method == r.Method {
			continue
		}
		if d := decide(method); !d.Allow {
			d.Reason = "it asks to be treated as " + method + ": " + d.Reason
			return d
		}
	}
	return decision
}

// sameHost compares a Host header with a canonical name or an address.
func sameHost(header, host string) bool {
	header = (&url.URL{Host: header}).Hostname()
	if addr, err := netip.ParseAddr(header); err == nil {
		return addr.Unmap().String() == host
	}
	header = strings.TrimSuffix(header, ".")
	// Equal lengths rule out letters beyond ASCII that fold onto it.
	return len(header) == len(host) && strings.EqualFold(header, host) || header == "" && isAddr(host)
}

// rawPath returns the path as the client spelled it, without the query.
func rawPath(r *http.Request) string {
	path, _, _ := strings.Cut(r.RequestURI, "?")
	if _, rest, absolute := strings.Cut(path, "://"); absolute && r.URL.IsAbs() {
		_, path, _ = strings.Cut(rest, "/")
		return "/" + path
	}
	return path
}

// rewrite addresses a request to the far side. The path goes out spelled as it
// was judged, and nothing is added. ReverseProxy has dropped the hop-by-hop headers.
func (s *session) rewrite(r *httputil.ProxyRequest) {
	in, out := r.In, r.Out
	out.URL = &url.URL{Scheme: "http", Host: s.authority, RawQuery: in.URL.RawQuery, ForceQuery: in.URL.ForceQuery}
	if s.TLS {
		out.URL.Scheme = "https"
	}
	if path := rawPath(in); strings.HasPrefix(path, "//") { // as Opaque, it would be sent as a host
		out.URL.Path, out.URL.RawPath = in.URL.Path, path
	} else {
		out.URL.Opaque = path
	}
	// Forwarded and X-Forwarded-Host stay dropped, since they could name another site.
	for _, name := range []string{"X-Forwarded-For", "X-Forwarded-Proto"} {
		if values, ok := in.Header[name]; ok {
			out.Header[name] = slices.Clone(values)
		}
	}
	// Any other protocol, h2c above all, would carry requests that no rule sees.
	if !isWebSocket(out) {
		out.Header.Del("Upgrade")
		out.Header.Del("Connection")
	}
}

func isWebSocket(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.EqualFold(r.Header.Get("Upgrade"), "websocket")
}
