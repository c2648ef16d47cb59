package bridge

import (
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/runtime/stdio"
)

// The command's terminal is gVisor's, since only that one can edit lines and signal processes there.
// The supervisor's is the host's, and passes bytes untouched. Each is kept in the other's mode and size.
//
//	supervisor <-> master | slave <-> Terminal <== Link ==> Terminal <-> master | slave <-> command
//	               the host's                                            gVisor's

const (
	// statePoll is how late a new size or mode may cross when no byte does: neither kernel has an event for them.
	statePoll = 100 * time.Millisecond
	// maxLastReads bounds the last output, since a process that was left running may keep writing. gVisor's terminal
	// holds 128 KiB, of which each tab may become eight bytes, and a read takes 4 KiB.
	maxLastReads = 512
)

// A state is what is kept equal on both sides.
type state struct {
	Mode unix.Termios
	Size unix.Winsize
}

// A Terminal is one side of a bridged terminal.
type Terminal struct {
	file *os.File
	link Link
	// outer is set on the host's side.
	outer   bool
	started bool
	// sent and received are closed when the copying in that direction has ended.
	sent, received chan struct{}

	// telling is held from reading a state until it is sent, so that an older one never follows a newer.
	telling sync.Mutex

	mu sync.Mutex
	// known is file's state, as it was last read or set.
	known state
}

// OuterTerminal takes over the slave side of a terminal of the host's, before anything is typed on it.
func OuterTerminal(slave *os.File, link Link) (*Terminal, error) {
	t := newTerminal(slave, link)
	t.outer = true
	return t, stdio.Control(slave, func(fd int) error {
		mode, err := unix.IoctlGetTermios(fd, unix.TCGETS)
		if err != nil {
			return err
		}
		return unix.IoctlSetTermios(fd, unix.TCSETS, new(stdio.PassThrough(*mode)))
	})
}

// InnerTerminal takes over the master side of the command's terminal.
func InnerTerminal(master *os.File, link Link) *Terminal { return newTerminal(master, link) }

func newTerminal(file *os.File, link Link) *Terminal {
	return &Terminal{file: file, link: link, sent: make(chan struct{}), received: make(chan struct{})}
}

// Start begins to copy. The outer side sends its state first, and the inner side returns once it has taken that on.
func (t *Terminal) Start() error {
	buffer := newPacket()
	if t.outer {
		if err := t.sendState(); err != nil {
			return err
		}
	} else if err := t.receiveOne(buffer); err != nil {
		return err
	}
	t.started = true
	go t.send()
	go t.followState()
	go func() {
		defer close(t.received)
		for t.receiveOne(buffer) == nil {
		}
		_ = t.file.Close() // a hang-up crosses too
	}()
	return nil
}

// Finish is called on both sides once the command has ended. It returns when all that the command wrote has crossed.
func (t *Terminal) Finish() {
	switch {
	case !t.started:
	case t.outer:
		<-t.received
	default:
		_ = t.file.SetReadDeadline(time.Now())
		<-t.sent
	}
	t.Close()
}

// Close hangs the terminal up, and drops what has not crossed.
func (t *Terminal) Close() {
	_ = t.file.Close()
	t.link.Close()
}

func (t *Terminal) send() {
	defer close(t.sent)
	packet := newPacket()
	var err error
	for err == nil {
		err = t.sendOne(packet)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = t.file.SetReadDeadline(time.Time{})
		for left := maxLastReads; err == nil && left > 0 && readable(t.file); left-- {
			err = t.sendOne(packet)
		}
	}
	_ = stdio.Control(t.link.file, func(fd int) error { return unix.Shutdown(fd, unix.SHUT_WR) })
}

func (t *Terminal) sendOne(packet []byte) error {
	n, err := t.file.Read(packet[1:])
	if err != nil {
		return err
	}
	if err := t.sendState(); err != nil {
		return err
	}
	return t.link.send(packet[:1+n])
}

func (t *Terminal) receiveOne(buffer []byte) error {
	kind, payload, err := t.link.receive(buffer)
	if err != nil {
		return err
	}
	if kind == kindState {
		var next state
		if _, err := binary.Decode(payload, binary.NativeEndian, &next); err != nil {
			return err
		}
		return t.takeState(next)
	}
	if !t.outer {
		return t.typeKeys(payload)
	}
	_, err = t.file.Write(payload)
	return err
}

// typeKeys discards the unread input at each signal key, as Linux does. gVisor would not, and would
// not even look at the key while a line waits.
func (t *Terminal) typeKeys(keys []byte) error {
	now, err := t.readState()
	mode := now.Mode
	isSignal := func(key byte) bool {
		return mode.Lflag&(unix.ISIG|unix.NOFLSH) == unix.ISIG && key != 0 &&
			(key == mode.Cc[unix.VINTR] || key == mode.Cc[unix.VQUIT] || key == mode.Cc[unix.VSUSP])
	}
	for err == nil && len(keys) > 0 {
		if isSignal(keys[0]) {
			err = stdio.Control(t.file, func(fd int) error { return unix.IoctlSetInt(fd, unix.TCFLSH, unix.TCOFLUSH) })
		}
		size := len(keys)
		if next := slices.IndexFunc(keys[1:], isSignal); next >= 0 {
			size = 1 + next
		}
		if err == nil {
			_, err = t.file.Write(keys[:size])
		}
		keys = keys[size:]
	}
	return err
}

func (t *Terminal) followState() {
	for t.sendState() == nil {
		time.Sleep(statePoll)
	}
}

// sendState sends the state if it has changed. After the start only the size goes in, and only the mode comes out.
// So the two sides never overwrite each other.
func (t *Terminal) sendState() error {
	t.telling.Lock()
	defer t.telling.Unlock()
	t.mu.Lock()
	now, err := t.readState()
	first := t.known == state{}
	changed := t.outer && now.Size != t.known.Size || !t.outer && now.Mode != t.known.Mode
	t.known = now
	t.mu.Unlock()
	if err != nil || !first && !changed {
		return err
	}
	if first { // output is not to be processed a second time
		if err := t.takeState(now); err != nil {
			return err
		}
	}
	packet, _ := binary.Append([]byte{kindState}, binary.NativeEndian, now) // fails only for a type without a fixed size
	return t.link.send(packet)
}

func (t *Terminal) readState() (now state, err error) {
	err = stdio.Control(t.file, func(fd int) error {
		mode, err := unix.IoctlGetTermios(fd, unix.TCGETS)
		if err != nil {
			return err
		}
		size, err := unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ)
		if err == nil {
			now = state{stdio.Meant(*mode), *size}
		}
		return err
	})
	return now, err
}

func (t *Terminal) takeState(next state) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return stdio.Control(t.file, func(fd int) error {
		if t.outer {
			// The supervisor looks at these two, to tell a full-screen program from a prompt.
			const shown = unix.ICANON | unix.ISIG
			mode := unix.Termios{Cflag: t.known.Mode.Cflag, Lflag: next.Mode.Lflag & shown, Cc: t.known.Mode.Cc}
			mode.Cc[unix.VMIN], mode.Cc[unix.VTIME] = 1, 0
			return unix.IoctlSetTermios(fd, unix.TCSETS, new(stdio.PassThrough(mode)))
		}
		if t.known == (state{}) {
			t.known = next
			if err := unix.IoctlSetTermios(fd, unix.TCSETS, &next.Mode); err != nil {
				return err
			}
		}
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &next.Size)
	})
}
