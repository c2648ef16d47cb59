package policy

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// maxPathStars bounds the work of matching one pattern.
const maxPathStars = 8

// encodedSlash stands for %2F in a decoded path. No path that passes decodePath has a control character of its own.
const encodedSlash = "\x00"

// A reading is one way in which servers understand an encoded slash. It applies to a rule's path as to a request's.
type reading func(path string) string

// readingsOf returns the readings that a decoded path must be allowed under, the most literal first.
func readingsOf(path string) []reading {
	if !strings.Contains(path, encodedSlash) {
		return []reading{asPartOfName}
	}
	return []reading{asPartOfName, asSlash, asMergedSlash}
}

func asPartOfName(path string) string { return path }

func asSlash(path string) string { return strings.ReplaceAll(path, encodedSlash, "/") }

// asMergedSlash also takes several slashes in a row for one, as nginx does.
func asMergedSlash(path string) string {
	path = asSlash(path)
	for strings.Contains(path, "//") {
		path = strings.ReplaceAll(path, "//", "/")
	}
	return path
}

func (read reading) each(pieces []string) []string {
	result := make([]string, len(pieces))
	for i, piece := range pieces {
		result[i] = read(piece)
	}
	return result
}

// requestPattern is the method and path of an HTTP rule.
type requestPattern struct {
	methods []string // nil: any
	pieces  []string // the decoded path, cut at each *; nil: any path. Folded in a deny rule.
	tls     bool
}

func parseRequestPattern(parts ruleParts, deny bool) (*requestPattern, error) {
	path := parts.path
	switch {
	case strings.ContainsAny(path, "?#"):
		return nil, errors.New("rules do not look at a query or fragment; remove it, which covers every query")
	case strings.Contains(path, "**") || strings.Count(path, "*") > maxPathStars:
		return nil, fmt.Errorf("write single stars, at most %d: one at the end or in a deny rule covers slashes too, any other a part of one segment", maxPathStars)
	case slices.Contains(parts.methods, "CONNECT"):
		return nil, errors.New("CONNECT opens a tunnel that rules cannot see into; write HOST:PORT instead")
	}
	// A misspelt method would deny nothing, and "block https://HOST/" in a list would open HOST.
	if i := slices.IndexFunc(parts.methods, func(m string) bool { return !isKnownMethod(m) }); i >= 0 {
		return nil, fmt.Errorf("%s is not a known HTTP method; write one such as GET or POST, or none for every method", parts.methods[i])
	}
	pattern := &requestPattern{methods: parts.methods, tls: parts.scheme == "https"}
	if path == "" || path == "/*" || path == "/" && deny {
		return pattern, nil
	}
	if _, err := decodePath(path, true); err != nil {
		return nil, fmt.Errorf("the path %w, so servers could read it in two ways; write it plainly, or end it earlier with *", err)
	}
	for piece := range strings.SplitSeq(path, "*") {
		piece, err := unescapePath(piece)
		if err != nil {
			return nil, err
		}
		if deny {
			piece = foldPath(piece)
		}
		pattern.pieces = append(pattern.pieces, piece)
	}
	return pattern, nil
}

// isKnownMethod accepts the registered methods, and the few others that caches, Vault, UPnP and IIS use.
func isKnownMethod(method string) bool {
	const known = "GET HEAD POST PUT PATCH DELETE OPTIONS TRACE QUERY " +
		"ACL BASELINE-CONTROL BIND CHECKIN CHECKOUT COPY LABEL LINK LOCK MERGE MKACTIVITY MKCALENDAR MKCOL MKREDIRECTREF MKWORKSPACE " +
		"MOVE ORDERPATCH PROPFIND PROPPATCH REBIND REPORT SEARCH UNBIND UNCHECKOUT UNLINK UNLOCK UPDATE UPDATEREDIRECTREF VERSION-CONTROL " +
		"PURGE LIST NOTIFY SUBSCRIBE UNSUBSCRIBE TRACK"
	return strings.Contains(" "+known+" ", " "+method+" ")
}

