package fakeroot

import (
	"cmp"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/runtime/native/notify"
)

// A request is any call of the chmod family, in the terms of fchmodat2.
type request struct {
	dir         int32
	path        string
	mode, flags uint32
}

// chmod does what call asks. The thread has the commands' user and root, and
// holds its capabilities only to look into the caller, which may be undumpable.
func (s *Server) chmod(call notify.Call) error {
	if err := useCapabilities(true); err != nil {
		return err
	}
	c, err := notify.OpenCaller(s.Proc, call)
	if err != nil {
		return err
	}
	defer c.Close()
	if err := s.listener.Waits(call); err != nil {
		return err
	}
	asked, err := readRequest(c, call)
	if err != nil {
		return err
	}
	file, rest, err := openStart(c, asked)
	if err != nil {
		return err
	}
	if err := useCapabilities(false); err != nil {
		return err
	}
	if rest != "" {
		var flags uint64
		if asked.flags&unix.AT_SYMLINK_NOFOLLOW != 0 {
			flags = unix.O_NOFOLLOW
		}
		if file, err = c.Resolve(file, rest, flags); err != nil {
			return err
		}
	}
	return s.setMode(file, asked.mode)
}

func readRequest(c *notify.Caller, call notify.Call) (r request, err error) {
	args := call.Args
	var path uint64
	switch call.Number {
	case unix.SYS_FCHMOD:
		if int32(args[0]) < 0 {
			return r, unix.EBADF
		}
		return request{dir: int32(args[0]), mode: uint32(args[1]), flags: unix.AT_EMPTY_PATH}, nil
	case unix.SYS_FCHMODAT:
		r, path = request{dir: int32(args[0]), mode: uint32(args[2])}, args[1]
	case unix.SYS_FCHMODAT2:
		r, path = request{dir: int32(args[0]), mode: uint32(args[2]), flags: uint32(args[3])}, args[1]
	default: // chmod, which has no number on arm64
		r, path = request{dir: unix.AT_FDCWD, mode: uint32(args[1])}, args[0]
	}
	if r.flags&^(unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW) != 0 {
		return r, unix.EINVAL
	}
	memory, err := c.Open("mem", unix.O_RDONLY)
	if err != nil {
		return r, err
	}
	if r.path, err = notify.ReadString(memory, path); err == nil && r.path == "" && r.flags&unix.AT_EMPTY_PATH == 0 {
		err = unix.ENOENT
	}
	return r, err
}

// openStart opens the caller's own file from which a request's path leads on, and returns the rest of the path.
func openStart(c *notify.Caller, r request) (start int, rest string, err error) {
	// This is how glibc changes the mode of a file that it has opened with O_PATH.
	if name, ok := notify.OwnDescriptor(r.path); ok && r.flags&unix.AT_SYMLINK_NOFOLLOW == 0 {
		start, err = c.Open(name, unix.O_PATH)
		return start, "", err
	}
	if r.dir == unix.AT_FDCWD || r.path != "" && r.path[0] == '/' {
		start, err = c.Open("cwd", unix.O_PATH)
	} else if start, err = c.Open(fmt.Sprint("fd/", r.dir), unix.O_PATH); errors.Is(err, unix.ENOENT) {
		err = unix.EBADF
	}
	return start, r.path, err
}

// setMode changes the mode of a file that is open with O_PATH.
func (s *Server) setMode(file int, mode uint32) error {
	var stat unix.Stat_t
	var system unix.Statfs_t
	switch err := cmp.Or(unix.Fstat(file, &stat), unix.Fstatfs(file, &system)); {
	case err != nil:
		return err
	case stat.Mode&unix.S_IFMT == unix.S_IFLNK:
		return unix.EOPNOTSUPP
	case system.Type == unix.PROC_SUPER_MAGIC: // /proc/self has led to init's files
		return unix.EPERM
	}
	dropped := mode & s.Bits
	// chmod g+w repeats the setgid bit of a team's directory, which must not lose it.
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		dropped &^= stat.Mode & unix.S_ISGID
	}
	if err := unix.Fchmodat(int(s.Proc.Fd()), fmt.Sprint("thread-self/fd/", file), mode&0o7777&^dropped, 0); err != nil {
		return err
	}
	if dropped != 0 {
		s.told.Do(func() {
			s.Warn("a setuid or setgid bit was left out of a file's mode, since --fake-root never sets one; the rest of the mode was set")
		})
	}
	return nil
}

// useCapabilities makes all of the thread's capabilities effective, or none.
func useCapabilities(use bool) error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	for i := range sets {
		sets[i].Effective = 0
		if use {
			sets[i].Effective = sets[i].Permitted
		}
	}
	return unix.Capset(&header, &sets[0])
}
