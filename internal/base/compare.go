package base

import (
	"maps"
	"reflect"
	"slices"

	"golang.org/x/sys/unix"
)

// Equal reports whether a root that was built from r shows and protects just what one built from other would.
// Env is left out, since no command has been given it yet.
func (r *Root) Equal(other *Root) bool {
	return reflect.DeepEqual(r.Entries, other.Entries) && r.Workdir == other.Workdir &&
		slices.Equal(r.Warnings, other.Warnings) && maps.Equal(r.hostFiles, other.hostFiles)
}

// A fileID tells a file from one that has taken its place. A mount belongs to the file, not to
// the path: it keeps showing a replaced file, and stops covering one.
type fileID struct {
	mount, inode uint64
	// born is needed because a new file often gets the number of one that was just deleted.
	born unix.StatxTimestamp
}

// identify leaves out a path that cannot be looked at.
func identify(paths []string) map[string]fileID {
	const wanted = unix.STATX_INO | unix.STATX_MNT_ID | unix.STATX_BTIME | unix.STATX_CTIME
	ids := make(map[string]fileID, len(paths))
	for _, path := range paths {
		var stat unix.Statx_t
		if unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, wanted, &stat) != nil {
			continue
		}
		id := fileID{mount: stat.Mnt_id, inode: stat.Ino, born: stat.Btime}
		if stat.Mask&unix.STATX_BTIME == 0 {
			id.born = stat.Ctime // a mere change then counts as a replacement, which is the safe side
		}
		ids[path] = id
	}
	return ids
}
