package judge

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/net/http/httpguts"

	"github.com/egressbox/egressbox/policy"
)

// Intercepted describes a flow whose requests are read.
type Intercepted struct {
	Dst       netip.AddrPort
	Host      string // as in Presented
	TLS       bool
	HasSecret bool // its requests may be given a secret
}

// Request judges one request, by the policy in force at that moment.
func (j *Judge) Request(on Intercepted, r *http.Request) policy.Ruling {
	methods, pathHeader := readings(r)
	switch {
	case !sameHost(r.Host, on.Host) && !MayOmitHost(r):
		return policy.Refuse("its Host, "+r.Host+", is not the name that the connection was made for", "")
	case strings.EqualFold(r.Method, http.MethodConnect):
		return policy.Refuse("CONNECT would open a tunnel that is not inspected", "")
	case on.HasSecret && (slices.Contains(methods, http.MethodTrace) || slices.Contains(methods, "TRACK")):
		return policy.Refuse("this method would echo the secret", "")
	}
	decide := func(method string) policy.Ruling {
		return j.byHTTPRules(on.Dst, on.Host, policy.Request{TLS: on.TLS, Method: method, Path: RawPath(r)})
	}
	decision := decide(r.Method)
	if !decision.Allow || !decision.Intercept {
		return decision
	}
	if pathHeader != "" {
		return policy.Refuse("its "+pathHeader+" header gives it a second path", "")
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
		key, _, _ = strings.Cut(strings.TrimLeft(key, " "), "\x00")
		if key == "_method" || key == ".method" {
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
	if header == "" {
		_, err := netip.ParseAddr(host)
		return err == nil
	}
	// Equal lengths rule out letters beyond ASCII that fold onto it.
	return len(header) == len(host) && strings.EqualFold(header, host)
}

// MayOmitHost reports whether r has no Host and needs none. It is then given the flow's.
func MayOmitHost(r *http.Request) bool { return r.Host == "" && !r.ProtoAtLeast(1, 1) }

// RawPath returns the path as the client spelled it, without the query.
func RawPath(r *http.Request) string {
	path, _, _ := strings.Cut(r.RequestURI, "?")
	if _, rest, absolute := strings.Cut(path, "://"); absolute && r.URL.IsAbs() {
		_, path, _ = strings.Cut(rest, "/")
		return "/" + path
	}
	return path
}

// IsHarmlessTrailer rules out the fields that could change what a request was judged to be.
// Some servers take trailers for headers.
func IsHarmlessTrailer(name string) bool {
	steering := slices.Concat(methodHeaders(), pathHeaders(), []string{"forwarded", "x_forwarded_host", "upgrade", "if_range", "request_range"})
	return httpguts.ValidTrailerHeader(name) && !slices.Contains(steering, asVariable(name))
}

// NamesAnotherSite reports whether a header is X-Forwarded-Host, in any spelling. It must not be passed on.
func NamesAnotherSite(header string) bool { return asVariable(header) == "x_forwarded_host" }

// MayUpgrade reports whether a request may keep its Upgrade header: only for WebSocket.
// Any other protocol, h2c above all, would carry requests that no rule sees.
func MayUpgrade(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.EqualFold(r.Header.Get("Upgrade"), "websocket")
}
