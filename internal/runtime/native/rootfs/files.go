package rootfs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/base/plan"
	"github.com/egressbox/egressbox/internal/host/hostfs"
)

// openDir opens a directory below top, following no symlink. It creates what is
// missing if it may.
func openDir(top int, path string, mayCreate bool) (int, error) {
	dir, err := hostfs.OpenAt(top, path, unix.O_PATH|unix.O_DIRECTORY, 0)
	if errors.Is(err, unix.ENOTDIR) {
		return -1, fmt.Errorf("/%s is a file or a symlink inside the sandbox; name a real directory", path)
	}
	if !mayCreate || !errors.Is(err, unix.ENOENT) || path == "." {
		return dir, err
	}
	parent, err := openDir(top, filepath.Dir(path), true)
	if err != nil {
		return -1, err
	}
	defer unix.Close(parent)
	if err := create(parent, filepath.Base(path), true); err != nil {
		return -1, err
	}
	return hostfs.OpenAt(parent, filepath.Base(path), unix.O_PATH|unix.O_DIRECTORY, 0)
}

// create makes an empty directory or file unless the name is taken.
func create(dir int, name string, isDir bool) (err error) {
	if isDir {
		err = unix.Mkdirat(dir, name, 0o755)
	} else {
		err = unix.Mknodat(dir, name, unix.S_IFREG|0o444, 0)
	}
	if errors.Is(err, unix.EEXIST) {
		return nil
	}
	return err
}

func writeFile(dir int, name string, data []byte) error {
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}

// isPrivate reports whether dir lies in a private directory or a writable image, and in no other mount.
func (r Root) isPrivate(dir string) bool {
	for _, entry := range slices.Backward(r.entries) { // what lies in an entry comes after it
		if entry.Kind != plan.Dir && hostfs.Within(dir, entry.Dest) {
			return entry.Kind == plan.Private
		}
	}
	return r.Upper != nil
}

// WriteFile creates a file inside the root. It must land in a private directory,
// so that nothing is left on the host.
func (r Root) WriteFile(path string, data []byte) error {
	above := filepath.Dir(filepath.Join("/", path))
	if !r.isPrivate(above) {
		for unix.Access(above, unix.F_OK) != nil && above != "/" {
			above = filepath.Dir(above)
		}
		return fmt.Errorf("write %s: %s is not one of the sandbox's private directories", path, above)
	}
	top, err := unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(top)
	dir, err := openDir(top, strings.TrimPrefix(filepath.Dir(path), "/"), true)
	if err == nil {
		defer unix.Close(dir)
		err = writeFile(dir, filepath.Base(path), data)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}
