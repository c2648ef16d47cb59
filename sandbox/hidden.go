package sandbox

import (
	"github.com/egressbox/egressbox/exec"
	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/exitcode"
)

// tellHiddenUse says what the command did with hidden files. A success that left a
// stand-in's content in git is none: a script would go on to push it.
func (s *Sandbox) tellHiddenUse(exit *exec.Exit) {
	use := s.process.HiddenUse()
	for _, line := range use.Read {
		s.recorder.Notice(line, line)
	}
	for _, line := range use.Changed { // even with --quiet
		s.notify(audit.Escape(line))
	}
	if use.Spoiled && exit.Code == 0 {
		exit.Code = exitcode.Failed
	}
}
