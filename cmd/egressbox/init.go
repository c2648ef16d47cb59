package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/egressbox/egressbox/internal/cli/draft"
)

func newInitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init [--output FILE]",
		Short: "write a starting policy for the project here",
		Long: `Look at which files the project in this directory has, write a commented policy
with its tools, and print it. The project is writable and its .env files are
hidden. Nothing reads that file unless --config names it.`,
		Example: "  egressbox init && egressbox --config egressbox.toml -- codex",
		Args:    noArguments,
	}
	output := cmd.Flags().String("output", "egressbox.toml", "write the policy to this new `FILE`; - only prints it")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *output == "" {
			return errors.New("--output: the value is empty; give a file's name, or leave the flag out")
		}
		text, err := draft.Policy(*output)
		if err == nil && *output != "-" {
			err = writeNew(*output, text)
		}
		if err == nil {
			_, err = io.WriteString(cmd.OutOrStdout(), text)
		}
		if err == nil && *output != "-" {
			say("wrote %s; read it, then run egressbox --config %[1]s -- COMMAND", *output)
		}
		return err
	}
	return cmd
}

// writeNew replaces nothing, and follows no symlink at name.
func writeNew(name, text string) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666) //nolint:gosec // the operator names it, and it holds no secret
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists already, and is left as it is; name another file with --output, or only print with --output -", name)
	}
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err = errors.Join(err, file.Close()); err != nil {
		_ = os.Remove(name) // half a policy could lack its hide list
	}
	return err
}
