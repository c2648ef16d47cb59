package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

// A terminal is an interactive bash on the lab's host, as a person has one.
type terminal struct {
	t        *testing.T
	keyboard *os.File
	tty      *os.File

	mu     sync.Mutex
	screen string
}

func newTerminal(t *testing.T, b *box.Box) *terminal {
	t.Helper()
	keyboard, tty, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	s := &terminal{t: t, keyboard: keyboard, tty: tty}
	t.Cleanup(func() {
		_, _ = keyboard.Close(), tty.Close()
		if t.Failed() {
			t.Logf("unread screen: %q", s.unread())
		}
	})
	b.Own(tty.Name())
	cmd := b.With("PS1=host> ", "TERM=dumb", "E="+box.Program()).Command("bash", "--norc", "--noediting", "-i")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setctty, cmd.SysProcAttr.Setpgid = true, true, false
	b.StartCmd(cmd)
	go func() {
		for buffer := make([]byte, 4096); ; {
			n, err := keyboard.Read(buffer)
			if err != nil {
				return
			}
			s.mu.Lock()
			s.screen += string(buffer[:n])
			s.mu.Unlock()
		}
	}()
	s.expect("host> ")
	return s
}

func (s *terminal) unread() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.screen
}

// expect waits for text, and returns what came before it.
func (s *terminal) expect(text string) (before string) {
	s.t.Helper()
	lab.Eventually(s.t, fmt.Sprintf("%q on the screen", text), func() bool { return strings.Contains(s.unread(), text) })
	s.mu.Lock()
	defer s.mu.Unlock()
	before, s.screen, _ = strings.Cut(s.screen, text)
	return before
}

func (s *terminal) enter(keys, expected string) string {
	s.t.Helper()
	if _, err := s.keyboard.WriteString(keys); err != nil {
		s.t.Fatal(err)
	}
	return s.expect(expected)
}

func (s *terminal) mode() unix.Termios {
	s.t.Helper()
	mode, err := unix.IoctlGetTermios(int(s.tty.Fd()), unix.TCGETS)
	if err != nil {
		s.t.Fatal(err)
	}
	return *mode
}

// awaitSleep waits until `sleep seconds` is in a state, as ps shows it.
func awaitSleep(t *testing.T, seconds, state string) {
	t.Helper()
	lab.Eventually(t, "sleep to be in state "+state, func() bool {
		return slices.ContainsFunc(box.Stats("sleep", seconds), func(stat string) bool { return strings.Contains(stat, ") "+state+" ") })
	})
}

func TestShellIsUsable(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		s := newTerminal(t, b)
		before := s.mode()
		if said := s.enter("$E --env PS1=box'> ' -- bash --norc\n", "box> "); strings.Contains(said, "job control") {
			t.Error(said)
		}
		s.enter("tty; echo $((6*7)) > /dev/stdout\n", "/dev/pts/0\r\n42\r\n")
		s.enter("sh -c 'echo $((1+1))up; exec sleep 100'\n", "2up")
		awaitSleep(t, "100", "S")
		s.enter("\x1a", "Stopped")
		s.enter("fg\n", "sleep 100")
		awaitSleep(t, "100", "S")
		s.enter("\x03", "box> ")
		s.enter("echo status $?\n", "status 130")

		if err := pty.Setsize(s.keyboard, &pty.Winsize{Rows: 31, Cols: 97}); err != nil {
			t.Fatal(err)
		}
		s.enter("for i in $(seq 3000); do stty size | grep 97 && break; sleep 0.01; done\n", "31 97")
		s.enter("getent hosts forbidden.test\n", "--allow forbidden.test")
		if end := s.expect("\n"); !strings.HasSuffix(end, "\r") {
			t.Errorf("the refusal's line ends in %q", end)
		}
		s.enter("stty raw -echo; exit 3\n", "host> ")
		s.enter("echo status $?\n", "status 3")
		if after := s.mode(); after != before {
			t.Errorf("the terminal was %+v, and is %+v", before, after)
		}
	})
}

func TestCtrlCArrivesOnce(t *testing.T) {
	b := box.New(t)
	b.Write("count.py", countSignals)
	s := newTerminal(t, b)
	for _, pipeline := range []string{"", " | (trap '' INT; cat)"} {
		s.enter("$E -- python3 count.py"+pipeline+"\n", "ready")
		s.enter("\x03", "SIGINT")
		if rest := s.enter("\n", "done"); strings.Contains(rest, "SIGINT") {
			t.Errorf("%q: the signal arrived again", pipeline)
		}
		s.expect("host> ")
	}
	s.enter("echo $(echo ready >&2; $E -- wc -l) lines\n", "ready\r\n")
	s.enter("a\nb\n\x04", "2 lines")
}

func TestCtrlZSuspendsTheWholeRun(t *testing.T) {
	b := box.New(t)
	s := newTerminal(t, b)
	before := s.mode()
	for _, pipeline := range []string{"", " | cat"} {
		s.enter(`$E -- sh -c 'setsid sleep 4303 & echo $((1+1))up; read line; echo got $line'`+pipeline+"\n", "2up")
		awaitSleep(t, "4303", "S")
		s.enter("\x1a", "Stopped")
		s.expect("host> ")
		awaitSleep(t, "4303", "T")
		if s.mode() != before {
			t.Error("the terminal is not restored while the run is suspended")
		}
		s.enter("fg\n", "read line")
		s.enter("it\n", "got it")
		s.expect("host> ")
	}
}

func TestBackgroundRunLeavesTheKeyboardAlone(t *testing.T) {
	s := newTerminal(t, box.New(t))
	s.enter(`$E -- sh -c 'echo $((1+1))up; read line; echo got $line' &`+"\n", "2up")
	s.enter("echo $((2+2))mine\n", "4mine")
	s.enter("fg\n", "read line")
	s.enter("it\n", "got it")
}

func TestTerminalInputQueueIsOutOfReach(t *testing.T) {
	b := box.New(t)
	b.Write("push.py", `import fcntl, os, termios
for fd in (0, 1, 2, os.open('/dev/tty', os.O_RDWR)):
    try: fcntl.ioctl(fd, termios.TIOCSTI, b'x'); print('pushed')
    except OSError: print('refused', os.fstat(fd).st_dev == int(os.environ['HOST']))`)
	s := newTerminal(t, b)
	s.enter("$E --env HOST=$(stat -c %d $(tty)) -- python3 push.py\n", strings.Repeat("refused False\r\n", 4))
}
