package report

import (
	"container/list"
	"slices"
	"strconv"
	"strings"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/exitcode"
)

// The outcomes of a run.
const (
	succeeded  = "succeeded"
	failed     = "failed"
	timedOut   = "timed out"
	unfinished = "unfinished"
)

// A run is what the lines with one id say. A session is a run without a program.
type run struct {
	ID       string `json:"id"`
	Name     string `json:"name"`
	Program  string `json:"program"`
	Image    string `json:"image"`
	ImageID  string `json:"image_id"`
	From     string `json:"from"`
	Outcome  string `json:"outcome"`
	ExitCode *int   `json:"exit_code"`
	// Partial is set if the run's start was not seen, so that its figures may be too low.
	Partial bool `json:"partial"`
	period
	traffic
	Commands  table[command] `json:"commands"`
	Snapshots table[note]    `json:"snapshots"`
	Limits    table[note]    `json:"limits"`
	Events    table[note]    `json:"events"`

	lostData, hitTimeout, commandFailed bool

	// queue is the Summary's list that has this run, at place.
	queue *list.List
	place *list.Element
}

// A command is one that was started in a session, or beside a named run's own.
type command struct {
	Process  uint64 `json:"process"`
	Program  string `json:"program"`
	ExitCode *int   `json:"exit_code"`
	period
}

// A note is a limit that was hit, or any event that has no table of its own.
type note struct {
	Kind  string `json:"kind"`
	Text  string `json:"text"`
	Count uint64 `json:"count"`
	when  spans
	host  string
}

func (r *run) add(e *event, spare *spareRows) {
	r.cover(e.Time)
	if r.take(e, spare) {
		return
	}
	switch e.Event {
	case audit.Start:
		r.Program, r.Partial = e.Program, false
		r.Image, r.ImageID, r.From = e.Image, e.ImageID, e.Snapshot
	case audit.Snapshot:
		addNote(&r.Snapshots, e.Snapshot, e, spare)
	case audit.Exit:
		r.ExitCode = e.ExitCode
	case audit.Exec, audit.Done:
		r.addCommand(e, spare)
	case audit.Limit:
		r.hitTimeout = r.hitTimeout || e.Limit == "timeout" && e.Process == 0
		addNote(&r.Limits, e.Limit, e, spare)
	case audit.Question, audit.Answer, audit.AllowAdded:
		r.addQuestion(e, spare)
	default: // also the kinds that later versions add
		r.lostData = r.lostData || e.Event == audit.Lost
		addNote(&r.Events, e.Event, e, spare)
	}
}

func (r *run) addCommand(e *event, spare *spareRows) {
	r.commandFailed = r.commandFailed || e.ExitCode != nil && *e.ExitCode != 0
	c := r.Commands.row(strconv.FormatUint(e.Process, 10), spare)
	if c == nil {
		if e.Event == audit.Exec {
			r.Commands.Unlisted++
		}
		return
	}
	c.Process = e.Process
	c.cover(e.Time)
	if e.Event == audit.Exec {
		c.Program = e.Program
	} else {
		c.ExitCode = e.ExitCode
	}
}

func addNote(notes *table[note], kind string, e *event, spare *spareRows) {
	rule := e.Rule
	if rule == e.destination() { // as in a question
		rule = ""
	}
	parts := []string{e.destination(), e.Verdict, e.Answer, rule, e.Reason}
	if e.Process != 0 {
		parts = slices.Insert(parts, 0, "command "+strconv.FormatUint(e.Process, 10))
	}
	text := joinParts(parts...)
	n := notes.row(kind+" "+text, spare)
	if n == nil {
		increase(&notes.Unlisted, e.Count)
		return
	}
	n.Kind, n.Text, n.host = kind, text, e.Host
	increase(&n.Count, e.Count)
	n.when.add(e.Time, e.Time)
}

func joinParts(parts ...string) string {
	return clip(strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": "))
}

func (r *run) isTroubled() bool {
	return r.Refused > 0 || len(r.Limits.Rows) > 0 || r.lostData || r.commandFailed || r.ExitCode != nil && *r.ExitCode != 0
}

func (r *run) outcome() string {
	switch {
	case r.ExitCode == nil:
		return unfinished
	case *r.ExitCode == 0:
		return succeeded
	case *r.ExitCode == exitcode.Timeout && r.hitTimeout:
		return timedOut
	}
	return failed
}

func (r *run) spareUsed() int {
	return r.Destinations.spareUsed() + r.Refusals.spareUsed() + r.Commands.spareUsed() + r.Snapshots.spareUsed() +
		r.Limits.spareUsed() + r.Events.spareUsed()
}
