package pathspec

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// The kinds of image that lie at a host path. Any other text of --image is a registry reference.
const (
	OCILayout     = "oci"
	DockerArchive = "docker-archive"
	Directory     = "dir"
)

// SplitImage reads KIND:PATH. For a registry reference, kind is empty and rest is all of text.
func SplitImage(text string) (kind, rest string) {
	switch kind, rest, found := strings.Cut(text, ":"); {
	case found && (kind == OCILayout || kind == DockerArchive || kind == Directory):
		return kind, rest
	default:
		return "", text
	}
}

// SplitChoice reads what follows oci: or docker-archive:, which is PATH[:NAME]. NAME chooses one of several images.
// Both may hold colons, so the path is the longest that exists.
func SplitChoice(text string) (path, choice string) {
	for end := len(text); end > 0; end = strings.LastIndexByte(text[:end], ':') {
		if _, err := os.Lstat(text[:end]); err == nil {
			return text[:end], strings.TrimPrefix(text[end:], ":")
		}
	}
	return text, ""
}

// ImagePath returns the kind and the host path of a text of --image, without any NAME. Both are empty for a registry reference.
func ImagePath(text string) (kind, path string) {
	kind, path = SplitImage(text)
	switch kind {
	case "":
		path = ""
	case OCILayout, DockerArchive:
		path, _ = SplitChoice(path)
	}
	return kind, path
}

// IsRoot reports whether the text of an --overlay means the image's root, and not a host directory.
func IsRoot(overlay string) bool { return filepath.Clean(overlay) == "/" }

// HasRoot reports whether one of overlays IsRoot.
func HasRoot(overlays []string) bool { return slices.ContainsFunc(overlays, IsRoot) }

// maxTag is as for the tags of a registry.
const maxTag = 128

// CheckTag refuses what cannot name a snapshot. A tag is a file's name in the store.
func CheckTag(tag string) error {
	const first = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
	if tag == "" || len(tag) > maxTag || !strings.Contains(first, tag[:1]) || strings.Trim(tag, first+".-") != "" {
		return fmt.Errorf("%q cannot name a snapshot; use up to %d letters, digits, dots, dashes and underscores, starting with a letter or digit", tag, maxTag)
	}
	return nil
}
