package sandbox

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/egressbox/egressbox/internal/runtime"
	"github.com/egressbox/egressbox/internal/runtime/stdio"
)

// A Command is what a Session or a Sandbox runs.
type Command struct {
	// Args[0] is looked for on the PATH, inside.
	Args []string
	// Files are written first. Their paths must be new, and lie in the sandbox's private
	// directories: /tmp, /dev/shm or /home/sandbox.
	Files map[string][]byte
	// Timeout ends the command, and all that it started. Zero is unset. The policy's timeout applies too.
	Timeout time.Duration

	// Env is added to the policy's environment. Each is NAME=VALUE, or NAME for the caller's own value.
	Env []string
	// Dir is the working directory, inside. It may be relative to the policy's, which is the default.
	Dir string

	// The standard streams, for Session.Exec only. Nil is /dev/null. The command gets copies of the bytes,
	// never a descriptor of the caller's. If an *os.File is a terminal, the command gets a terminal too.
	//
	// If Stdout and Stderr are the same writer, it gets both in their order, from one goroutine.
	// Nothing waits for a Read of Stdin that is still in progress when the command ends.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Terminal gives the command a terminal of this size, for Session.Exec only. Stdin is typed on it,
	// and after its end Ctrl-D, again and again. Stdout gets all that it shows. Stderr must then be nil.
	Terminal *TerminalSize
	// Notify, for Session.Exec only, gets the session's lines from the command's start to its end: each refusal in
	// that time, whichever process met it. Lines about this command alone go here, and not to the session's Notify.
	Notify func(string)
}

// A TerminalSize is in characters.
type TerminalSize struct{ Rows, Columns uint16 }

func (c Command) check() error {
	switch {
	case len(c.Args) == 0:
		return errors.New("no command to run; give the Command its Args")
	case c.Timeout < 0:
		return fmt.Errorf("the command's timeout is negative (%v); give one above zero, or zero for the policy's", c.Timeout)
	case c.Terminal != nil && c.Stderr != nil:
		return errors.New("a terminal has one output, which goes to Stdout; leave Stderr nil")
	}
	for _, setting := range c.Env {
		if name, _, _ := strings.Cut(setting, "="); name == "" {
			return errors.New("an entry of the command's Env has no name; write NAME=VALUE, or NAME")
		}
	}
	return nil
}

func (c Command) program() runtime.Program {
	return runtime.Program{Args: c.Args, Env: c.Env, Dir: c.Dir, Files: c.Files}
}

func (c Command) openStreams() (*stdio.Streams, error) {
	if c.Terminal != nil {
		return stdio.NewTerminal(stdio.Size(*c.Terminal), c.Stdin, c.Stdout), nil
	}
	return stdio.Join(c.Stdin, c.Stdout, c.Stderr)
}
