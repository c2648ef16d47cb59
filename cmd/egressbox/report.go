package main

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/egressbox/egressbox/internal/cli/report"
)

func newReportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report LOG... [--format text|markdown|html|json]",
		Short: "say what the runs in an audit log did",
		Long: `Say how each run in a log of --audit ended, what it reached, what it was refused
and which flag would allow that, and which limits it hit. LOG may be - for
standard input. The exit status is 0 however the runs ended.`,
		Example: `  egressbox report log.jsonl
  egressbox report --format markdown log.jsonl >>"$GITHUB_STEP_SUMMARY"
  egressbox report --format html log.jsonl.1 log.jsonl >report.html
  egressbox --audit - -- make test | egressbox report -`,
	}
	formatName := cmd.Flags().String("format", "text", "write this `FORMAT`: text, markdown, html or json")
	// Registering fails only for an unknown flag, or the second time.
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(report.FormatNames(), cobra.ShellCompDirectiveNoFileComp))
	cmd.RunE = func(cmd *cobra.Command, logs []string) error {
		format, err := report.ParseFormat(*formatName)
		if err != nil {
			return fmt.Errorf("--format: %w", err)
		}
		if len(logs) == 0 {
			return errors.New("report needs a log to read; name a file that --audit wrote, or - for standard input")
		}
		var summary report.Summary
		for _, name := range distinctFiles(logs) {
			if err := readLog(&summary, name); err != nil {
				return err
			}
		}
		err = summary.Write(cmd.OutOrStdout(), format)
		for _, warning := range summary.Warnings() {
			say("warning: %s", warning)
		}
		return err
	}
	return cmd
}

// distinctFiles keeps the first name of each file, so that overlapping patterns count nothing twice.
func distinctFiles(names []string) (distinct []string) {
	var seen []os.FileInfo
	for _, name := range names {
		info, err := os.Stat(name)
		if name == "-" {
			info, err = os.Stdin.Stat()
		}
		if err == nil { // otherwise reading it will say why
			if slices.ContainsFunc(seen, func(other os.FileInfo) bool { return os.SameFile(other, info) }) {
				continue
			}
			seen = append(seen, info)
		}
		distinct = append(distinct, name)
	}
	return distinct
}

func readLog(summary *report.Summary, name string) error {
	if name == "-" {
		return summary.Read("standard input", os.Stdin)
	}
	file, err := os.Open(name)
	if err != nil {
		return fmt.Errorf("%w; name a file that --audit wrote", err)
	}
	defer file.Close()
	return summary.Read(name, file)
}
