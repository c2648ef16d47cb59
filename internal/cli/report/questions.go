package report

import (
	"slices"
	"strconv"

	"github.com/egressbox/egressbox/internal/audit"
)

// addQuestion gives each question of --ask one row, which comes to hold its answer.
func (r *run) addQuestion(e *event, spare *spareRows) {
	if e.Question == 0 { // a rule that the owner typed, or a summary of many
		addNote(&r.Events, e.Event, e, spare)
		return
	}
	if e.Event == audit.AllowAdded { // the answer says as much
		return
	}
	n := r.Events.row("#"+strconv.FormatUint(e.Question, 10), spare)
	if n == nil {
		if e.Event == audit.Question {
			increase(&r.Events.Unlisted, e.Count)
		}
		return
	}
	n.Kind, n.Count, n.host = audit.Question, 1, e.Host
	n.Text = joinParts(e.destination(), e.Answer, e.Reason)
	n.when.add(e.Time, e.Time)
}

// dropUsedStandIns leaves "not looked up" only on the names of which the report says nothing else.
// It makes a new slice, as arrange does.
func (r *run) dropUsedStandIns() {
	used := map[string]bool{}
	for _, n := range r.Events.Rows {
		if n.Kind == audit.Question {
			used[n.host] = true
		}
	}
	for _, d := range r.Destinations.Rows {
		used[d.host] = true
	}
	r.Events.Rows = slices.DeleteFunc(slices.Clone(r.Events.Rows), func(n *note) bool { return n.Kind == audit.StandIn && used[n.host] })
}
