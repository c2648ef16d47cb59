package notify

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A Caller is a thread that waits in a Call.
type Caller struct {
	// Dir is its directory in the sandbox's procfs.
	Dir int
	// opened are closed with it.
	opened []int
}

// OpenCaller finds the thread that has made call.
func OpenCaller(proc *os.File, call Call) (*Caller, error) {
	dir, err := unix.Openat(int(proc.Fd()), fmt.Sprint(call.PID), unix.O_PATH|unix.O_CLOEXEC, 0)
	return &Caller{Dir: dir, opened: []int{dir}}, err
}

// Close closes all that was opened or kept.
func (c *Caller) Close() {
	for _, fd := range c.opened {
		_ = unix.Close(fd)
	}
}

// Open opens one of the caller's files in procfs, until Close.
func (c *Caller) Open(name string, flags int) (int, error) {
	return c.Keep(unix.Openat(c.Dir, name, flags|unix.O_CLOEXEC, 0))
}

// Keep passes on the results of a call that opens something, and has Close close that.
func (c *Caller) Keep(fd int, err error) (int, error) {
	if err == nil {
		c.opened = append(c.opened, fd)
	}
	return fd, err
}

// Resolve opens a path from dir with O_PATH and flags. It follows no magic link: here /proc/self
// is init, whose descriptors and program lie outside the root.
func (c *Caller) Resolve(dir int, path string, flags uint64) (int, error) {
	return c.Keep(unix.Openat2(dir, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC | flags, Resolve: unix.RESOLVE_NO_MAGICLINKS}))
}

// OwnDescriptor reports whether path is one of the usual ways for a caller to name a descriptor. If so, name is for Open.
func OwnDescriptor(path string) (name string, ok bool) {
	for _, prefix := range []string{"/proc/self/fd/", "/proc/thread-self/fd/", "/dev/fd/"} {
		if number, found := strings.CutPrefix(path, prefix); found {
			_, err := strconv.ParseUint(number, 10, 31)
			return "fd/" + number, err == nil
		}
	}
	return "", false
}

// ReadString reads from a caller's "mem".
func ReadString(memory int, address uint64) (string, error) {
	buffer := make([]byte, unix.PathMax)
	n, _ := unix.Pread(memory, buffer, int64(address)) // it stops where the mapping does
	text, _, ended := bytes.Cut(buffer[:max(n, 0)], []byte{0})
	switch {
	case ended:
		return string(text), nil
	case n == len(buffer):
		return "", unix.ENAMETOOLONG
	}
	return "", unix.EFAULT
}
