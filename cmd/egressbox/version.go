package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
)

// scripts/package sets these with -ldflags -X. Other builds have what Go recorded.
var version, commit string

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "print the version and the commit",
		Args:  noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			builtVersion, builtCommit := recordedBuild()
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "egressbox %s\ncommit %s\n%s %s/%s\n",
				cmp.Or(version, builtVersion, "devel"),
				cmp.Or(commit, builtCommit, "unknown (build in a clone, with -buildvcs=true)"),
				runtime.Version(), runtime.GOOS, runtime.GOARCH)
			return err
		},
	}
}

// recordedBuild returns what the Go toolchain stamped into the binary, if anything.
func recordedBuild() (version, commit string) {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return "", ""
	}
	if info.Main.Version != "(devel)" {
		version = strings.TrimPrefix(info.Main.Version, "v")
	}
	modified := ""
	for _, setting := range info.Settings {
		switch {
		case setting.Key == "vcs.revision":
			commit = setting.Value
		case setting.Key == "vcs.modified" && setting.Value == "true":
			modified = "-modified"
		}
	}
	return version, commit + modified
}
