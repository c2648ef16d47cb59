// Package pathspec reads the PATH[:DEST] of a grant, and the names of images and snapshots.
package pathspec

import (
	"path"
	"strings"
)

// Split takes the last ":/" or ":~/" to start DEST, so a path may hold other colons. dest is "" if there is none.
func Split(text string) (source, dest string) {
	colon := max(strings.LastIndex(text, ":/"), strings.LastIndex(text+"/", ":~/"))
	if colon < 0 {
		return text, ""
	}
	source, dest = text[:colon], text[colon+1:]
	if InHome(dest) { // cleaning would cancel the ~ against a ..
		return source, strings.TrimRight(dest, "/")
	}
	return source, path.Clean(dest)
}

// InHome reports whether dest starts with ~, the command's home.
func InHome(dest string) bool { return strings.HasPrefix(dest+"/", "~/") }
