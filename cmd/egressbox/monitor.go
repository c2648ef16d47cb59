package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/egressbox/egressbox/internal/cli/control"
	"github.com/egressbox/egressbox/internal/cli/monitor"
)

func newMonitorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "monitor [UID/]NAME",
		Short: "show flows and refusals live, and answer the questions of --ask",
		Long: `Show the flows, refusals and notices of a session or a named run, until it ends.

On a terminal, one key answers the question at the bottom: o allows it once,
s allows it for the session, r refuses it, and d adds a deny rule. Tab turns
to the next question, and q leaves. Otherwise an answer is a line of input, with
the question's number and once, session, refuse or deny.`,
		Example: `  egressbox --name work --ask -- codex
  egressbox monitor work    # in another terminal`,
		ValidArgsFunction: completeRunNames,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return needsOneName(cmd)
			}
			run, err := control.LookUp(args[0])
			if err != nil {
				return err
			}
			if err := monitor.Run(run, endingSignals); err != nil {
				return fmt.Errorf("monitor %s: %w", args[0], err)
			}
			return nil
		},
	}
}
