package stdio

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// maxHeld bounds the notices that wait for the screen. The first half and the latest half are
// kept, so that a flood pushes out neither the first refusal nor a later warning.
const maxHeld = 200

// A display is the caller's screen, which the command's output and the notices share.
type display struct {
	// mu is held while either is written. It is taken before Console.mu, and may be held
	// for as long as the terminal is stalled.
	mu sync.Mutex
	screen
	held []string
	// dropped counts the notices that came between the two halves of held.
	dropped int
	say     func(string)
	// watching is set while a timer waits to print held.
	watching atomic.Bool
	// ended is set once no more of the command's output can come.
	ended bool
}

// Notify has say print a line on the caller's standard error. If the command is drawing
// there, the line is held until it stops or ends, and Notify returns at once.
func (c *Console) Notify(line string, say func(string)) {
	if c == nil || c.files[2] == nil {
		c.Printing(func() { say(line) })
		return
	}
	d := &c.display
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.held) == 0 && !d.ended && !c.commandDraws() {
		c.Printing(func() { say(line) })
		return
	}
	if len(d.held) == maxHeld {
		d.held = slices.Delete(d.held, maxHeld/2, maxHeld/2+1)
		d.dropped++
	}
	d.held, d.say = append(d.held, line), say
	c.printHeld()
}

// commandDraws reports whether a line would land in the command's picture, or in one of its escape sequences.
func (c *Console) commandDraws() bool {
	d := &c.display
	if d.alternate || d.phase != inText {
		return true
	}
	c.mu.Lock()
	master := c.master
	c.mu.Unlock()
	if master == nil {
		return false
	}
	var mode *unix.Termios
	if Control(master, func(fd int) (err error) { mode, err = unix.IoctlGetTermios(fd, unix.TCGETS); return err }) != nil {
		return false
	}
	// Coding agents and top redraw on the ordinary screen. A shell's prompt reads single keys
	// as they do, but keeps both the signal keys and the cursor.
	return Meant(*mode).Lflag&unix.ICANON == 0 && (mode.Lflag&unix.ISIG == 0 || d.cursorHidden)
}

// printHeld prints the held notices if the screen is free. The caller holds display.mu.
func (c *Console) printHeld() {
	d := &c.display
	if len(d.held) == 0 {
		return
	}
	if !d.ended && c.commandDraws() {
		if !d.watching.Swap(true) { // nothing tells of a change in the terminal's mode
			time.AfterFunc(lookAgain, c.watchScreen)
		}
		return
	}
	lines, start := d.held, ""
	if d.dropped > 0 {
		lines = slices.Insert(lines, maxHeld/2, fmt.Sprintf("%d more notices came while the command had the screen; --audit FILE keeps a record", d.dropped))
	}
	d.held, d.dropped = nil, 0
	if d.ended { // it may have been killed in the middle of its picture
		start = d.wayOut()
	}
	if d.midLine {
		start += "\r\n"
	}
	if start != "" {
		d.follow([]byte(start))
		_, _ = c.screen().WriteString(start) // if the terminal is gone, say fails too
	}
	c.Printing(func() {
		for _, line := range lines {
			d.say(line)
		}
	})
}

func (c *Console) watchScreen() {
	c.display.mu.Lock()
	defer c.display.mu.Unlock()
	c.display.watching.Store(false)
	c.printHeld()
}

// tellHeld does not wait for a stalled terminal unless a notice does.
func (c *Console) tellHeld() {
	if c.display.watching.Load() {
		c.display.mu.Lock()
		defer c.display.mu.Unlock()
		c.printHeld()
	}
}

// endOfOutput prints the held notices, whatever the command has done to the screen.
func (c *Console) endOfOutput() {
	c.display.mu.Lock()
	defer c.display.mu.Unlock()
	c.display.ended = true
	c.printHeld()
}

// A consoleScreen passes the command's output to the caller's terminal.
type consoleScreen struct{ *Console }

func (c consoleScreen) Write(output []byte) (int, error) {
	c.display.mu.Lock()
	defer c.display.mu.Unlock()
	n, err := c.screen().Write(output)
	c.display.follow(output[:n])
	c.printHeld()
	return n, err
}
