package learn

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/host/hostfs"
)

const (
	// maxBackups bounds the search for a free name.
	maxBackups = 1000
	// maxPolicySize is as much as is ever loaded.
	maxPolicySize = 32 << 20
)

// An Output is where the policy will go. Its directory is opened before the
// command runs, so nothing that the command renames or plants redirects the write.
type Output struct {
	path string
	dir  *os.File
}

// OpenOutput checks that a policy can be written at path, which is absolute and
// holds no symlink. It changes nothing yet.
func OpenOutput(path string) (*Output, error) {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file; name one, or - for standard output")
	}
	dir, err := hostfs.Open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err == nil {
		if err = unix.Faccessat(int(dir.Fd()), ".", unix.W_OK, unix.AT_EACCESS); err == nil {
			return &Output{path, dir}, nil
		}
		_ = dir.Close()
	}
	return nil, fmt.Errorf("%w; name a file in a directory that you can write", err)
}

// Dir returns the directory that holds the policy and its backups.
func (o *Output) Dir() string { return filepath.Dir(o.path) }

// Close releases the directory.
func (o *Output) Close() error { return o.dir.Close() }

// Read returns the file that is there now, and its permissions.
func (o *Output) Read() (string, fs.FileMode, error) {
	fd, err := hostfs.OpenAt(int(o.dir.Fd()), filepath.Base(o.path), unix.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return "", 0, err
	}
	file := os.NewFile(uintptr(fd), o.path)
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", 0, err
	}
	text, err := io.ReadAll(io.LimitReader(file, min(info.Size(), maxPolicySize)))
	return string(text), info.Mode().Perm(), err
}

// Write stores the policy in a new file. What had that name is moved to the backup that
// it returns, but only once the new file is whole, so a full disk leaves it in place.
func (o *Output) Write(text string, perm fs.FileMode) (backup string, err error) {
	opened, err := o.dir.Stat()
	if err != nil {
		return "", err
	}
	if now, err := os.Lstat(filepath.Dir(o.path)); err != nil || !os.SameFile(opened, now) {
		return "", errors.New("its directory was replaced during the run; trust nothing there, and write elsewhere")
	}
	dir, name, draft := int(o.dir.Fd()), filepath.Base(o.path), ".egressbox-learn-"+rand.Text()
	fd, err := hostfs.OpenAt(dir, draft, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, perm)
	if err != nil {
		return "", err
	}
	file := os.NewFile(uintptr(fd), o.path)
	_, err = file.WriteString(text)
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
		backup, err = moveAside(dir, name)
	}
	if err == nil {
		err = unix.Renameat(dir, draft, dir, name)
	}
	if err != nil {
		_ = unix.Unlinkat(dir, draft, 0) // err is the cause
	}
	return backup, err
}

// moveAside frees name, and returns the new name of what was there, if that is worth keeping.
func moveAside(dir int, name string) (string, error) {
	var stat unix.Stat_t
	if unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
		return "", nil
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Size == 0 { // as mktemp leaves it
		return "", unix.Unlinkat(dir, name, 0)
	}
	backup := name + ".bak"
	for n := 2; n <= maxBackups; n++ {
		if errors.Is(unix.Fstatat(dir, backup, &stat, unix.AT_SYMLINK_NOFOLLOW), unix.ENOENT) {
			if err := unix.Renameat(dir, name, dir, backup); err != nil {
				return "", err
			}
			return backup, nil
		}
		backup = fmt.Sprintf("%s.bak%d", name, n)
	}
	return "", fmt.Errorf("no name is free for a backup; remove some of %s.bak*", name)
}
