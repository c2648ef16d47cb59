package mounter

import (
	"cmp"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/runtime/native/notify"
)

// A caller is a thread that waits in mount.
type caller struct{ *notify.Caller }

// A request is the arguments of mount that matter to a new filesystem.
type request struct {
	target, fstype, options string
	flags                   uint64
}

// restrictions returns the flags that take something away, as a mount's attributes.
func (r request) restrictions() (attributes uint64) {
	for flag, attribute := range map[uint64]uint64{
		unix.MS_RDONLY: unix.MOUNT_ATTR_RDONLY, unix.MS_NODEV: unix.MOUNT_ATTR_NODEV, unix.MS_NOEXEC: unix.MOUNT_ATTR_NOEXEC,
		unix.MS_NOSYMFOLLOW: unix.MOUNT_ATTR_NOSYMFOLLOW,
	} {
		if r.flags&flag != 0 {
			attributes |= attribute
		}
	}
	return attributes
}

func openCaller(proc *os.File, call notify.Call) (caller, error) {
	c, err := notify.OpenCaller(proc, call)
	return caller{c}, err
}

// enter moves the thread into one of the caller's namespaces.
func (c caller) enter(kind string) error {
	namespace, err := c.Open("ns/"+kind, unix.O_RDONLY)
	if err != nil {
		return err
	}
	return unix.Setns(namespace, 0)
}

// mayMount is the kernel's own check, a little narrower: the caller has CAP_SYS_ADMIN in the very user namespace
// that owns its mounts. Init's owns the sandbox's root, so nothing is ever mounted there for a command.
func (c caller) mayMount() error {
	fd, err := unix.Openat(c.Dir, "status", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), "status")
	defer file.Close()
	status, err := io.ReadAll(file)
	if err != nil {
		return err
	}
	// The kernel escapes a newline in the process's name, so no line can be forged.
	_, rest, _ := strings.Cut(string(status), "\nCapEff:\t")
	text, _, _ := strings.Cut(rest, "\n")
	if effective, err := strconv.ParseUint(text, 16, 64); err != nil || effective&(1<<unix.CAP_SYS_ADMIN) == 0 {
		return unix.EPERM
	}
	return c.owns("mnt")
}

// owns returns EPERM unless the caller's namespace of that kind belongs to its user namespace.
func (c caller) owns(kind string) error {
	namespace, err := c.Open("ns/"+kind, unix.O_RDONLY)
	if err != nil {
		return err
	}
	owner, err := c.Keep(unix.IoctlRetInt(namespace, unix.NS_GET_USERNS))
	if err != nil {
		return err
	}
	var theirs, own unix.Stat_t
	if err := cmp.Or(unix.Fstat(owner, &theirs), unix.Fstatat(c.Dir, "ns/user", &own, 0)); err != nil {
		return err
	}
	if theirs.Ino != own.Ino {
		return unix.EPERM
	}
	return nil
}

func (c caller) readRequest(args [6]uint64) (r request, err error) {
	memory, err := c.Open("mem", unix.O_RDONLY)
	if err != nil {
		return r, err
	}
	r.flags = args[3]
	if r.target, err = notify.ReadString(memory, args[1]); err == nil {
		r.fstype, err = notify.ReadString(memory, args[2])
	}
	if err == nil && args[4] != 0 {
		r.options, err = notify.ReadString(memory, args[4])
	}
	return r, err
}

// attach mounts a filesystem on a path of the caller's.
func (c caller) attach(filesystem int, path string) error {
	target, err := c.find(path)
	if err != nil {
		return err
	}
	if err := c.enter("mnt"); err != nil {
		return err
	}
	// The kernel refuses a target in any other namespace.
	return unix.MoveMount(filesystem, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// find opens a path as the caller would. Here /proc/self is init, so no link
// in a procfs is followed, but for the usual way to name a descriptor.
func (c caller) find(path string) (int, error) {
	if name, ok := notify.OwnDescriptor(path); ok {
		return c.Open(name, unix.O_PATH)
	}
	root, err := c.Open("root", unix.O_PATH)
	if err != nil {
		return -1, err
	}
	workdir, err := c.Open("cwd", unix.O_PATH)
	if err != nil {
		return -1, err
	}
	if err := unix.Fchdir(root); err != nil {
		return -1, err
	}
	if err := unix.Chroot("."); err != nil {
		return -1, err
	}
	return c.Resolve(workdir, path, 0)
}
