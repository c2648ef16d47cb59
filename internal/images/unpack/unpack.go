// Package unpack flattens the layers of a hostile image into one directory.
//
// The kernel never follows one of the image's symlinks. Each name is resolved here, against a model of the tree in memory,
// as it would be after chroot. The directory that results is opened with symlinks forbidden.
package unpack

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	whiteout = ".wh."
	// reserved starts the names of aufs's own files, of which only opaque means something.
	reserved = ".wh..wh."
	opaque   = ".wh..wh..opq"

	// maxQuoted keeps a name of a megabyte out of an error.
	maxQuoted = 200
)

// A Tree is a directory that layers are applied to, the lowest first. Nothing else may change it meanwhile.
type Tree struct {
	limits Limits
	fd     int
	root   *node
	layer  int32 // counts from 1

	entries            int
	declared, streamed int64
	packed             Packed

	// Most entries follow one of the same directory, which is kept open.
	openDir *node
	openFD  int
	buffer  []byte
}

// New creates the directory.
func New(dir string, limits Limits) (*Tree, error) {
	if err := unix.Mkdir(dir, 0o700); err != nil {
		return nil, fmt.Errorf("create %s: %w", dir, err)
	}
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", dir, err)
	}
	return &Tree{limits: limits, fd: fd, root: &node{kind: directory, dir: newDirInfo()}, openFD: -1, buffer: make([]byte, len(zeros))}, nil
}

// Close frees the tree's descriptors.
func (t *Tree) Close() {
	t.closeDir()
	unix.Close(t.fd)
}

// Apply adds a layer, given as a plain tar. It reads to the very end, so that the caller can check a digest.
func (t *Tree) Apply(ctx context.Context, layer io.Reader) error {
	t.layer++
	layer = &meter{ctx: ctx, tree: t, from: layer}
	archive := tar.NewReader(layer)
	for {
		header, err := archive.Next()
		if err == io.EOF { //nolint:errorlint // a wrapped EOF is a failure, and not the end
			_, err = io.Copy(io.Discard, layer)
			return err
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) { // names are judged below
			return err
		}
		if err := t.count(); err != nil {
			return err
		}
		if err := t.add(ctx, header, archive); err != nil {
			return fmt.Errorf("entry %.*q: %w", maxQuoted, header.Name, err)
		}
	}
}

// split cleans the name of an entry. A leading slash means the image's root, whose own base is ".".
func split(name string) (dir, base string, err error) {
	name = path.Clean(strings.TrimLeft(name, "/"))
	if name == ".." || strings.HasPrefix(name, "../") {
		return "", "", errors.New("it leads out of the image")
	}
	dir, base = path.Split(name)
	return dir, base, nil
}

func (t *Tree) add(ctx context.Context, header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	dir, base, err := split(header.Name)
	switch {
	case err != nil:
		return err
	case base == "." && header.Typeflag != tar.TypeDir:
		return errors.New("the image's root must be a directory")
	case base == ".":
		t.root.dir.describe(header)
		return nil
	case strings.HasPrefix(dir, reserved) || strings.HasPrefix(base, reserved) && base != opaque:
		return nil
	case base == opaque:
		return t.makeOpaque(dir)
	case strings.HasPrefix(base, whiteout):
		return t.whiteOut(dir, base[len(whiteout):])
	}
	parent, err := t.resolve(dir, toWrite)
	if err != nil {
		return err
	}
	parent.touch(t.layer)
	switch header.Typeflag {
	case tar.TypeDir:
		return t.addDir(parent, base, header)
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		return t.addFile(ctx, parent, base, header, content)
	case tar.TypeSymlink:
		return t.addSymlink(parent, base, header)
	case tar.TypeLink:
		return t.addHardLink(parent, base, header.Linkname)
	case tar.TypeChar, tar.TypeBlock, tar.TypeFifo: // a FIFO could join the sandboxes that share the image
		_, _, err := t.place(parent, base, omitted)
		return err
	default:
		return fmt.Errorf("it has the unknown type %q", header.Typeflag)
	}
}

func (t *Tree) whiteOut(dir, name string) error {
	if name == "" || name == "." || name == ".." {
		return errors.New("it is a whiteout for no name")
	}
	parent, err := t.resolve(dir, toHide)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	if err != nil {
		return err
	}
	return t.hide(parent.dir.children[name])
}

// makeOpaque hides all that lower layers put in a directory, which it creates if it is missing.
func (t *Tree) makeOpaque(dir string) error {
	n, err := t.resolve(dir, toHide)
	if errors.Is(err, unix.ENOENT) {
		n, err = t.resolve(dir, toWrite)
	}
	if errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	if err != nil {
		return err
	}
	n.touch(t.layer)
	return t.hideChildren(n)
}

// hide removes what lower layers put at n. What this layer put there stays, whether it came before the whiteout or comes after.
func (t *Tree) hide(n *node) error {
	switch {
	case n == nil:
		return nil
	case n.layer < t.layer:
		return t.remove(n)
	case n.kind == directory:
		return t.hideChildren(n)
	}
	return nil
}

func (t *Tree) hideChildren(n *node) error {
	if n.dir.cleared == t.layer { // or a layer of nothing but whiteouts would take quadratic time
		return nil
	}
	n.dir.cleared = t.layer
	for _, child := range n.dir.children {
		if err := t.hide(child); err != nil {
			return err
		}
	}
	return nil
}
