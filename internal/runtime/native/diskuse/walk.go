package diskuse

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// inodeCost is the least that a file counts for, so that empty ones cannot use up the host's inodes.
	inodeCost = 4096
	// maxDepth bounds a walk's descriptors. No path that fits in PATH_MAX is deeper.
	maxDepth = unix.PathMax / 2
	// batch bounds the memory that a directory's names take.
	batch = 512
)

var (
	errTooDeep = fmt.Errorf("directories are nested more than %d deep", maxDepth)
	// Init's capabilities hold only for files of the commands' own user and group.
	errClosed = errors.New("a directory that belongs to another group may not be listed")
)

// An inode names a file, whatever its path.
type inode struct{ device, number uint64 }

// A tally adds up the files of one directory tree, which commands may change meanwhile.
type tally struct {
	bytes int64
	// device is the top's.
	device uint64
	// mounts holds those through which commands write to the tree.
	mounts map[uint64]bool
	// anyMount makes every deleted file on a disk count, whatever its mount.
	anyMount bool
	// seen holds the files that can be met twice: those with several names or none, and directories, which may move.
	seen map[inode]bool
}

func look(dir int, name string, flags int) (stat unix.Statx_t, err error) {
	const wanted = unix.STATX_TYPE | unix.STATX_UID | unix.STATX_NLINK | unix.STATX_INO | unix.STATX_BLOCKS | unix.STATX_MNT_ID
	err = unix.Statx(dir, name, flags|unix.AT_NO_AUTOMOUNT|unix.AT_EMPTY_PATH, wanted, &stat)
	return stat, err
}

func deviceOf(stat *unix.Statx_t) uint64 { return unix.Mkdev(stat.Dev_major, stat.Dev_minor) }

// add counts a file, unless it has been counted.
func (t *tally) add(stat *unix.Statx_t) (isNew bool) {
	if stat.Nlink != 1 || stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		id := inode{deviceOf(stat), stat.Ino}
		if t.seen[id] {
			return false
		}
		t.seen[id] = true
	}
	t.bytes += max(int64(stat.Blocks)*512, inodeCost)
	return true
}

// visit counts a name in parent, and all that lies below it.
func (t *tally) visit(parent int, name string, depth int) error {
	stat, err := look(parent, name, unix.AT_SYMLINK_NOFOLLOW)
	if err != nil {
		return unlessChanged(err)
	}
	if stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		if deviceOf(&stat) != t.device {
			return nil // a cover, a view or another disk
		}
		t.mounts[stat.Mnt_id] = true
	}
	if !t.add(&stat) || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return nil
	}
	err = t.visitEntries(parent, name, depth)
	switch {
	case !errors.Is(err, unix.EACCES):
		return unlessChanged(err)
	case stat.Uid != uint32(os.Geteuid()):
		return nil // another user's, such as lost+found
	}
	return errClosed
}

func (t *tally) visitEntries(parent int, name string, depth int) error {
	if depth > maxDepth {
		return errTooDeep
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return eachName(fd, func(name string) error { return t.visit(fd, name, depth+1) })
}

// eachName lists a directory, and closes it.
func eachName(fd int, do func(name string) error) error {
	dir := os.NewFile(uintptr(fd), "a directory")
	defer dir.Close()
	for {
		names, err := dir.Readdirnames(batch)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, name := range names {
			if err := do(name); err != nil {
				return err
			}
		}
	}
}

// unlessChanged drops the error that a command causes by removing or replacing a file while it is looked at.
func unlessChanged(err error) error {
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ESTALE) {
		return nil
	}
	return err
}

// addDeleted counts the files that have no name left, and that a process holds open.
func addDeleted(proc *os.File, tallies []*tally) error {
	top, err := unix.Openat(int(proc.Fd()), ".", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return eachName(top, func(pid string) error {
		if pid[0] < '0' || pid[0] > '9' || pid == "1" {
			return nil
		}
		table, err := unix.Openat(top, pid+"/fd", unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err == nil {
			err = eachName(table, func(number string) error {
				// A descriptor that fails has been closed, or is no file.
				if stat, err := look(table, number, unix.AT_STATX_DONT_SYNC); err == nil && stat.Nlink == 0 {
					for _, t := range tallies {
						if t.mounts[stat.Mnt_id] || t.anyMount && isOnDisk(table, number) {
							t.add(&stat)
						}
					}
				}
				return nil
			})
		}
		if errors.Is(err, unix.EACCES) || errors.Is(err, unix.ESRCH) { // the first for an undumpable process, such as ssh-agent
			return nil
		}
		return unlessChanged(err)
	})
}

// isOnDisk tells an open file from memory, pipes and sockets.
func isOnDisk(table int, number string) bool {
	fd, err := unix.Openat(table, number, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var system unix.Statfs_t
	return unix.Fstatfs(fd, &system) == nil && system.Type != unix.TMPFS_MAGIC && system.Blocks > 0
}
