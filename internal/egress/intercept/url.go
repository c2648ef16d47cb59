package intercept

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/egressbox/egressbox/policy"
)

// maxSuggested bounds the command's text in a notice.
const maxSuggested = 80

// escapePath leaves slashes, as a program does that appends the secret to a base URL.
func escapePath(value string) string { return (&url.URL{Path: value}).EscapedPath() }

// escapeQuery avoids +, which only some servers take for a space.
func escapeQuery(value string) string { return strings.ReplaceAll(url.QueryEscape(value), "+", "%20") }

// insertInURL returns u with values in the places that their flags name, and in no other: a
// server may publish or transform what it finds elsewhere, as in ?text=. It leaves u as it is.
func (s *secrets) insertInURL(u *url.URL) *url.URL {
	out := *u
	for _, secret := range s.each {
		out.Opaque, out.RawQuery = secret.inPath(out.Opaque), secret.inQuery(out.RawQuery)
		if path := secret.inPath(out.RawPath); path != out.RawPath { // see rewrite
			out.RawPath = path
			out.Path, _ = url.PathUnescape(path) // net/http has refused a malformed one
		}
	}
	return &out
}

func (s secret) inPath(path string) string {
	switch {
	case s.Path == policy.AnywhereInURL:
		return s.replace(path, escapePath(s.value))
	case s.Path != "" && strings.HasPrefix(path, s.Path+s.placeholder):
		return strings.Replace(path, s.placeholder, escapePath(s.value), 1)
	}
	return path
}

func (s secret) inQuery(query string) string {
	if s.Query == "" {
		return query
	}
	fields := strings.Split(query, "&")
	for n, field := range fields {
		// To some servers, a semicolon starts another parameter.
		if s.Query == policy.AnywhereInURL || parameterOf(field) == s.Query && !strings.Contains(field, ";") {
			fields[n] = s.replace(field, escapeQuery(s.value))
		}
	}
	return strings.Join(fields, "&")
}

// replace passes over a placeholder that follows half an escape, such as %4. The server
// would decode the value's start with it, and an echo of the rest would not be recognised.
func (s secret) replace(text, value string) string {
	var out strings.Builder
	for {
		before, after, found := strings.Cut(text, s.placeholder)
		out.WriteString(before)
		switch {
		case !found:
			return out.String()
		case endsInHalfAnEscape(before):
			out.WriteString(s.placeholder)
		default:
			out.WriteString(value)
		}
		text = after
	}
}

func endsInHalfAnEscape(text string) bool {
	percent := strings.LastIndexByte(text, '%')
	if percent < 0 {
		return false
	}
	digits := text[percent+1:]
	for strings.HasPrefix(digits, "25") { // for a server that decodes twice
		digits = digits[2:]
	}
	return len(digits) < 2
}

func parameterOf(field string) string {
	name, _, _ := strings.Cut(field, "=")
	name, _ = url.QueryUnescape(name) // a malformed name is nobody's
	return name
}

// restoreLinks puts placeholders back into the URLs that a client follows. Masked, they would lead nowhere.
func (s *secrets) restoreLinks(h http.Header) {
	for _, name := range []string{"Location", "Content-Location", "Link"} {
		for n := range h[name] {
			for _, secret := range s.each {
				if secret.inURL != nil {
					h[name][n] = secret.inURL.replace(h[name][n], secret.placeholder)
				}
			}
		}
	}
}

// A leftover is a placeholder that goes out in a URL. It holds no value.
type leftover struct {
	name  string
	host  policy.Name
	part  string // query or path
	where string // the parameter, or the path before it
}

// leftInURL returns the placeholders that insertInURL would not swap.
func (s *secrets) leftInURL(path, query string) (left []leftover) {
	for _, secret := range s.each {
		if strings.Contains(s.insertInURL(&url.URL{Opaque: path}).Opaque, secret.placeholder) {
			before, after, _ := strings.Cut(path, secret.placeholder)
			if strings.Contains(after, secret.placeholder) {
				before = ""
			}
			left = append(left, leftover{secret.Name, secret.Host, "path", before})
		}
		for field := range strings.SplitSeq(query, "&") {
			if strings.Contains(field, secret.placeholder) && strings.Contains(s.insertInURL(&url.URL{RawQuery: field}).RawQuery, secret.placeholder) {
				where := parameterOf(field)
				if strings.Contains(where, secret.placeholder) || strings.Contains(field, ";") {
					where = ""
				}
				left = append(left, leftover{secret.Name, secret.Host, "query", where})
				break
			}
		}
	}
	return left
}

// String names the flag that would swap it. The command chose where, so that is quoted only if a shell would take it as it is.
func (l leftover) String() string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-:@"
	place := l.part
	if l.where != "" && len(l.where) <= maxSuggested && strings.Trim(l.where, plain) == "" {
		place += ":" + l.where
	}
	return fmt.Sprintf("has %s's placeholder in its URL, where it stays as it is; if the server expects the secret there, write --secret %s@%s,%s",
		l.name, l.name, l.host, place)
}
