package pid1

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/runtime"
	"github.com/egressbox/egressbox/internal/runtime/stdio"
)

// openStreams returns a command's three standard streams, which the caller must close, even after an error.
func openStreams(ends runtime.Streams, inner *os.File) (streams []*os.File, err error) {
	streams = make([]*os.File, len(ends))
	for i, end := range ends {
		switch end.Kind {
		case stdio.Pipe:
			streams[i] = end.Pipe
		case stdio.Null:
			streams[i], err = os.OpenFile(os.DevNull, os.O_RDWR, 0)
		case stdio.Terminal, stdio.Channel:
			streams[i], err = stdio.Copy(inner)
		}
		if err != nil {
			break
		}
	}
	return streams, err
}

// openPair opens both sides of the command's channel or terminal, if ends ask for one.
// A terminal's inner side is opened with moreFlags.
func openPair(ends runtime.Streams, moreFlags uintptr) (outer, inner *os.File, err error) {
	if ends[0].Kind != stdio.Channel {
		return openTerminal(ends, moreFlags)
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	return os.NewFile(uintptr(pair[0]), "channel"), os.NewFile(uintptr(pair[1]), "channel"), nil
}

// openTerminal opens one in the sandbox's own devpts, if any of ends asks for that.
func openTerminal(ends runtime.Streams, moreFlags uintptr) (master, terminal *os.File, err error) {
	if !slices.ContainsFunc(ends[:], func(end stdio.End) bool { return end.Kind == stdio.Terminal }) {
		return nil, nil, nil
	}
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	outer, err := unix.Open("/dev/pts/ptmx", flags|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	master = os.NewFile(uintptr(outer), "master")
	if err := unix.IoctlSetPointerInt(outer, unix.TIOCSPTLCK, 0); err != nil {
		return master, nil, err
	}
	inner, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(outer), unix.TIOCGPTPEER, flags|moreFlags)
	if errno != 0 {
		return master, nil, errno
	}
	return master, os.NewFile(inner, "terminal"), nil
}
