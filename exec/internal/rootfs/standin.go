package rootfs

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A stand-in starts with this time, 1 January 2000, as that of its last read and write.
// The kernel then records any use of it, at no cost to a run that has none.
var untouched = unix.Timespec{Sec: 946684800}

// standIn returns a mount of a new stand-in. Only its mode keeps it from being
// written: on a read-only mount the kernel would not record a read.
func (b *builder) standIn(entry Entry) (int, error) {
	mode := uint32(0o444)
	if entry.Executable {
		mode = 0o555
	}
	fd, err := unix.Openat(b.private, entry.Source, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
	if err != nil {
		return -1, err
	}
	file := os.NewFile(uintptr(fd), entry.Source)
	_, err = file.Write(entry.Data)
	err = errors.Join(err, file.Truncate(entry.Size), file.Close(),
		unix.UtimesNanoAt(b.private, entry.Source, []unix.Timespec{untouched, untouched}, 0))
	if err != nil {
		return -1, err
	}
	return Clone(b.private, entry.Source, inert|unix.MOUNT_ATTR_NOEXEC)
}

// StandInUse reports what the command did with the stand-in of this name in the private tmpfs.
func StandInUse(private *os.File, name string) (read, written bool, err error) {
	var stat unix.Stat_t
	err = unix.Fstatat(int(private.Fd()), name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	return stat.Atim != untouched, stat.Mtim != untouched, err
}

// ownShare returns what hiding and generated files take of the private tmpfs. It comes on top
// of TmpSize, so that files which earlier code planted cannot leave a run without room.
func (p Plan) ownShare() (bytes, inodes int64) {
	page := int64(os.Getpagesize())
	for _, entry := range p.Entries {
		inodes += int64(len(entry.Omit))
		if entry.Kind == StandIn || entry.Kind == File && entry.Exists {
			bytes += (int64(len(entry.Data)) + page - 1) / page * page
			inodes++
		}
	}
	return bytes, inodes
}

// standsIn reports whether a stand-in is planned at dest.
func (p Plan) standsIn(dest string) bool {
	i, found := slices.BinarySearchFunc(p.Entries, dest, func(entry Entry, dest string) int { return strings.Compare(entry.Dest, dest) })
	return found && p.Entries[i].Kind == StandIn
}

// UpperName returns the directory of the private tmpfs that takes the writes to the Overlay at dest.
func UpperName(dest string) string { return fmt.Sprintf("upper-%x", sha256.Sum256([]byte(dest))) }
