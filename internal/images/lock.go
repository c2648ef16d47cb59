package images

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// holdRetry is short, since a kept directory is locked exclusively only around a rename.
	holdRetry = time.Millisecond
	// holdPatience allows for an fsync on a very busy disk.
	holdPatience = time.Minute
)

var errBusy = errors.New("locked by another process")

// A lock is a flock on a directory.
type lock struct{ dir *os.File }

// tryLock locks the directory that is at path now. It fails with errBusy or fs.ErrNotExist.
// Only the holder of an exclusive lock moves or removes a directory, so it stays there.
func tryLock(path string, how int) (*lock, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	l := &lock{dir: os.NewFile(uintptr(fd), path)}
	var locked, named unix.Stat_t
	err = unix.Flock(fd, how|unix.LOCK_NB)
	if err == nil {
		err = errors.Join(unix.Fstat(fd, &locked), unix.Lstat(path, &named))
	}
	if errors.Is(err, unix.EWOULDBLOCK) || err == nil && locked.Ino != named.Ino {
		err = errBusy
	}
	if err != nil {
		l.release()
		return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
	}
	return l, nil
}

// hold keeps an image's or a snapshot's directory from being removed.
func hold(path string) (*lock, error) {
	for start := time.Now(); ; time.Sleep(holdRetry) {
		l, err := tryLock(path, unix.LOCK_SH)
		if !errors.Is(err, errBusy) || time.Since(start) > holdPatience {
			return l, err
		}
	}
}

// release may be called on nil, and more than once.
func (l *lock) release() {
	if l == nil {
		return
	}
	// Closing is not enough: a child between fork and exec shares the lock.
	_ = unix.Flock(int(l.dir.Fd()), unix.LOCK_UN)
	l.dir.Close()
}

// change calls f while no other process changes the store. f must be quick: it may rename trees, but not fill or empty them.
func (s *Store) change(f func() error) error {
	dir, err := os.Open(s.path)
	if err != nil {
		return err
	}
	defer (&lock{dir: dir}).release()
	for {
		switch err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); {
		case err == nil:
			return f()
		case !errors.Is(err, unix.EINTR):
			return fmt.Errorf("lock %s: %w", s.path, err)
		}
	}
}

// held reports whether a process holds the directory. The caller is in a change.
func held(path string) bool {
	l, err := tryLock(path, unix.LOCK_EX)
	l.release()
	return errors.Is(err, errBusy)
}
