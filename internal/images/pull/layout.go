package pull

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"
)

const indexFile = "index.json"

// A local source lies at a host path.
type local struct{ kind, path, choice string }

func (l local) name() string {
	if l.choice == "" {
		return l.kind + ":" + l.path
	}
	return l.kind + ":" + l.path + ":" + l.choice
}

// chooses reports whether the choice is one of an image's names, however either is abbreviated.
func (l local) chooses(names []string) bool {
	return l.choice == "" || slices.ContainsFunc(names, func(text string) bool {
		a, errA := name.ParseReference(text)
		b, errB := name.ParseReference(l.choice)
		return text == l.choice || errA == nil && errB == nil && a.Name() == b.Name()
	})
}

func (l local) noSuchChoice(names []string) error {
	if len(names) == 0 {
		return fmt.Errorf("its images have no names; leave out :%s", l.choice)
	}
	return fmt.Errorf("it holds no image called %s, only %s", l.choice, listed(names))
}

func (l local) severalImages(names []string) error {
	return fmt.Errorf("it holds several images; write %s:NAME, where NAME is one of %s", l.name(), listed(names))
}

// A layoutSource is oci:DIR.
type layoutSource struct {
	local
	root *os.Root
	// index is the very content that was stamped.
	index []byte
}

func (s *layoutSource) stamp() (stamp string, err error) {
	if s.root == nil {
		if s.root, err = os.OpenRoot(s.path + "/"); errors.Is(err, unix.ENOTDIR) { // the slash keeps a FIFO from being opened
			return "", fmt.Errorf("it is not a directory; for an archive, write docker-archive:%s", s.path)
		} else if err != nil {
			return "", err
		}
	}
	switch s.index, err = readDocument(s.open(indexFile)); {
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("it has no %s, so it is no OCI layout; for a plain directory, write dir:%s", indexFile, s.path)
	case err != nil:
		return "", fmt.Errorf("%s: %w", indexFile, err)
	}
	return digestOf(s.index), nil
}

// open follows no symlink out of the layout.
func (s *layoutSource) open(name string) (io.ReadCloser, error) {
	return regular(s.root.OpenFile(name, readFlags, 0))
}

func (s *layoutSource) read(context.Context, string) (*recipe, error) {
	return s.readLayout(s.index, s.open)
}

func (s *layoutSource) close() {
	if s.root != nil {
		s.root.Close()
	}
}

// readFlags keep a FIFO or a terminal from having any effect before regular refuses it.
const readFlags = os.O_RDONLY | unix.O_NONBLOCK | unix.O_NOCTTY

func regular(file *os.File, err error) (*os.File, error) {
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, fmt.Errorf("%s is not a regular file", file.Name())
	}
	return file, nil
}

// A layout opens the files of an OCI layout by name.
type layout func(name string) (io.ReadCloser, error)

func (l layout) manifest(digest v1.Hash) (io.ReadCloser, error) { return l.blob(digest) }

func (l layout) blob(digest v1.Hash) (io.ReadCloser, error) {
	return l(path.Join("blobs", digest.Algorithm, digest.Hex))
}

// readLayout never guesses between images. Entries that differ in their platform alone are one image.
func (l local) readLayout(index []byte, files layout) (*recipe, error) {
	doc, err := parseDocument(index)
	if err != nil {
		return nil, err
	}
	var chosen []v1.Descriptor
	var known []string
	for _, entry := range doc.Manifests {
		names := namesOf(entry)
		if isRunnable(entry) {
			known = append(known, names[0])
		}
		if l.chooses(names) {
			chosen = append(chosen, entry)
		}
	}
	if chosen == nil && l.choice != "" {
		return nil, l.noSuchChoice(known)
	}
	if chosen, err = forThisMachine(chosen); err != nil {
		return nil, err
	}
	best := chosen[0]
	for _, other := range chosen[1:] {
		isVariant := rank(other) != rank(best) && slices.Equal(labelsOf(other), labelsOf(best))
		if other.Digest != best.Digest && !isVariant {
			return nil, l.severalImages(known)
		}
	}
	return follow(files, document{Manifests: chosen})
}

// labelsOf returns the names that a builder gave an entry, the fullest first.
func labelsOf(entry v1.Descriptor) []string {
	labels := []string{entry.Annotations["io.containerd.image.name"], entry.Annotations["org.opencontainers.image.ref.name"]}
	return slices.DeleteFunc(labels, func(label string) bool { return label == "" })
}

func namesOf(entry v1.Descriptor) []string { return append(labelsOf(entry), entry.Digest.String()) }
