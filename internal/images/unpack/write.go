package unpack

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/images"
)

// place makes room for a new node, and returns it with its parent's descriptor. The caller creates it on disk.
func (t *Tree) place(parent *node, name string, kind kind) (*node, int, error) {
	if parent.depth == maxDepth {
		return nil, -1, errTooDeep
	}
	if len(name) > unix.NAME_MAX {
		return nil, -1, unix.ENAMETOOLONG
	}
	if old := parent.dir.children[name]; old != nil {
		if err := t.remove(old); err != nil {
			return nil, -1, err
		}
	}
	// The clone lets go of the header, which may be a megabyte long.
	n := &node{parent: parent, name: strings.Clone(name), depth: parent.depth + 1, kind: kind}
	parent.dir.children[n.name] = n
	n.touch(t.layer)
	dir, err := t.enter(parent)
	return n, dir, err
}

func (t *Tree) remove(n *node) error {
	dir, err := t.enter(n.parent)
	if err != nil {
		return err
	}
	delete(n.parent.dir.children, n.name)
	return images.RemoveTree(dir, n.name)
}

func (t *Tree) mkdir(parent *node, name string) (*node, error) {
	n, dir, err := t.place(parent, name, directory)
	if err != nil {
		return nil, err
	}
	n.dir = newDirInfo()
	return n, unix.Mkdirat(dir, name, 0o700)
}

// addDir merges with a directory, and replaces anything else, a symlink to a directory too.
func (t *Tree) addDir(parent *node, name string, header *tar.Header) (err error) {
	n := parent.dir.children[name]
	if n == nil || n.kind != directory {
		if n, err = t.mkdir(parent, name); err != nil {
			return err
		}
	}
	n.touch(t.layer)
	n.dir.describe(header)
	return nil
}

func (t *Tree) addFile(ctx context.Context, parent *node, name string, header *tar.Header, content io.Reader) error {
	if err := t.declare(header.Size); err != nil {
		return err
	}
	_, dir, err := t.place(parent, name, file)
	if err != nil {
		return err
	}
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	out := os.NewFile(uintptr(fd), "the file")
	if _, err = copySparse(ctx, out, content, t.buffer); err == nil {
		err = unix.Fchmod(fd, uint32(header.Mode)&0o777|0o400)
	}
	if err = errors.Join(err, out.Close()); err != nil {
		return err
	}
	return setTime(dir, name, header.ModTime)
}

func (t *Tree) addSymlink(parent *node, name string, header *tar.Header) error {
	if header.Linkname == "" {
		return errors.New("it is a symlink to nothing")
	}
	_, dir, err := t.place(parent, name, symlink)
	if err != nil {
		return err
	}
	if err := unix.Symlinkat(header.Linkname, dir, name); err != nil {
		return err
	}
	return setTime(dir, name, header.ModTime)
}

func (t *Tree) addHardLink(parent *node, name, targetName string) error {
	target, err := t.find(targetName)
	if err != nil {
		return fmt.Errorf("hard link to %.*q: %w", maxQuoted, targetName, err)
	}
	if target == parent.dir.children[name] {
		target.touch(t.layer)
		return nil
	}
	_, dir, err := t.place(parent, name, target.kind)
	if err != nil || target.kind == omitted {
		return err
	}
	from, err := t.open(target.parent)
	if err != nil {
		return err
	}
	defer unix.Close(from)
	return unix.Linkat(from, target.name, dir, name, 0) // without AT_SYMLINK_FOLLOW, a symlink itself is linked
}

// find returns the target of a hard link.
func (t *Tree) find(name string) (*node, error) {
	dir, base, err := split(name)
	if err != nil {
		return nil, err
	}
	parent, err := t.resolve(dir, toFind)
	if err != nil {
		return nil, err
	}
	switch n := parent.dir.children[base]; {
	case n == nil:
		return nil, unix.ENOENT
	case n.kind == directory:
		return nil, unix.EISDIR
	default:
		return n, nil
	}
}

func setTime(dir int, name string, modified time.Time) error {
	at := unix.Timespec{Sec: modified.Unix(), Nsec: int64(modified.Nanosecond())}
	return unix.UtimesNanoAt(dir, name, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW)
}

// Finish gives the directories their modes and times, and returns the bytes that the tree takes on disk.
func (t *Tree) Finish() (int64, error) {
	return t.finish(t.root, map[uint64]bool{})
}

// finish counts a file with several names once. linked holds the inodes of those that it has seen.
func (t *Tree) finish(n *node, linked map[uint64]bool) (size int64, err error) {
	dir, err := t.open(n)
	if err != nil {
		return 0, fmt.Errorf("directory %.*q: %w", maxQuoted, n.path(), err)
	}
	defer unix.Close(dir)
	for _, child := range n.dir.children {
		if child.kind == omitted {
			continue
		}
		var st unix.Stat_t
		if err := unix.Fstatat(dir, child.name, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return 0, err
		}
		if !linked[st.Ino] {
			size += st.Blocks * 512
		}
		if child.kind == directory {
			beneath, err := t.finish(child, linked)
			if err != nil {
				return 0, err
			}
			size += beneath
		} else if st.Nlink > 1 {
			linked[st.Ino] = true
		}
	}
	return size, errors.Join(unix.Fchmod(dir, n.dir.mode), setTime(dir, ".", n.dir.modified))
}
