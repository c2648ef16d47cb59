package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/egressbox/egressbox/internal/pathspec"
)

// imageCodec is for a registry reference, or KIND:PATH.
func imageCodec() codec[string] {
	move := func(text string, locate Locate) string {
		if kind, path := pathspec.SplitImage(text); kind != "" && path != "" {
			return kind + ":" + locate(path)
		}
		return text
	}
	parse := func(text string, locate Locate) (string, error) {
		switch kind, rest := pathspec.SplitImage(text); {
		case kind != "" && rest == "":
			return "", fmt.Errorf("%q names no path; write it like %s:./image", text, kind)
		case kind == "" && (strings.HasPrefix(text, "/") || strings.HasPrefix(text, ".") || strings.HasPrefix(text, "~")):
			return "", fmt.Errorf("%q is a path; say what is there: oci:%[2]s, docker-archive:%[2]s or dir:%[2]s", text, text)
		}
		return move(text, locate), nil
	}
	return codec[string]{parse: parse, format: move}
}

// validateRoot refuses the settings of the root that contradict each other.
func (c *Config) validateRoot() error {
	overlaysRoot := pathspec.HasRoot(c.Overlay)
	isHostPath := func(overlay string) bool { return !pathspec.IsRoot(overlay) }
	switch {
	case c.Image != "" && c.From != "":
		return errors.New("--image contradicts --from, since a snapshot names its own image; drop one of them")
	case overlaysRoot && c.Image == "" && c.From == "":
		return errors.New("--overlay /: the whole root cannot be granted; name the directories that the command needs, or add --image")
	case overlaysRoot && c.OverlaySave != "" && !slices.ContainsFunc(c.Overlay, isHostPath):
		return errors.New("--overlay-save does not keep an image's root; start a session, and keep that with egressbox snapshot")
	case c.FakeRoot && c.Permits(PermitNested):
		return errors.New("--fake-root contradicts --permit nested, since the kernel lets a uid 0 without capabilities map no user in a new namespace; drop one of them")
	}
	return nil
}
