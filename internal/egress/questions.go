package egress

import (
	"errors"

	"github.com/egressbox/egressbox/dnsproxy"
	"github.com/egressbox/egressbox/internal/egress/ask"
	"github.com/egressbox/egressbox/policy"
)

// owner is the relay.Owner of a run that asks.
type owner struct {
	*ask.Desk
	*dnsproxy.Proxy
}

// startAsking must come before anything is served.
func (n *Network) startAsking() {
	n.judge.StartAsking()
	n.desk = ask.New(ask.Options{
		Recorder: n.opts.Recorder, Policy: n.judge.Policy, Callback: n.opts.Ask,
		Add: func(rule policy.Rule) error { return n.Allow([]policy.Rule{rule}, nil) },
	})
}

// Questions is ask.Desk.Questions. A run that does not ask has none, and they never change.
func (n *Network) Questions() (questions []ask.Question, changed <-chan struct{}) {
	if n.desk == nil {
		return nil, nil
	}
	return n.desk.Questions()
}

// Answer is ask.Desk.Answer.
func (n *Network) Answer(id int, answer ask.Answer) error {
	if n.desk == nil {
		return errors.New("it was started without --ask, so it has no questions")
	}
	return n.desk.Answer(id, answer)
}

// tellOfStandIns names what the command may have taken for a real address (promise 12: no stand-in data in silence).
func (n *Network) tellOfStandIns() {
	for _, name := range n.judge.TakeUnused() {
		n.opts.Recorder.Notice("stand-in "+string(name),
			string(name)+" was not looked up, since no rule allows it: the command got a stand-in address, and --ask asks only at a connection")
	}
}
