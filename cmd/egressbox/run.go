package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/egressbox/egressbox/internal/exitcode"
	"github.com/egressbox/egressbox/policy"
	"github.com/egressbox/egressbox/sandbox"
)

// maxChangesShown keeps a build's thousands of files off the terminal.
const maxChangesShown = 200

func newRunCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "run [flags] -- COMMAND...", Short: "run a command in a sandbox (the default)"}
	flags := addPolicyFlags(cmd)
	resultFD := cmd.Flags().Int("result-fd", -1, "write the result as JSON to descriptor `N`; the run ends if its reader does")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		signals := newSignalRelay()
		report, err := openResult(*resultFD)
		if err != nil {
			return err
		}
		load := func() (*policy.Config, error) { return flags.loadForRun(args) }
		var result sandbox.Result
		pauseCollector()
		cfg, err := load()
		if err == nil {
			result, err = runSandbox(cfg, sandbox.Options{}, signals, load, report)
		}
		report.write(result, err)
		if err != nil {
			return err
		}
		return signals.ending(result)
	}
	return cmd
}

// runSandbox runs cfg's command on this process's streams, and passes signals on
// to it. load reads the policy again for a reload. It may be nil, and so may report.
func runSandbox(cfg *policy.Config, opts sandbox.Options, signals *signalRelay, load func() (*policy.Config, error), report *resultFile) (sandbox.Result, error) {
	if len(cfg.Command) == 0 {
		return sandbox.Result{}, errors.New("no command to run; put one after --, or set command in the policy file")
	}
	opts.Stdin, opts.Stdout, opts.Stderr = os.Stdin, os.Stdout, os.Stderr
	opts.Notify = func(line string) { say("%s", line) }
	opts.StreamClosed = streamReleaser(cfg, opts.Learn)
	signals.catch()
	live, err := openLiveRun(cfg, load)
	if err != nil {
		return sandbox.Result{}, err
	}
	defer live.close()
	box, err := sandbox.New(live.guard(cfg), opts)
	if err != nil {
		return sandbox.Result{}, err
	}
	if s := signals.early(); s != 0 {
		return live.reportable(sandbox.Result{ExitCode: exitcode.Signalled(s), Signal: s}), box.Close()
	}
	if err := box.Start(sandbox.Command{Args: cfg.Command}); err != nil {
		return sandbox.Result{}, errors.Join(err, box.Close())
	}
	go signals.passTo(box)
	live.begin(box)
	report.endWithReader(box)
	result, err := box.Wait()
	result.ExitCode = live.end(result.ExitCode)
	if closeErr := box.Close(); closeErr != nil {
		sayError(closeErr)
	}
	if len(cfg.Overlay) > 0 && !cfg.Quiet {
		showChanges(result.Changes)
	}
	return live.reportable(result), err
}

// reportable keeps egressbox from dying of a signal under systemd. That would
// count as a clean end, and a unit that should be restarted would stay down.
func (r *liveRun) reportable(result sandbox.Result) sandbox.Result {
	if r.manager != "" {
		result.Signal, result.SignalTyped = 0, false
	}
	return result
}

func showChanges(changes []sandbox.Change) {
	for i, change := range changes {
		if i == maxChangesShown {
			say("overlay: and %d more changes (--result-fd has them all)", len(changes)-i)
			return
		}
		say("overlay: %s %s", change.Kind, change.Path)
	}
}
