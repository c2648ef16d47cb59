package main

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf16"

	"github.com/spf13/cobra"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/cli/control"
	"github.com/egressbox/egressbox/internal/exitcode"
	"github.com/egressbox/egressbox/policy"
	"github.com/egressbox/egressbox/sandbox"
)

// defaultGrace is how long a stopped command has to save its work; as with Docker.
const defaultGrace = 10 * time.Second

// maxCommandColumn keeps a row of ps short. --json has the rest.
const maxCommandColumn = 60

func newPSCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "ps [--json]",
		Short: "list the sessions, and the runs that have a --name",
		Long: `List your sessions and named runs; for root, everyone's and the systemd units'.
FLOWS is open/total. UP and DOWN are the bytes sent and received.`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("ps takes no argument, but got %q; it lists all named runs", args[0])
			}
			if asJSON {
				return printRunsAsJSON(cmd.OutOrStdout(), control.List())
			}
			return printRuns(cmd.OutOrStdout(), control.List())
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	return cmd
}

func newReloadCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "reload [UID/]NAME",
		Short: "apply a named run's edited network rules",
		Long: `Have a run read its policy, list and preset files again, swap its network rules,
and cut the flows that are no longer allowed. If a file is bad, or a setting has
changed that needs a restart, the old policy stays and the exit status is 125.`,
		ValidArgsFunction: completeRunNames,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return needsOneName(cmd)
			}
			_, err := control.Tell(args[0], control.Request{Op: control.OpReload})
			return err
		},
	}
}

func newStopCommand() *cobra.Command {
	var graceText string
	cmd := &cobra.Command{
		Use:   "stop [--grace TIME] [UID/]NAME",
		Short: "end a session or a named run",
		Long: `Send SIGTERM to a run's command, or to every process of a session. Kill whatever
outlasts the grace, and wait until it is over.`,
		ValidArgsFunction: completeRunNames,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return needsOneName(cmd)
			}
			grace, err := parseGrace(graceText)
			if err != nil {
				return err
			}
			reply, err := control.Tell(args[0], control.Request{Op: control.OpStop, Grace: grace})
			showEnding(reply.Ending)
			if err == nil && reply.Ending.ExitCode == exitcode.Blocked {
				return exitStatus(exitcode.Blocked)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&graceText, "grace", defaultGrace.String(), "the `TIME` that the command has to end by itself")
	return cmd
}

func showEnding(ending control.Ending) {
	for _, line := range ending.Notices {
		sayLine(line)
	}
	var changes []sandbox.Change
	for _, change := range ending.Changes {
		changes = append(changes, sandbox.Change{Path: string(change.Path), Kind: change.Kind})
	}
	showChanges(changes, ending.MoreChanges)
}

func newAllowCommand() *cobra.Command {
	return newRuleCommand(control.OpAllow, "let a session or a named run reach more", `Add rules, written as for --allow, to the policy in force. A rule with the text of
one that egressbox deny has added only withdraws that one. The questions of --ask
that the rules cover are answered.`)
}

func newDenyCommand() *cobra.Command {
	return newRuleCommand(control.OpDeny, "cut a session or a named run off from a destination", `Add rules, written as for --deny, to the policy in force, and cut the flows that
they refuse. The questions of --ask that the rules cover are refused.`)
}

func newRuleCommand(op, short, long string) *cobra.Command {
	return &cobra.Command{
		Use: op + " [UID/]NAME RULE...", Short: short,
		Long:              long + "\nThe rules outlast a reload, are audited, and are saved in no file.",
		Example:           "  egressbox " + op + " work api.internal:443",
		ValidArgsFunction: completeRunNames,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) < 2 {
				return fmt.Errorf("%s needs a name and a rule, as in %s; egressbox ps lists the names", op, strings.TrimSpace(cmd.Example))
			}
			reply, err := control.Tell(args[0], control.Request{Op: op, Rules: args[1:]})
			if reply.Text != "" {
				sayLine(reply.Text)
			}
			return err
		},
	}
}

// parseGrace takes what --timeout does, and zero.
func parseGrace(text string) (time.Duration, error) {
	if d, err := time.ParseDuration(text); err == nil && d == 0 {
		return 0, nil
	}
	return parseTime("--grace", text)
}

// parseTime takes what a run's --timeout does.
func parseTime(flag, text string) (time.Duration, error) {
	var cfg policy.Config
	settings := policy.Settings()
	timeout := settings[slices.IndexFunc(settings, func(s policy.Setting) bool { return s.Key == "timeout" })]
	if timeout.Set(&cfg, text, nil) != nil {
		return 0, fmt.Errorf("%s cannot be %q; write it like 30s, 2m or 1h", flag, text)
	}
	return cfg.Timeout, nil
}

func needsOneName(cmd *cobra.Command) error {
	return fmt.Errorf("%s takes the name of one run; egressbox ps lists them", cmd.Name())
}

func completeRunNames(_ *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if len(args) == 0 {
		for _, run := range control.List() {
			names = append(names, run.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// printRunsAsJSON writes only printable ASCII. JSON lets through controls that a
// terminal obeys, and root may be reading another user's text.
func printRunsAsJSON(out io.Writer, runs []control.Run) error {
	text, err := json.Marshal(runs)
	if err != nil {
		return err
	}
	var ascii []byte
	for _, unit := range utf16.Encode([]rune(string(text))) {
		if unit <= '~' {
			ascii = append(ascii, byte(unit))
		} else {
			ascii = fmt.Appendf(ascii, `\u%04x`, unit)
		}
	}
	_, err = out.Write(append(ascii, '\n'))
	return err
}

func printRuns(out io.Writer, runs []control.Run) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	rows := "NAME\tUID\tPID\tAGE\tFLOWS\tUP\tDOWN\tREFUSALS\tCOMMAND\n"
	for _, r := range runs {
		if r.Error != "" {
			rows += fmt.Sprintf("%s\t%d\t%d\t-\t-\t-\t-\t-\t(%s)\n", r.Name, r.UID, r.PID, audit.Escape(r.Error))
			continue
		}
		command := []rune(audit.Escape(strings.Join(r.Command, " ")))
		if len(r.Command) == 0 {
			command = []rune("(session)")
		}
		if len(command) > maxCommandColumn {
			command = append(command[:maxCommandColumn-3], []rune("...")...)
		}
		rows += fmt.Sprintf("%s\t%d\t%d\t%s\t%d/%d\t%s\t%s\t%d\t%s\n", r.Name, r.UID, r.PID, roughAge(time.Since(r.Started)),
			r.OpenFlows, r.Flows, roughSize(r.BytesUp), roughSize(r.BytesDown), r.Refusals, string(command))
	}
	if _, err := io.WriteString(table, rows); err != nil {
		return err
	}
	return table.Flush()
}

// roughAge gives d in the largest unit of which it has at least two.
func roughAge(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d >= 2*day:
		return fmt.Sprintf("%dd", d/day)
	case d >= 2*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	case d >= 2*time.Minute:
		return fmt.Sprintf("%dm", d/time.Minute)
	}
	return fmt.Sprintf("%ds", max(d, 0)/time.Second)
}

func roughSize(bytes int64) string {
	size, text := float64(bytes), fmt.Sprintf("%dB", bytes)
	for _, unit := range "KMGTPE" {
		if size /= 1024; size >= 1 {
			text = fmt.Sprintf("%.1f%c", size, unit)
		}
	}
	return text
}
