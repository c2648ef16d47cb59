package images

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// markPrefix starts the name of an empty file in tmp, which says that an image may have no name and no snapshot.
// It is written before the change that could make this so. Thus a start need not read every record to find garbage.
const markPrefix = "unneeded-"

func (s *Store) markPath(id string) string {
	return s.join(tmpDir, markPrefix+strings.TrimPrefix(id, idPrefix))
}

// mark does nothing without an ID, as for a snapshot on the host's root.
func (s *Store) mark(id string) error {
	if checkID(id) != nil {
		return nil
	}
	return os.WriteFile(s.markPath(id), nil, 0o600)
}

func (s *Store) unmark(id string) error {
	if err := os.Remove(s.markPath(id)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// collect removes a marked image unless something needs it. One that is merely held keeps its mark, for a later sweep.
func (s *Store) collect(id string) error {
	if checkID(id) != nil {
		return nil
	}
	var garbage *Draft
	err := s.change(func() error {
		if held(s.imagePath(id)) {
			return nil
		}
		names, snapshots, err := s.users(id)
		if err != nil {
			return err
		}
		if len(names)+len(snapshots) == 0 {
			garbage, err = s.withdraw(s.imagePath(id))
		}
		switch {
		case errors.Is(err, errBusy):
			return nil
		case err != nil && !errors.Is(err, unix.ENOENT):
			return err
		}
		return s.unmark(id)
	})
	return errors.Join(err, garbage.Discard())
}

// users returns an image's names, and the snapshots that lie on it. The caller is in a change.
func (s *Store) users(id string) (names, snapshots []string, err error) {
	all, err := s.read()
	for _, record := range all.names {
		if record.ID == id {
			names = append(names, record.Name.Name)
		}
	}
	return names, all.snapshotsOn(id), err
}

// records are all the names and snapshots. A damaged name is left out, and a damaged snapshot has an empty record.
type records struct {
	names     []nameRecord
	snapshots map[string]snapshotRecord
}

func (s *Store) read() (records, error) {
	all := records{snapshots: map[string]snapshotRecord{}}
	files, err := list(s.join(namesDir))
	if err != nil {
		return all, err
	}
	for _, file := range files {
		var record nameRecord
		if err := readRecord(s.join(namesDir, file), &record); err == nil {
			all.names = append(all.names, record)
		} else if !errors.Is(err, errDamaged) {
			return all, err
		}
	}
	tags, err := list(s.join(snapshotsDir))
	if err != nil {
		return all, err
	}
	for _, tag := range tags {
		var record snapshotRecord
		err := readRecord(s.join(snapshotsDir, tag, snapshotFile), &record)
		if err != nil && !errors.Is(err, errDamaged) && !errors.Is(err, fs.ErrNotExist) {
			return all, err
		}
		all.snapshots[tag] = record
	}
	return all, nil
}

func (r records) snapshotsOn(id string) (tags []string) {
	for tag, record := range r.snapshots {
		if record.ImageID == id {
			tags = append(tags, tag)
		}
	}
	slices.Sort(tags)
	return tags
}
