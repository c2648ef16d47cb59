package sandbox

import "github.com/egressbox/egressbox/internal/egress/ask"

// A Question is about the TCP connections to one destination that no rule covers. They wait for the
// answer, and nothing about them has left the machine. It is a struct with these fields:
//
//	ID        int         its number in the session, from 1
//	Host      string      the name that the command asked for; "" if it used a bare address
//	Addr      netip.Addr  the address; unset if the name has not been looked up
//	Port      uint16      the port
//	Rule      string      the destination as a rule, such as "api.internal:443"
//	Deadline  time.Time   when it is refused for want of an answer
//
// The command chooses the destination. Host is a valid name in lower-case ASCII.
type Question = ask.Question

// An Answer is a string that says what becomes of a Question.
type Answer = ask.Answer

// The answers.
const (
	AnswerOnce    = ask.Once    // "once": allow the connections that wait now, and ask about the next
	AnswerSession = ask.Session // "session": add the question's Rule to the policy in force
	AnswerRefuse  = ask.Refuse  // "refuse": refuse those that wait now, and ask about the next
)

// Answer answers an open question, which Watch has shown. Allow, Deny and Reload also answer those that their rules decide.
func (s *Session) Answer(id int, answer Answer) error { return s.network.Answer(id, answer) }
