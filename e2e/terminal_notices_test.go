package e2e

import (
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

const (
	refusal      = "blocked forbidden.test"
	enterScreen  = `printf '\033[?1049h'`
	leaveScreen  = `printf '\033[?1049l'`
	screenIsLeft = "\x1b[?1049l"
)

// writePicture makes ./picture, which takes the screen and waits for a line before each further step:
// to be refused a name, to give the screen back, and to end.
func writePicture(b *box.Box, take, leave string) {
	b.Write("picture", "#!/bin/sh\n"+take+"; echo drawing; read a; getent hosts forbidden.test; echo asked; read a; "+leave+"; read a\n")
}

// refuseWhileDrawing starts a command line that runs ./picture, and takes it past the refusal.
func refuseWhileDrawing(s *terminal, command string) (shown string) {
	s.t.Helper()
	s.enter(command+"\n", "drawing")
	return s.enter("\n", "asked")
}

func TestNoticesWaitForTheScreen(t *testing.T) {
	for name, c := range map[string]struct{ take, leave string }{
		"the alternate screen": {enterScreen, "echo last; " + leaveScreen},
		"an inline picture":    {"stty raw -echo", "echo last; stty sane"},
		"a hidden cursor":      {`stty -icanon; printf '\033[?25l'`, `printf 'last\033[?25h'`},
	} {
		t.Run(name, func(t *testing.T) {
			b := box.New(t)
			writePicture(b, c.take, c.leave)
			s := newTerminal(t, b)
			shown := refuseWhileDrawing(s, "$E --audit log -- ./picture")
			lab.Eventually(t, "the refusal in the log", func() bool { return strings.Contains(b.Read("log"), "forbidden.test") })
			if shown += s.enter("\n", "last"); strings.Contains(shown, "egressbox:") {
				t.Errorf("a notice was drawn into the picture: %q", shown)
			}
			s.expect(refusal) // while the command still runs
			s.enter("\n", "host> ")
		})
	}
}

func TestNoticesComeAtTheEndWhateverTheScreen(t *testing.T) {
	b := box.New(t)
	s := newTerminal(t, b)
	writePicture(b, enterScreen, `printf '\033]0;'; kill -9 $$`)
	refuseWhileDrawing(s, "$E -- ./picture")
	if shown := s.enter("\n", refusal); !strings.Contains(shown, "\x1b]0;\x18\x1b\\"+screenIsLeft) {
		t.Errorf("the notice came after %q", shown)
	}
	s.expect("host> ")

	// A notice that follows the end is kept off the alternate screen too.
	b.Write(".env", "A=1\n")
	b.Write("fail", "#!/bin/sh\n"+enterScreen+"; exit 1\n")
	if shown := s.enter("$E -- ./fail\n", "was hidden"); !strings.Contains(shown, screenIsLeft) {
		t.Errorf("the hint came after %q", shown)
	}
	s.expect("host> ")
	if shown := s.enter("rm .env; $E -- ./fail\n", "host> "); strings.Contains(shown, screenIsLeft) {
		t.Errorf("with nothing to say, the screen was changed: %q", shown)
	}
}

func TestNoticesToAFileAreNotHeld(t *testing.T) {
	b := box.New(t)
	writePicture(b, enterScreen, leaveScreen)
	s := newTerminal(t, b)
	refuseWhileDrawing(s, "$E -- ./picture 2>errors")
	lab.Eventually(t, "the notice in the file", func() bool { return strings.Contains(b.Read("errors"), refusal) })
	s.enter("\n\n", "host> ")
}

func TestNoticesOfExecWaitForTheScreen(t *testing.T) {
	b := box.New(t)
	writePicture(b, enterScreen, leaveScreen)
	run := b.Start("--name", "pictures", "--", "sh", "-c", "echo up; read a")
	run.WaitFor("up\n")
	s := newTerminal(t, b)
	shown := refuseWhileDrawing(s, "$E exec pictures -- ./picture")
	run.WaitForStderr(refusal) // others who listen do not wait
	if shown += s.enter("\n", screenIsLeft); strings.Contains(shown, "egressbox:") {
		t.Errorf("a notice was drawn into the picture: %q", shown)
	}
	s.expect(refusal)
	s.enter("\n", "host> ")
	run.Finish()
}
