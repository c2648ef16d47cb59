package images

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/egressbox/egressbox/internal/pathspec"
)

// An ImageInfo describes one name of an image. Name is empty for an image that has lost its names, but is still needed.
type ImageInfo struct {
	Name      string    `json:"name"`
	ID        string    `json:"id"`
	Digest    string    `json:"digest"`
	Size      int64     `json:"size"`
	Created   time.Time `json:"created,omitzero"`
	InUse     bool      `json:"in_use"`
	Snapshots []string  `json:"snapshots"`
}

// A SnapshotInfo describes a snapshot. Its Size is without the image's.
type SnapshotInfo struct {
	Tag     string    `json:"tag"`
	Image   string    `json:"image"`
	ImageID string    `json:"image_id"`
	Size    int64     `json:"size"`
	Created time.Time `json:"created,omitzero"`
	InUse   bool      `json:"in_use"`
}

// A Listing is what the store holds, sorted by name.
type Listing struct {
	Images    []ImageInfo    `json:"images"`
	Snapshots []SnapshotInfo `json:"snapshots"`
}

// List returns what the store holds. A nil store holds nothing.
func (s *Store) List() (Listing, error) {
	listing := Listing{Images: []ImageInfo{}, Snapshots: []SnapshotInfo{}}
	if s == nil {
		return listing, nil
	}
	err := s.change(func() error {
		all, err := s.read()
		if err != nil {
			return err
		}
		for tag, r := range all.snapshots {
			listing.Snapshots = append(listing.Snapshots, SnapshotInfo{
				Tag: tag, Image: r.ImageName, ImageID: r.ImageID, Size: r.Size, Created: r.Created, InUse: held(s.join(snapshotsDir, tag)),
			})
		}
		dirs, err := list(s.join(imagesDir))
		for _, dir := range dirs {
			listing.Images = append(listing.Images, s.describe(idPrefix+dir, all)...)
		}
		return err
	})
	slices.SortFunc(listing.Images, func(a, b ImageInfo) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	slices.SortFunc(listing.Snapshots, func(a, b SnapshotInfo) int { return cmp.Compare(a.Tag, b.Tag) })
	return listing, err
}

func (s *Store) describe(id string, all records) (infos []ImageInfo) {
	var record imageRecord
	_ = readRecord(filepath.Join(s.imagePath(id), imageFile), &record) // a damaged one is listed, so that it can be removed
	info := ImageInfo{ID: id, Size: record.Size, InUse: held(s.imagePath(id)), Snapshots: append([]string{}, all.snapshotsOn(id)...)}
	for _, name := range all.names {
		if name.ID == id {
			info.Name, info.Digest, info.Created = name.Name.Name, name.Digest, name.Created
			infos = append(infos, info)
		}
	}
	if infos == nil {
		return []ImageInfo{info}
	}
	return infos
}

// RemoveSnapshot removes a snapshot unless it is in use. Its image goes too, if it has no name and nothing else needs it.
func (s *Store) RemoveSnapshot(tag string) error {
	if err := pathspec.CheckTag(tag); err != nil {
		return err
	}
	var garbage *Draft
	var record snapshotRecord
	err := s.change(func() (err error) {
		path := s.join(snapshotsDir, tag)
		_ = readRecord(filepath.Join(path, snapshotFile), &record) // a damaged one can be removed too
		garbage, err = s.withdraw(path)
		return err
	})
	switch {
	case errors.Is(err, errBusy):
		return fmt.Errorf("snapshot %s is in use; stop what started from it first", tag)
	case errors.Is(err, fs.ErrNotExist):
		return unknownTag(tag, nil)
	case err != nil:
		return err
	}
	// The mark comes last here, since a full disk has room for it only now.
	return errors.Join(garbage.Discard(), s.change(func() error { return s.mark(record.ImageID) }), s.collect(record.ImageID))
}

// RemoveImage removes all of these names of an image or none, and with its last name the image.
// It refuses any name of an image that is in use, and the last of one that a snapshot needs. An empty name stands for an image that has none.
func (s *Store) RemoveImage(id string, unwanted ...string) error {
	if err := checkID(id); err != nil {
		return err
	}
	var garbage *Draft
	err := s.change(func() error {
		names, snapshots, err := s.users(id)
		if err != nil {
			return err
		}
		// A pull may have moved a name meanwhile.
		going := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !slices.Contains(unwanted, name) })
		if len(going) == 0 && (len(names) > 0 || !slices.Contains(unwanted, "")) {
			return nil
		}
		called, last := cmp.Or(strings.Join(going, ", "), id), len(going) == len(names)
		switch {
		case last && len(snapshots) > 0:
			return fmt.Errorf("image %s is needed by a snapshot; first remove %s", called, strings.Join(snapshots, ", "))
		case last:
			garbage, err = s.withdraw(s.imagePath(id))
		case held(s.imagePath(id)):
			err = errBusy
		}
		if errors.Is(err, errBusy) {
			return fmt.Errorf("image %s is in use; stop what runs on it first", called)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		for _, name := range going {
			if err := os.Remove(s.namePath(name)); err != nil {
				return err
			}
		}
		return nil
	})
	return errors.Join(err, garbage.Discard())
}