// decodePath undoes percent-encoding, and refuses a path that leaves its directory under any server's reading.
// With strict it also refuses one whose segments servers disagree on, in any way that readingsOf does not list.
func decodePath(raw string, strict bool) (string, error) {
	if !strings.HasPrefix(raw, "/") {
		return "", errors.New("does not start with a slash")
	}
	if strings.Contains(raw, " ") { // HTTP/2 can carry one, and in HTTP/1 it would end the path
		return "", errors.New("has a space that is not encoded")
	}
	path, err := unescapePath(raw)
	if err != nil {
		return "", errors.New("has a malformed percent sign")
	}
	// Some servers turn full-width dots and slashes into plain ones.
	plain := norm.NFKC.String(asSlash(path))
	for segment := range strings.FieldsFuncSeq(plain, func(r rune) bool { return r == '/' || r == '\\' || r == ';' }) {
		if strings.Trim(segment, ". ") == "" {
			return "", errors.New("has a dot segment")
		}
	}
	switch {
	case strings.ContainsFunc(plain, unicode.IsControl), strings.Contains(raw, "%00"), strings.Contains(raw, encodedSlash):
		return "", errors.New("has a control character")
	case !strict:
	case !utf8.ValidString(path):
		return "", errors.New("is not UTF-8")
	case strings.Count(plain, "/") != strings.Count(asSlash(path), "/"):
		return "", errors.New("has a character that some servers take for a slash")
	case strings.Contains(raw, "//"), strings.HasPrefix(plain, "//"): // at the start, what follows could be taken for a host
		return "", errors.New("has a double slash")
	case strings.ContainsAny(plain, `\;?#`):
		return "", errors.New("has a backslash, semicolon, question mark or number sign")
	case isStillEncoded(plain):
		return "", errors.New("is encoded twice")
	}
	return path, nil
}

// unescapePath decodes percent signs, and turns %2F into encodedSlash.
func unescapePath(raw string) (string, error) {
	return url.PathUnescape(strings.ReplaceAll(strings.ReplaceAll(raw, "%2F", encodedSlash), "%2f", encodedSlash))
}

// escapePath undoes unescapePath. It also encodes quotes and stars, which the shell and a rule would read otherwise.
func escapePath(path string) string {
	return strings.ReplaceAll((&url.URL{Path: path}).EscapedPath(), url.PathEscape(encodedSlash), "%2F")
}

func isStillEncoded(path string) bool {
	for _, after := range strings.Split(strings.ToLower(path), "%")[1:] {
		after = strings.TrimPrefix(after, "u") // IIS reads %u002e
		if len(after) >= 2 && strings.Trim(after[:2], "0123456789abcdef") == "" {
			return true
		}
	}
	return false
}

// foldPath removes the differences of case and Unicode form that some servers ignore.
func foldPath(path string) string {
	return strings.ToLower(strings.ToUpper(norm.NFKC.String(path)))
}

// allows matches exactly what the rule says.
func (p *requestPattern) allows(req Request, path string, read reading) bool {
	return p.tls == req.TLS &&
		(p.methods == nil || slices.Contains(p.methods, req.Method)) &&
		(p.pieces == nil || matchPieces(read.each(p.pieces), read(path), false))
}

// denies also matches what a server may treat as the same request: either scheme, HEAD for GET, any case,
// dots or spaces after a segment, a final slash more or less, and %2F for a slash. Its stars match at any depth.
func (p *requestPattern) denies(req Request, path string) bool {
	if p.methods != nil && !slices.Contains(p.methods, req.Method) && (req.Method != "HEAD" || !slices.Contains(p.methods, "GET")) {
		return false
	}
	return p.pieces == nil || slices.ContainsFunc([]reading{asPartOfName, asSlash, asMergedSlash}, func(read reading) bool {
		return matchLoosely(read.each(p.pieces), read(path))
	})
}

func matchLoosely(pieces []string, path string) bool {
	path = strings.TrimSuffix(foldPath(path), "/")
	segments := strings.Split(path, "/")
	for i := range segments {
		segments[i] = strings.TrimRight(segments[i], ". ")
	}
	trimmed := strings.Join(segments, "/")
	return slices.ContainsFunc([]string{path, path + "/", trimmed, trimmed + "/"}, func(s string) bool { return matchPieces(pieces, s, true) })
}

// matchPieces matches a path against literal pieces with a star between each two.
// A star at the very end matches anything; unless deep is set, any other stays within one segment.
func matchPieces(pieces []string, path string, deep bool) bool {
	path, ok := strings.CutPrefix(path, pieces[0])
	if !ok || len(pieces) == 1 {
		return ok && path == ""
	}
	// The earliest place for a piece is always the best: a later one only leaves less for the next star.
	for _, piece := range pieces[1 : len(pieces)-1] {
		skipped, rest, found := strings.Cut(path, piece)
		if !found || !deep && strings.Contains(skipped, "/") {
			return false
		}
		path = rest
	}
	last := pieces[len(pieces)-1]
	skipped, found := strings.CutSuffix(path, last)
	return last == "" || found && (deep || !strings.Contains(skipped, "/"))
}
