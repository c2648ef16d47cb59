package audit

import (
	"strings"

	"github.com/egressbox/egressbox/internal/shelltext"
)

// explain says what was blocked, why, and how to allow it: without a restart, if the run has a control name.
func explain(dest string, e *Event, control string) string {
	line := "blocked " + dest
	if e.Reason != "" {
		line += ": " + clip(e.Reason, maxText)
	}
	if e.Rule != "" && !strings.Contains(e.Reason, e.Rule) {
		line += " (rule " + clip(e.Rule, maxText) + ")"
	}
	switch {
	case control != "" && e.Detail != nil && e.Detail.Wanted != "":
		line += "; to allow it: " + allowCommand(control, e.Detail.Wanted)
	case e.Fix != "":
		line += "; to allow it: " + clip(e.Fix, maxText)
	}
	return line
}

// allowCommand returns a command line that is safe to paste into a shell.
func allowCommand(control, rule string) string {
	rule = shelltext.Quote(rule)
	if strings.HasPrefix(rule, "-") {
		rule = "-- " + rule
	}
	return "egressbox allow " + control + " " + clip(rule, maxText)
}
