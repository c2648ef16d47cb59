package relay

import (
	"errors"
	"fmt"

	"github.com/egressbox/egressbox/internal/audit"
)

var errBudget = errors.New("the upload budget (--max-upload) is spent")

// grant takes up to n bytes from the upload budget. Bytes are paid for before
// they are written, so the far sides together never get more than the budget.
func (r *Relay) grant(n int) int {
	if r.opts.MaxUpload == 0 {
		return n
	}
	over := r.uploaded.Add(int64(n)) - r.opts.MaxUpload
	return n - int(min(max(over, 0), int64(n)))
}

// spent reports whether the command has tried to send more than the budget.
// Sending exactly the budget still gets its answer.
func (r *Relay) spent() bool {
	return r.opts.MaxUpload > 0 && r.uploaded.Load() > r.opts.MaxUpload
}

// overdrawn cuts every flow. Callers first write the part that was granted.
func (r *Relay) overdrawn() {
	r.overdrawnOnce.Do(func() {
		r.opts.Recorder.Record(audit.Event{
			Event: audit.Limit, Limit: "max-upload",
			Reason: fmt.Sprintf("the upload budget of %d bytes (--max-upload) is spent: all flows are reset", r.opts.MaxUpload),
		})
		for _, f := range r.snapshot() {
			f.cut(errBudget.Error())
		}
	})
}
