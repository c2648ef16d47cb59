package sandbox

import (
	"io/fs"
	"os"

	"github.com/egressbox/egressbox/policy"
)

// tellIfLogIsShared says so if the command's output goes into the audit log, where it can pass for events.
// A terminal is left out: no program reads the log from there.
func (s *Session) tellIfLogIsShared() {
	var log fs.FileInfo
	var err error
	switch s.config.Audit {
	case "", policy.AuditJournal:
		return
	case policy.AuditStdout:
		log, err = os.Stdout.Stat()
	default:
		log, err = os.Stat(s.config.Audit)
	}
	if err != nil || log.Mode()&fs.ModeCharDevice != 0 {
		return
	}
	for _, stream := range []*os.File{s.options.Stdout, s.options.Stderr} {
		if info, err := stream.Stat(); err == nil && os.SameFile(info, log) {
			s.tellOfSharedLog()
			return
		}
	}
}

func (s *Session) tellOfSharedLog() {
	text := "the command's output goes to the same place as --audit " + s.config.Audit +
		", so it can forge lines of the log; give the log a file or a pipe of its own"
	if s.config.Audit == policy.AuditStdout {
		s.recorder.Warn(text)
	} else {
		s.recorder.Notice(text, text) // --quiet --audit /dev/stderr must stay fit for a JSON parser
	}
}
