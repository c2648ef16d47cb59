// Package notify hands init the system calls that it makes in a command's place, through seccomp's user notification.
// A process can have only one listener above it, so packages mounter and fakeroot exclude each other.
package notify

import (
	"cmp"
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Listener receives the calls of one sandbox. It lasts as long as the process.
type Listener struct{ fd uintptr }

// A Call is struct seccomp_notif: a call that waits for its reply.
type Call struct {
	id uint64
	// PID is the calling thread's.
	PID    uint32
	_      uint32 // flags
	Number int32
	_      [12]byte // the architecture, and the call's address
	Args   [6]uint64
}

// A reply is struct seccomp_notif_resp.
type reply struct {
	id    uint64
	value int64
	errno int32
	flags uint32
}

// Listen puts the calling thread, and all that it forks, under filter.
func Listen(filter []unix.SockFilter) (Listener, error) {
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	// Without the second flag, a signal could restart a call whose work is being done.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	switch errno {
	case 0:
		return Listener{fd}, nil
	case unix.EINVAL:
		return Listener{}, errors.New("it needs Linux 5.19 or later")
	case unix.EBUSY:
		return Listener{}, errors.New("it needs a seccomp listener, and the container or machine around egressbox has the only one")
	}
	return Listener{}, fmt.Errorf("listen for system calls: %w", errno)
}

// Receive waits for the next call.
func (l Listener) Receive() (Call, error) {
	for {
		var call Call
		err := l.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&call))
		if !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.ENOENT) { // the second if the caller was killed
			return call, err
		}
	}
}

// Waits returns nil if the call still waits. Until then, its PID has not gone to another process.
func (l Listener) Waits(call Call) error {
	return l.ioctl(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&call.id))
}

// Answer fails the call with err. Without one, flags say whether it runs or is done.
func (l Listener) Answer(call Call, err error, flags uint32) {
	r := reply{id: call.id, flags: flags}
	if err != nil {
		errno, _ := errors.AsType[unix.Errno](err)
		r.errno, r.flags = -int32(cmp.Or(errno, unix.EIO)), 0
	}
	_ = l.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&r)) // the caller may be gone
}

func (l Listener) ioctl(request uintptr, argument unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, l.fd, request, uintptr(argument)); errno != 0 {
		return errno
	}
	return nil
}
