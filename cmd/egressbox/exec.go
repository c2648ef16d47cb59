package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/egressbox/egressbox/internal/cli/control"
	"github.com/egressbox/egressbox/internal/cli/guest"
	"github.com/egressbox/egressbox/internal/exitcode"
	"github.com/egressbox/egressbox/policy"
	"github.com/egressbox/egressbox/sandbox"
)

type execFlags struct {
	env              []string
	workdir, timeout string
}

func newExecCommand() *cobra.Command {
	var flags execFlags
	cmd := &cobra.Command{
		Use:   "exec [UID/]NAME [flags] -- COMMAND...",
		Short: "run a command in a session, or in a named run",
		Long: `Run a command beside the others, under the same policy, with a run's streams,
terminal, signals and exit statuses. What it leaves in the background lives on.
A timeout or an interrupt ends all that it started, and nothing else.`,
		Example: `  egressbox exec work -- bash
  egressbox exec work --workdir src --timeout 5m -- make test`,
		ValidArgsFunction: completeRunNames,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 || cmd.ArgsLenAtDash() == 0 {
				return fmt.Errorf("exec needs a name and a command, as in egressbox %s; egressbox ps lists the names", cmd.Use)
			}
			// Flags may stand on both sides of the name, and end at the command.
			if err := cmd.Flags().Parse(args[1:]); err != nil {
				return explainFlagError(cmd, err)
			}
			if help, _ := cmd.Flags().GetBool("help"); help {
				return cmd.Help()
			}
			request, err := flags.request(cmd.Flags().Args())
			if err != nil {
				return err
			}
			return execIn(args[0], request)
		},
	}
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().StringArrayVar(&flags.env, "env", nil, "set a variable, or pass on the caller's (`NAME[=VALUE]`)")
	cmd.Flags().StringVar(&flags.workdir, "workdir", "", "start in this `DIR` inside; a relative one is from the session's")
	cmd.Flags().StringVar(&flags.timeout, "timeout", "", "end the command's tree after this `TIME`")
	return cmd
}

func (f execFlags) request(command []string) (request control.Request, err error) {
	if len(command) == 0 {
		return request, errors.New("no command to run; put one after --, as in egressbox exec NAME -- bash")
	}
	request = control.Request{Op: control.OpExec, Args: control.Convert[control.Bytes](command), Dir: control.Bytes(f.workdir)}
	for _, setting := range f.env {
		name, value, given := strings.Cut(setting, "=")
		if name == "" {
			return request, errors.New("--env has no name; write NAME=VALUE, or NAME")
		}
		if !given {
			value, given = os.LookupEnv(name)
		}
		if given {
			request.Env = append(request.Env, control.Bytes(name+"="+value))
		}
	}
	if f.timeout != "" {
		request.Timeout, err = parseTime("--timeout", f.timeout)
	}
	return request, err
}

func execIn(target string, request control.Request) error {
	signals := newSignalRelay()
	run, err := control.LookUp(target)
	if err != nil {
		return err
	}
	signals.catch()
	if s := signals.early(); s != 0 {
		return signals.ending(sandbox.Result{ExitCode: exitcode.Signalled(s), Signal: s})
	}
	command, err := guest.Start(run, request, guest.Options{Notify: sayLine, StreamClosed: streamReleaser(&policy.Config{}, false)})
	if err != nil {
		return fmt.Errorf("exec %s: %w", target, err)
	}
	go signals.passTo(command.Signal)
	result, err := command.Wait()
	if err != nil {
		return fmt.Errorf("exec %s: %w", target, err)
	}
	return signals.ending(result)
}
