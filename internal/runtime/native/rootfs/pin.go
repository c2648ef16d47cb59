package rootfs

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/base/plan"
	"github.com/egressbox/egressbox/internal/host/hostfs"
)

// pinsDir, in the new root, holds the mounts that pin directories. The sandbox's procfs then covers it.
// That has a directory of the same name, so a program that visits each disk in the mount table finds one.
const pinsDir = "proc/fs"

// pin keeps the command from renaming or removing the entry's Pins.
//
// The kernel refuses both for a directory that is a mount point anywhere in the mount namespace. So
// the mounts go on a second copy of the entry, which no path reaches. The copy that the command
// uses stays one mount, within which files can be renamed and linked.
func (b *builder) pin(entry plan.Entry) error {
	source, err := b.openSource(entry)
	if err != nil {
		return err
	}
	defer unix.Close(source)
	second, err := Clone(source, "", readOnly)
	if err != nil {
		return err
	}
	defer unix.Close(second)
	err = errors.Join(create(b.root, filepath.Dir(pinsDir), true), create(b.root, pinsDir, true), attach(second, b.root, pinsDir))
	if err != nil {
		return err
	}
	// The deepest come first, since each mount covers what lies below it.
	for _, path := range slices.Backward(slices.Sorted(slices.Values(entry.Pins))) {
		if err := b.coverDir(second, path); err != nil {
			return fmt.Errorf("keep %s from being renamed: %w", path, err)
		}
	}
	return nil
}

// coverDir mounts an empty directory on path below top, following no symlink.
func (b *builder) coverDir(top int, path string) error {
	dir, err := hostfs.OpenAt(top, path, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	blank, err := Clone(b.private, blankDir, readOnly)
	if err != nil {
		return err
	}
	defer unix.Close(blank)
	return unix.MoveMount(blank, "", dir, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}
