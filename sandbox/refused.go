package sandbox

import (
	"fmt"
	"strings"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/exitcode"
)

// maxBlockedNamed keeps the reason for a status of 123 to one line.
const maxBlockedNamed = 5

// A hearing is the time for which one command, or one step of it, answers for the session's refusals.
type hearing struct {
	*audit.Listener
	// refusalsBefore is the session's count of refusals at the start.
	refusalsBefore int64
}

// listen first lets earlier refusals pass, which are not the new listener's.
func (s *Session) listen(notify func(string)) hearing {
	s.network.CatchUp()
	before := s.Stats().Refusals
	return hearing{Listener: s.recorder.Listen(notify), refusalsBefore: before}
}

// statusOfSuccess returns the status of what has exited 0: under --fail-on-block, 123 if anything was refused
// during the hearing. The zero hearing is the whole session. The network must have told its refusals by now.
func (s *Session) statusOfSuccess(h hearing) int {
	// The count decides, since a refusal under overload has no destination to list.
	if !s.config.FailOnBlock || s.Stats().Refusals == h.refusalsBefore {
		return 0
	}
	why := fmt.Sprintf("--fail-on-block: a status of 0 becomes %d, since egressbox refused ", exitcode.Blocked)
	if h.Listener == nil {
		s.recorder.Warn(why + nameSome(s.recorder.Blocked()))
	} else {
		s.recorder.WarnFor(h.Listener, why+nameSome(h.Blocked()))
	}
	return exitcode.Blocked
}

func nameSome(blocked []string) string {
	switch {
	case len(blocked) == 0:
		return "traffic that came too fast to name"
	case len(blocked) > maxBlockedNamed:
		return strings.Join(blocked[:maxBlockedNamed], ", ") + " and more"
	}
	return strings.Join(blocked, ", ")
}
