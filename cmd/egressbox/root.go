package main

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/egressbox/egressbox/internal/config"
	"github.com/egressbox/egressbox/internal/spelling"
)

// execute does what the command line says.
func execute(args []string) error {
	root := &cobra.Command{Use: "egressbox", SilenceErrors: true, SilenceUsage: true}
	root.CompletionOptions.DisableDefaultCmd = true
	root.SetFlagErrorFunc(explainFlagError)
	root.SetHelpFunc(printHelp)
	root.SetHelpCommand(newHelpCommand())
	root.AddCommand(newRunCommand())
	if isPlainRun(root, args) { // making the other subcommands would cost every start half a millisecond
		root.SetArgs(append([]string{"run"}, args...))
		return root.Execute()
	}
	root.AddCommand(
		newLearnCommand(), newWorkerCommand(),
		newStartCommand(), newExecCommand(), newAllowCommand(), newDenyCommand(), newMonitorCommand(),
		newSnapshotCommand(),
		newInitCommand(), newCheckCommand(), newWhyCommand(), newPresetsCommand(), newReportCommand(),
		newPSCommand(), newReloadCommand(), newStopCommand(), newImagesCommand(),
		newDoctorCommand(), newVersionCommand(), newCompletionCommand(),
	)
	root.InitDefaultHelpCmd()

	args, err := route(root, args)
	if err != nil {
		return err
	}
	root.SetArgs(args)
	return root.Execute()
}

// isPlainRun reports whether args are flags of a run, and then --.
func isPlainRun(root *cobra.Command, args []string) bool {
	rest := skipRunFlags(root, args)
	return len(rest) > 0 && rest[0] == "--"
}

// skipRunFlags returns args from the first word that is neither a known flag of a run nor its value.
func skipRunFlags(root *cobra.Command, args []string) []string {
	run, _, _ := root.Find([]string{"run"})
	for len(args) > 0 && strings.HasPrefix(args[0], "--") {
		name, _, joined := strings.Cut(args[0][2:], "=")
		switch flag := run.Flags().Lookup(name); {
		case flag == nil:
			return args
		case flag.NoOptDefVal == "" && !joined && len(args) > 1:
			args = args[2:]
		default:
			args = args[1:]
		}
	}
	return args
}

func subcommandNames(root *cobra.Command) (names []string) {
	for _, cmd := range root.Commands() {
		names = append(names, cmd.Name())
	}
	return names
}

// route puts the subcommand first. Only the first word can be one; any other
// command line is a run, so that a program's arguments are never taken for ours.
func route(root *cobra.Command, args []string) ([]string, error) {
	if len(args) == 0 {
		return nil, errors.New("no command to run; try egressbox --allow HOST:PORT -- COMMAND, or egressbox --help")
	}
	names := subcommandNames(root)
	switch first := args[0]; {
	case slices.Contains(names, first):
		return args, nil
	case first == "--version":
		return append([]string{"version"}, args[1:]...), nil
	case first == cobra.ShellCompRequestCmd || first == cobra.ShellCompNoDescRequestCmd:
		if len(args) > 1 && strings.HasPrefix(args[1], "-") || len(args) > 2 && !slices.Contains(names, args[1]) {
			return slices.Insert(slices.Clone(args), 1, "run"), nil
		}
		return args, nil
	}
	return append([]string{"run"}, args...), checkFirstWord(root, args, names)
}

// checkFirstWord catches a subcommand that is misspelt, or stands after flags,
// before it is run as a program. A word after -- is always a program.
func checkFirstWord(root *cobra.Command, args, names []string) error {
	if args = skipRunFlags(root, args); len(args) == 0 || strings.HasPrefix(args[0], "-") {
		return nil // --, or something for the flag parser to judge
	}
	word := args[0]
	if slices.Contains(names, word) {
		return fmt.Errorf("%q comes after flags; write egressbox %s FLAGS for the subcommand, or egressbox FLAGS -- %s for a program of that name", word, word, word)
	}
	if nearest, near := spelling.Nearest(word, names); near && !strings.ContainsAny(word, "/.") {
		if _, err := exec.LookPath(word); err != nil {
			return fmt.Errorf("%q is no subcommand, and no program on PATH; did you mean egressbox %s?", word, nearest)
		}
	}
	return nil
}

// explainFlagError rewrites the flag parser's complaints so that each names its fix.
func explainFlagError(cmd *cobra.Command, err error) error {
	return config.ExplainFlagError(cmd.Flags(), err, helpCommandLine(cmd))
}

func noArguments(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("%s takes no argument, but got %q; leave it out", cmd.Name(), args[0])
	}
	return nil
}

func helpCommandLine(cmd *cobra.Command) string {
	if cmd.Name() == "run" {
		return "egressbox --help"
	}
	return cmd.CommandPath() + " --help"
}
