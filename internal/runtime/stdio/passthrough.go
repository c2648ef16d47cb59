package stdio

import "golang.org/x/sys/unix"

// Under gVisor the supervisor's terminal only passes bytes on, to another that edits the lines. Its mode still says what
// that one's is. EXTPROC turns its own editing off, but with ICANON Linux would drop input past 4 KiB. So a flag
// that Linux ignores stands in for that one.
const editsElsewhere = unix.XCASE

// PassThrough returns the mode for such a terminal, when the other has mode.
func PassThrough(mode unix.Termios) unix.Termios {
	if mode.Lflag&unix.ICANON != 0 {
		mode.Lflag |= editsElsewhere
	}
	mode.Lflag = mode.Lflag&^unix.ICANON | unix.EXTPROC
	return mode
}

// Meant undoes PassThrough.
func Meant(mode unix.Termios) unix.Termios {
	if mode.Lflag&unix.EXTPROC != 0 && mode.Lflag&editsElsewhere != 0 {
		mode.Lflag |= unix.ICANON
	}
	mode.Lflag &^= unix.EXTPROC | editsElsewhere
	return mode
}
