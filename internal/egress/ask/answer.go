package ask

import (
	"fmt"
	"slices"
	"time"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/egress/judge"
)

// This file has each way in which a question ends.

const runEnded = "the run ended before an answer came"

// Answer is the owner's answer to an open question.
func (d *Desk) Answer(id int, answer Answer) error {
	if answer != Once && answer != Session && answer != Refuse {
		return fmt.Errorf("an answer cannot be %q; choose %s, %s or %s", answer, Once, Session, Refuse)
	}
	questions := d.snapshot()
	i := slices.IndexFunc(questions, func(q *inquiry) bool { return q.ID == id })
	if i < 0 || !d.claim(questions[i]) {
		return fmt.Errorf("question %d is not open; it may have been answered, or have run out of time", id)
	}
	return d.carryOut(questions[i], answer)
}

func (d *Desk) callBack(q *inquiry) {
	answer := d.opts.Callback(q.over, q.Question)
	if d.claim(q) {
		_ = d.carryOut(q, answer) // the refusal gives the cause
	}
}

// carryOut ends a claimed question. Anything but Once and Session refuses.
func (d *Desk) carryOut(q *inquiry, answer Answer) error {
	switch answer {
	case Once:
		d.finish(q, outcome{answer: Once})
	case Session:
		if err := d.opts.Add(q.subject.Rule); err != nil {
			d.finish(q, outcome{Refuse, "the answer's rule could not be added: " + err.Error()})
			return err
		}
		d.opts.Recorder.Record(audit.Event{Event: audit.AllowAdded, Rule: q.Rule, Question: q.ID})
		d.finish(q, outcome{answer: Session})
	default:
		d.finish(q, outcome{Refuse, "no rule allows it, and the answer was no"})
	}
	return nil
}

// Reconsider ends the questions that the policy now decides. It must follow each change of rules.
func (d *Desk) Reconsider() {
	for _, q := range d.snapshot() {
		if result, decided := d.byRule(q.subject); decided {
			d.settle(q, result)
		}
	}
}

func (d *Desk) byRule(subject judge.Question) (result outcome, decided bool) {
	ruling := d.opts.Policy().RuleOn(subject.Dest)
	if ruling.Allow {
		return outcome{Session, "allowed by rule " + ruling.Rule}, true
	}
	return outcome{Refuse, ruling.Reason}, ruling.Denied()
}

// Close refuses the open questions, and any later one.
func (d *Desk) Close() {
	d.mu.Lock()
	d.closed = true
	d.mu.Unlock()
	for _, q := range d.snapshot() {
		d.settle(q, outcome{Refuse, runEnded})
	}
}

func (d *Desk) snapshot() []*inquiry {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.open)
}

// settle ends a question, unless it has an answer already.
func (d *Desk) settle(q *inquiry, result outcome) {
	if d.claim(q) {
		d.finish(q, result)
	}
}

// claim reports whether the caller is the first to answer, and so must call finish.
func (d *Desk) claim(q *inquiry) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	first := !q.claimed
	q.claimed = true
	return first
}

// finish logs the answer, and only then lets the connections go on.
func (d *Desk) finish(q *inquiry, result outcome) {
	event := q.event(audit.Answer)
	event.Answer, event.Reason = string(result.answer), result.reason
	d.opts.Recorder.Record(event)

	d.mu.Lock()
	defer d.mu.Unlock()
	q.outcome, q.ended = result, time.Now()
	d.open = slices.DeleteFunc(d.open, func(other *inquiry) bool { return other == q })
	if result.answer == Refuse {
		d.refused = append(d.refused[max(len(d.refused)-maxOpen, 0):], q)
	}
	d.signal()
	q.end()
}
