package intercept

import (
	"maps"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/egressbox/egressbox/policy"
)

// judge decides on one request, by the policy in force at that moment.
func (s *session) judge(r *http.Request) policy.Decision {
	methods, pathHeader := readings(r)
	switch {
	case !sameHost(r.Host, s.Host) && !mayOmitHost(r):
		return policy.Decision{Reason: "its Host, " + r.Host + ", is not the name that the connection was made for"}
	case strings.EqualFold(r.Method, http.MethodConnect):
		return policy.Decision{Reason: "CONNECT would open a tunnel that is not inspected"}
	case s.secrets != nil && (slices.Contains(methods, http.MethodTrace) || slices.Contains(methods, "TRACK")):
		return policy.Decision{Reason: "this method would echo the secret"}
	}
	decide := func(method string) policy.Decision {
		return s.gate.Request(s.Dst, s.Host, policy.Request{TLS: s.TLS, Method: method, Path: rawPath(r)})
	}
	decision := decide(r.Method)
	if !decision.Allow || !decision.Intercept {
		return decision
	}
	if pathHeader != "" {
		return policy.Decision{Reason: "its " + pathHeader + " header gives it a second path"}
	}
	for _, method := range methods {
		if method == r.Method {
			continue
		}
		if d := decide(method); !d.Allow {
			d.Reason = "it asks to be treated as " + method + ": " + d.Reason
			return d
		}
	}
	return decision
}

// methodHeaders and pathHeaders are those by which a request restates itself, spelled by asVariable.
func methodHeaders() []string {
	return []string{"x_http_method_override", "x_http_method", "x_method_override"}
}
func pathHeaders() []string { return []string{"x_original_url", "x_rewrite_url"} }

// readings returns, in upper case, each method that a framework may take a request
// for, and the header by which it restates its path, if it has one.
func readings(r *http.Request) (methods []string, pathHeader string) {
	methods = []string{r.Method}
	for name, values := range r.Header {
		switch variable := asVariable(name); {
		case slices.Contains(methodHeaders(), variable):
			methods = append(methods, values...)
		case slices.Contains(pathHeaders(), variable):
			pathHeader = name
		}
	}
	for field := range strings.FieldsFuncSeq(r.URL.RawQuery, func(c rune) bool { return c == '&' || c == ';' }) {
		key, method, _ := strings.Cut(field, "=")
		key, _ = url.QueryUnescape(key)
		// PHP drops a name's leading spaces, ends it at a NUL, and turns its dots into underscores.
		if key, _, _ = strings.Cut(strings.TrimLeft(key, " "), "\x00"); key == "_method" || key == ".method" {
			method, _ = url.QueryUnescape(method)
			methods = append(methods, method)
		}
	}
	for n, method := range methods {
		methods[n] = strings.ToUpper(method)
	}
	return methods, pathHeader
}

// asVariable spells a header's name as CGI and its heirs do, to whom X-A, X_A and X.A are one.
func asVariable(name string) string {
	return strings.Map(func(c rune) rune {
		if c == '-' || c == '.' {
			return '_'
		}
		return unicode.ToLower(c)
	}, name)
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

// mayOmitHost reports whether r has no Host and needs none. It is then given the flow's.
func mayOmitHost(r *http.Request) bool { return r.Host == "" && !r.ProtoAtLeast(1, 1) }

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
	if mayOmitHost(in) && s.TLS {
		out.Host = strings.TrimSuffix(s.authority, ":443")
	}
	if path := rawPath(in); strings.HasPrefix(path, "//") { // as Opaque, it would be sent as a host
		out.URL.Path, out.URL.RawPath = in.URL.Path, path
	} else {
		out.URL.Opaque = path
	}
	// Forwarded and X-Forwarded-Host stay dropped, in any spelling, since they could name another site.
	maps.DeleteFunc(out.Header, func(name string, _ []string) bool { return asVariable(name) == "x_forwarded_host" })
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

// warnOfChanges tells the user where the far side will not get what the client means it to.
func (s *session) warnOfChanges(r *http.Request) {
	warn := func(key, text string) { s.recorder.WarnOnce(key+" "+s.authority, "a request to "+s.authority+" "+text) }
	// An offer of h2c is routine, and its client carries on in HTTP/1.1.
	if upgrade := r.Header.Get("Upgrade"); upgrade != "" && upgrade != "h2c" && !isWebSocket(r) {
		warn("upgrade", "is sent without its Upgrade header: on a host with HTTP rules or a secret, only WebSocket can pass")
	}
	if s.secrets == nil {
		return
	}
	if r.Header["Range"] != nil && wantedRanges(r) == nil {
		warn("range", "is sent without its Range header: on a host with a secret, only well-formed byte ranges of a download can pass")
	}
	if s.secrets.swap.Replace(r.RequestURI) != r.RequestURI {
		warn("placeholder", "has a secret's placeholder in its URL, where it stays as it is; send the secret in a header")
	}
}

func isWebSocket(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.EqualFold(r.Header.Get("Upgrade"), "websocket")
}
