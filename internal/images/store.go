// Package images keeps unpacked container images and snapshots on disk, for any number of processes at once.
//
//	format                       the version of this layout
//	images/HEX/image.json        an image's settings; HEX is the digest of its config
//	images/HEX/root/             its layers, flattened
//	names/HASH                   which image a reference or a path gave
//	snapshots/TAG/snapshot.json  a snapshot's image and parts, which lie beside it
//	tmp/                         drafts, and marks for images that may have lost their last user
//
// Everything is built in tmp and enters by one rename, and leaves by one rename too. A directory is held with a shared flock,
// and a draft with an exclusive one, so the kernel lets go of both when a process dies.
// The flock on the store itself orders the changes. Readers do not take it.
package images

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// format is the version of the layout that this code reads and writes.
const format = 1

const (
	formatFile   = "format"
	imagesDir    = "images"
	namesDir     = "names"
	snapshotsDir = "snapshots"
	tmpDir       = "tmp"
)

// A Store is the directory of one user's images and snapshots. It needs no closing.
type Store struct{ path string }

// Dir returns where the store is, or would be. It makes no system call.
func Dir() (string, error) {
	if dir := os.Getenv("EGRESSBOX_STORE"); dir != "" {
		if !filepath.IsAbs(dir) {
			return "", fmt.Errorf("EGRESSBOX_STORE is %q; set it to an absolute path", dir)
		}
		return filepath.Clean(dir), nil
	}
	if data := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(data) {
		return filepath.Join(data, "egressbox"), nil
	}
	if home := os.Getenv("HOME"); filepath.IsAbs(home) {
		return filepath.Join(home, ".local/share/egressbox"), nil
	}
	return "", errors.New("the image store has no place, since HOME is not set; set EGRESSBOX_STORE to a directory")
}

// Open returns the store, which it creates if need be, and removes what killed runs left there.
func Open() (*Store, error) {
	dir, err := Dir()
	if err != nil {
		return nil, err
	}
	s, err := find(dir)
	if s == nil && err == nil {
		s, err = create(dir)
	}
	if err != nil {
		return nil, fmt.Errorf("image store %s: %w", dir, err)
	}
	s.sweep()
	return s, nil
}

// OpenExisting is Open that changes nothing. It returns nil, nil if there is no store.
func OpenExisting() (*Store, error) {
	dir, err := Dir()
	if err != nil {
		return nil, err
	}
	s, err := find(dir)
	if err != nil {
		return nil, fmt.Errorf("image store %s: %w", dir, err)
	}
	return s, nil
}

// Path returns the store's directory, without symlinks.
func (s *Store) Path() string { return s.path }

func (s *Store) join(names ...string) string {
	return filepath.Join(append([]string{s.path}, names...)...)
}

// find returns nil, nil if dir is missing or has not been made a store.
func find(dir string) (*Store, error) {
	s, err := own(dir)
	if err == nil {
		err = s.checkFormat()
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return s, nil
}

// own refuses a directory in which another user could plant an image.
func own(dir string) (*Store, error) {
	path, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return nil, err
	}
	var st unix.Stat_t
	switch err := unix.Stat(path, &st); {
	case err != nil:
		return nil, err
	case st.Mode&unix.S_IFMT != unix.S_IFDIR:
		return nil, unix.ENOTDIR
	case int(st.Uid) != os.Geteuid():
		return nil, fmt.Errorf("it belongs to another user, uid %d; set EGRESSBOX_STORE to a directory of your own", st.Uid)
	case st.Mode&0o022 != 0:
		return nil, errors.New("other users can write to it; if you trust what is there, chmod 700 it")
	}
	return &Store{path: path}, nil
}

func (s *Store) checkFormat() error {
	text, err := os.ReadFile(s.join(formatFile))
	if err != nil {
		return err
	}
	switch version, err := strconv.Atoi(strings.TrimSpace(string(text))); {
	case err != nil || version < 1:
		return fmt.Errorf("its file %q holds no version; set EGRESSBOX_STORE to another directory", formatFile)
	case version > format:
		return fmt.Errorf("it has format %d, and this egressbox reads format %d; upgrade egressbox, or set EGRESSBOX_STORE to another directory", version, format)
	}
	return nil
}

func create(dir string) (*Store, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	s, err := own(dir)
	if err != nil {
		return nil, err
	}
	return s, s.change(func() error {
		if err := s.checkFormat(); !errors.Is(err, fs.ErrNotExist) {
			return err // another process was faster
		}
		return s.furnish()
	})
}

// furnish turns an empty directory into a store, or finishes the work of a process that was killed at it.
func (s *Store) furnish() error {
	const begun = formatFile + ".new"
	names, err := list(s.path)
	if err != nil {
		return err
	}
	// The sweep would empty the tmp of a home that was named by mistake.
	if !slices.Contains(names, begun) && slices.ContainsFunc(names, func(name string) bool { return name != "lost+found" }) {
		return errors.New("it holds other files; set EGRESSBOX_STORE to a new or empty directory")
	}
	// Files would inherit a setgid parent's group, which no sandbox maps.
	if err := os.Chown(s.path, -1, os.Getegid()); err != nil {
		return err
	}
	if err := os.Chmod(s.path, 0o700); err != nil {
		return err
	}
	if err := writeSynced(s.join(begun), fmt.Appendln(nil, format)); err != nil {
		return err
	}
	for _, name := range []string{imagesDir, namesDir, snapshotsDir, tmpDir} {
		if err := os.MkdirAll(s.join(name), 0o700); err != nil {
			return err
		}
	}
	return renameSynced(s.join(begun), s.join(formatFile), 0)
}
