package mounter

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/runtime/native/notify"
)

// checkOpen refuses an openat2 whose mode has a setuid or setgid bit, as seccomp does for openat.
//
// A command can change the mode after this look, and gains no program by that. The new file is empty,
// and the kernel clears the setuid bit when it grows. It clears the setgid bit too if the group may
// execute the file, and neither chmod nor an ACL can add that right and keep the bit.
func (m *Mounter) checkOpen(call notify.Call) error {
	c, err := openCaller(m.Proc, call)
	if err != nil {
		return err
	}
	defer c.Close()
	memory, err := c.Open("mem", unix.O_RDONLY)
	if err != nil {
		return unix.ENOSYS // as without the permit
	}
	var how [16]byte // the flags, and the mode
	if n, _ := unix.Pread(memory, how[:], int64(call.Args[2])); n < len(how) {
		return unix.EFAULT
	}
	if binary.NativeEndian.Uint64(how[8:])&(unix.S_ISUID|unix.S_ISGID) != 0 {
		return unix.EPERM
	}
	return nil
}
