package sandbox

import (
	"github.com/egressbox/egressbox/exec"
	"github.com/egressbox/egressbox/internal/exitcode"
)

// tellHiddenUse says what the command did with hidden files. A success that left a
// stand-in's content in git is none: a script would go on to push it.
func (s *Sandbox) tellHiddenUse(exit *exec.Exit) {
	use := s.process.HiddenUse()
	for _, line := range use.Warnings {
		s.recorder.Warn(line)
	}
	if use.Spoiled && exit.Code == 0 {
		exit.Code = exitcode.Failed
	}
}
