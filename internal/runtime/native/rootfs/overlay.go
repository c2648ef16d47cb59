package rootfs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/base/plan"
)

// A Layer is where the writes to one Overlay entry go.
type Layer struct {
	// Path is the directory on the host.
	Path string
	// Upper is the directory of changes, relative to Root.Private.
	Upper string
	// Lower is the host's directory.
	Lower *os.File
}

// overlay mounts a View or an Overlay of source.
func (b *builder) overlay(entry plan.Entry, source int) (int, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(source, &stat); err != nil {
		return -1, err
	}
	top, mode := b.newName(), standInMode(stat)
	if err := b.whiteouts(top, mode, source, entry); err != nil {
		return -1, err
	}
	lower := b.inPrivate(top) + ":" + fdPath(source)
	if entry.Kind == plan.View {
		if len(entry.Omit) == 0 {
			// Two layers are the minimum. The first lends the directory its owner and times.
			lower = fdPath(source) + ":" + b.inPrivate(top)
		}
		mount, err := newMount("overlay", readOnly, "lowerdir", lower)
		if errors.Is(err, unix.EINVAL) {
			err = fmt.Errorf("%w: its filesystem cannot be shown read-only without exposing its sockets; copy it elsewhere, or grant it with --rw", err)
		}
		return mount, err
	}

	upper, work := plan.UpperName(entry.Dest), b.newName()
	if err := errors.Join(unix.Mkdirat(b.private, upper, mode), create(b.private, work, true)); err != nil {
		return -1, err
	}
	kept, err := unix.FcntlInt(uintptr(source), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	layer := Layer{Path: entry.Source, Upper: upper, Lower: os.NewFile(uintptr(kept), "lower")}
	b.layers = append(b.layers, layer)
	b.writes = append(b.writes, writable{kind: plan.OverlayPart, dest: entry.Dest, upper: upper, below: []*os.File{layer.Lower}})
	if len(entry.Layers) > 0 {
		if err := b.seed(layer, entry.Layers[0]); err != nil {
			return -1, fmt.Errorf("copy the snapshot's changes: %w", err)
		}
	}
	return newMount("overlay", inert, "lowerdir", lower, "upperdir", b.inPrivate(upper), "workdir", b.inPrivate(work), "userxattr", "")
}

// standInMode is the mode for a directory of ours that lies over one of the host's.
func standInMode(host unix.Stat_t) uint32 { return host.Mode&0o1777 | 0o700 }

// whiteouts makes a layer that hides the omitted files of source. Unlike a mount
// on the file, it still holds after the host has replaced it.
func (b *builder) whiteouts(layer string, mode uint32, source int, entry plan.Entry) error {
	if err := unix.Mkdirat(b.private, layer, mode); err != nil {
		return err
	}
	for _, omitted := range entry.Omit {
		dir, err := openDir(b.private, filepath.Dir(layer+"/"+omitted), true)
		if err != nil {
			return err
		}
		kind := uint32(unix.S_IFCHR)
		if b.standsIn(entry.Dest + "/" + omitted) {
			kind = unix.S_IFREG // something to mount it on
		}
		err = unix.Mknodat(dir, filepath.Base(omitted), kind, 0)
		_ = unix.Close(dir)
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("hide %s: %w", omitted, err)
		}
		for above := filepath.Dir(omitted); above != "."; above = filepath.Dir(above) {
			var stat unix.Stat_t
			if err = unix.Fstatat(source, above, &stat, unix.AT_SYMLINK_NOFOLLOW); err == nil {
				err = unix.Fchmodat(b.private, layer+"/"+above, standInMode(stat), 0)
			}
			if err != nil {
				return fmt.Errorf("hide %s: %w", omitted, err)
			}
		}
	}
	return nil
}
