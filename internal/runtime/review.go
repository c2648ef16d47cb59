package runtime

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/host/grants"
	"github.com/egressbox/egressbox/internal/host/hostfs"
)

// A review is the directory of --overlay-save. Its methods may be called on nil.
type review struct {
	// parent is opened before the run. The directory is made only afterwards, so
	// that the command never sees it.
	parent *os.File
	path   string
	// base is the deepest directory that holds every overlay.
	base string
}

// newReview returns nil if name is empty.
func newReview(name string, set *grants.Set) (*review, error) {
	if name == "" {
		return nil, nil
	}
	r, err := openReview(name, set)
	if err != nil {
		return nil, fmt.Errorf("--overlay-save %s: %w", name, err)
	}
	return r, nil
}

func openReview(name string, set *grants.Set) (*review, error) {
	path, err := set.ResolveToWrite(name)
	switch {
	case err == nil:
		return nil, errors.New("already exists; name a new directory")
	case !errors.Is(err, fs.ErrNotExist):
		return nil, err
	case set.CanWrite(path.Real):
		return nil, errors.New("lies under a writable grant, where the command could take its place; name a directory elsewhere")
	}
	r := &review{path: path.Real, base: set.Overlay[0].Real}
	for _, overlay := range set.Overlay {
		for !hostfs.Within(overlay.Real, r.base) {
			r.base = filepath.Dir(r.base)
		}
	}
	parent := filepath.Dir(path.Real)
	if err = unix.Access(parent, unix.W_OK); err == nil {
		r.parent, err = hostfs.Open(parent, unix.O_PATH|unix.O_DIRECTORY, 0)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w; name a new directory in one that you can write", parent, err)
	}
	return r, nil
}

func (r *review) save(changes Changes) error {
	if r == nil {
		return nil
	}
	dir, err := r.create()
	if err != nil {
		return fmt.Errorf("--overlay-save %s: %w", r.path, err)
	}
	defer dir.Close()
	return changes.Save(r.base, dir)
}

func (r *review) create() (*os.Root, error) {
	parent, name := int(r.parent.Fd()), filepath.Base(r.path)
	if err := unix.Mkdirat(parent, name, 0o700); err != nil {
		return nil, err
	}
	fd, err := hostfs.OpenAt(parent, name, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	return os.OpenRoot(fmt.Sprint("/proc/self/fd/", fd))
}

func (r *review) close() {
	if r != nil {
		_ = r.parent.Close()
	}
}
