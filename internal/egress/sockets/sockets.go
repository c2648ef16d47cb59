// Package sockets reads what package unix has no call for.
package sockets

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// UDPBuffer is asked for each of the relay's UDP sockets, to take a burst while the relay is busy: some
// 10,000 small datagrams. The kernel doubles it, and grants at most net.core.rmem_max.
const UDPBuffer = 4 << 20

// Drops returns how many packets a socket has dropped, for want of room in its receive buffer above all.
func Drops(fd int) (uint32, error) {
	var info [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(info))
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_MEMINFO,
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 {
		return 0, errno
	}
	return info[unix.SK_MEMINFO_DROPS], nil
}
