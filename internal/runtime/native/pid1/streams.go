package pid1

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/runtime/stdio"
)

// openStreams gets the command's standard streams ready, taking those that are
// pipes from pipes. If any is a terminal, it returns the supervisor's side of it.
func (p *process) openStreams(pipes []*os.File) (master *os.File, err error) {
	for i, kind := range p.Streams {
		switch kind {
		case stdio.Pipe:
			p.streams[i], pipes = pipes[0], pipes[1:]
		case stdio.Null:
			p.streams[i], err = os.OpenFile(os.DevNull, os.O_RDWR, 0)
		case stdio.Terminal:
			if master == nil {
				master, p.terminal, err = newTerminal()
			}
			if err == nil {
				p.streams[i], err = stdio.Copy(p.terminal)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("open the command's standard streams: %w", err)
		}
	}
	return master, nil
}

// newTerminal opens a terminal in the sandbox's own devpts, and makes it the
// controlling terminal of init's session.
func newTerminal() (master, terminal *os.File, err error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	outer, err := unix.Open("/dev/pts/ptmx", flags|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	if err := unix.IoctlSetPointerInt(outer, unix.TIOCSPTLCK, 0); err != nil {
		return nil, nil, err
	}
	inner, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(outer), unix.TIOCGPTPEER, flags)
	if errno != 0 {
		return nil, nil, errno
	}
	return os.NewFile(uintptr(outer), "master"), os.NewFile(inner, "terminal"), unix.IoctlSetInt(int(inner), unix.TIOCSCTTY, 0)
}
