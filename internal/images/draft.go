package images

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// claimRetry is how often a waiter looks. flock itself cannot be cancelled.
const claimRetry = 20 * time.Millisecond

// A Draft is a directory that lasts until it is kept or discarded, or else until its process has died and the store is opened again.
type Draft struct {
	Path string
	lock *lock // nil once it is kept or discarded
}

// NewDraft returns an empty draft.
func (s *Store) NewDraft() (*Draft, error) {
	for {
		if d, err := s.tryDraft(rand.Text()); d != nil || err != nil {
			return d, err
		}
	}
}

// tryDraft returns nil, nil if another process has the directory. That may be a sweep, which came between mkdir and flock.
func (s *Store) tryDraft(name string) (*Draft, error) {
	path := s.join(tmpDir, name)
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	switch l, err := tryLock(path, unix.LOCK_EX); {
	case errors.Is(err, errBusy) || errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	default:
		return &Draft{Path: path, lock: l}, nil
	}
}

// Claim waits until no other process has a claim on key, so that only one does a piece of work.
// It calls waiting whenever it finds that one has.
func (s *Store) Claim(ctx context.Context, key string, waiting func()) (release func(), err error) {
	for {
		d, err := s.tryDraft("claim-" + hash(key))
		if err != nil {
			return nil, err
		}
		if d != nil {
			return func() { _ = d.Discard() }, nil // it is empty, and the next sweep tries again
		}
		waiting()
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(claimRetry):
		}
	}
}

// Discard removes the draft, whatever is in it. It does nothing to one that is nil, kept or discarded.
func (d *Draft) Discard() error {
	if d == nil || d.lock == nil {
		return nil
	}
	defer d.forget()
	if err := RemoveTree(unix.AT_FDCWD, d.Path); err != nil {
		return fmt.Errorf("remove %s: %w", d.Path, err)
	}
	return nil
}

func (d *Draft) forget() {
	d.lock.release()
	d.lock = nil
}

// flush writes the draft to disk. One syncfs is far quicker than an fsync for each file, and needs no right to open them.
func (d *Draft) flush() error {
	if d.lock == nil {
		return fmt.Errorf("%s was already kept or discarded", d.Path)
	}
	if err := unix.Syncfs(int(d.lock.dir.Fd())); err != nil {
		return fmt.Errorf("write %s to disk: %w", d.Path, err)
	}
	return nil
}

// withdraw turns an image or a snapshot back into a draft, for the caller to discard after its change.
// It fails with errBusy if the directory is held.
func (s *Store) withdraw(path string) (*Draft, error) {
	l, err := tryLock(path, unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	d := &Draft{Path: s.join(tmpDir, rand.Text()), lock: l}
	if err := renameSynced(path, d.Path, 0); err != nil {
		d.forget()
		return nil, err
	}
	return d, nil
}

// sweep removes the drafts of dead processes, and the images that have lost their last user.
// A failure must not stop this run, and the next sweep tries again.
func (s *Store) sweep() {
	names, _ := list(s.join(tmpDir))
	for _, name := range names {
		if hex, marked := strings.CutPrefix(name, markPrefix); marked {
			_ = s.collect(idPrefix + hex)
		} else if l, err := tryLock(s.join(tmpDir, name), unix.LOCK_EX); err == nil {
			_ = (&Draft{Path: s.join(tmpDir, name), lock: l}).Discard()
		}
	}
}
