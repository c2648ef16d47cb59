package sandbox

import (
	"fmt"
	"time"

	"github.com/egressbox/egressbox/internal/exitcode"
)

// A Step is one piece of work of a command that does many in turn, such as a cell of an interpreter. It gets
// its own refusals, and can be interrupted without harm to what earlier steps have left running.
// A command has one Step at a time, and a Step is for one goroutine.
type Step struct {
	process       *Process
	hearing       hearing
	spoiledBefore int

	interrupted, timedOut bool
}

// BeginStep is called before the command is given the work. notify is as in Command. The Step must be ended.
func (p *Process) BeginStep(notify func(string)) (*Step, error) {
	if err := p.job.Mark(); err != nil {
		return nil, fmt.Errorf("list the session's processes: %w", err)
	}
	step := &Step{process: p, hearing: p.session.listen(notify), spoiledBefore: p.session.findings.spoilings()}
	p.beginWork()
	p.session.protect()
	return step, nil
}

// Interrupt sends SIGINT to the command, and to the processes that it has started in this step.
func (s *Step) Interrupt() {
	s.interrupted = true
	s.process.job.Interrupt()
}

// Interrupted reports whether Interrupt was called.
func (s *Step) Interrupted() bool { return s.interrupted }

// TimedOut logs that the step has had its time. It signals nothing.
func (s *Step) TimedOut(after time.Duration) {
	s.timedOut = true
	s.process.recordLimit(s.hearing.Listener, LimitTimeout, fmt.Sprintf("timeout: the code was interrupted after %v", after))
}

// End is called when the work is done, or the command has ended. After Interrupt, it kills what the step has started.
// It returns the refused destinations, and a Code of 124 after TimedOut, 125 if data was spoiled,
// 123 if the policy has FailOnBlock and anything was refused, and otherwise 0.
func (s *Step) End() (exit Exit, blocked []string) {
	session := s.process.session
	if s.interrupted {
		s.process.job.KillNewer()
	}
	session.network.CommandEnded(s.process.endWork())
	session.tellHiddenUse()
	session.tellOutdated(s.hearing.Listener)
	session.endAtLimit()
	switch {
	case s.timedOut:
		exit = Exit{Code: exitcode.Timeout, Limit: LimitTimeout}
	case session.findings.spoilings() > s.spoiledBefore:
		exit.Code = exitcode.Failed
	default:
		exit.Code = session.statusOfSuccess(s.hearing)
	}
	return exit, s.hearing.Close()
}
