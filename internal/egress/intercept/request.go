package intercept

import (
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"

	"github.com/egressbox/egressbox/internal/egress/judge"
)

// rewrite addresses a request to the far side. The path goes out spelled as it
// was judged, and nothing is added. ReverseProxy has dropped the hop-by-hop headers.
func (s *session) rewrite(r *httputil.ProxyRequest) {
	in, out := r.In, r.Out
	out.URL = &url.URL{Scheme: "http", Host: s.authority, RawQuery: in.URL.RawQuery, ForceQuery: in.URL.ForceQuery}
	if s.TLS {
		out.URL.Scheme = "https"
	}
	if judge.MayOmitHost(in) && s.TLS {
		out.Host = strings.TrimSuffix(s.authority, ":443")
	}
	if path := judge.RawPath(in); strings.HasPrefix(path, "//") { // as Opaque, it would be sent as a host
		out.URL.Path, out.URL.RawPath = in.URL.Path, path
	} else {
		out.URL.Opaque = path
	}
	// Forwarded and X-Forwarded-Host stay dropped, in any spelling, since they could name another site.
	maps.DeleteFunc(out.Header, func(name string, _ []string) bool { return judge.NamesAnotherSite(name) })
	for _, name := range []string{"X-Forwarded-For", "X-Forwarded-Proto"} {
		if values, ok := in.Header[name]; ok {
			out.Header[name] = slices.Clone(values)
		}
	}
	if !judge.MayUpgrade(out) {
		out.Header.Del("Upgrade")
		out.Header.Del("Connection")
	}
}

// warnOfChanges tells the user where the far side will not get what the client means it to.
func (s *session) warnOfChanges(r *http.Request) {
	warn := func(key, text string) { s.recorder.WarnOnce(key+" "+s.authority, "a request to "+s.authority+" "+text) }
	// An offer of h2c is routine, and its client carries on in HTTP/1.1.
	if upgrade := r.Header.Get("Upgrade"); upgrade != "" && upgrade != "h2c" && !judge.MayUpgrade(r) {
		warn("upgrade", "is sent without its Upgrade header: on a host with HTTP rules or a secret, only WebSocket can pass")
	}
	if s.secrets == nil {
		return
	}
	if r.Header["Range"] != nil && wantedRanges(r) == nil {
		warn("range", "is sent without its Range header: on a host with a secret, only well-formed byte ranges of a download can pass")
	}
	for _, left := range s.secrets.leftInURL(judge.RawPath(r), r.URL.RawQuery) {
		warn("placeholder "+left.name+" "+left.part, left.String())
	}
}
