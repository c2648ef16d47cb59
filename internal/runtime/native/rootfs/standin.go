package rootfs

import (
	"errors"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/base/plan"
)

// standIn returns a mount of a new stand-in. Only its mode keeps it from being
// written: on a read-only mount the kernel would not record a read.
func (b *builder) standIn(entry plan.Entry) (int, error) {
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
		unix.UtimesNanoAt(b.private, entry.Source, []unix.Timespec{plan.Untouched, plan.Untouched}, 0))
	if err != nil {
		return -1, err
	}
	return Clone(b.private, entry.Source, inert|unix.MOUNT_ATTR_NOEXEC)
}

// ownShare returns what hiding and generated files take of the private tmpfs. It comes on top
// of TmpSize, so that files which earlier code planted cannot leave a run without room.
func (b *builder) ownShare() (bytes, inodes int64) {
	page := int64(os.Getpagesize())
	for _, entry := range b.plan.Entries {
		inodes += int64(len(entry.Omit))
		if entry.Kind == plan.StandIn || entry.Kind == plan.File && (entry.Exists || entry.In != "") {
			bytes += (int64(len(entry.Data)) + page - 1) / page * page
			inodes++
		}
	}
	return bytes, inodes
}

// standsIn reports whether a stand-in is planned at dest.
func (b *builder) standsIn(dest string) bool {
	i, found := slices.BinarySearchFunc(b.plan.Entries, dest, func(entry plan.Entry, dest string) int { return strings.Compare(entry.Dest, dest) })
	return found && b.plan.Entries[i].Kind == plan.StandIn
}
