package main

import (
	"cmp"
	_ "embed"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
)

// version is the one source of the version. scripts/package reads the same file
// for the .deb, and the Python package has a symlink to it.
//
//go:embed VERSION
var version string

// scripts/package sets commit with -ldflags -X. Other builds have what Go recorded.
var commit string

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "print the version and the commit",
		Args:  noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "egressbox %s\ncommit %s\n%s %s/%s\n",
				strings.TrimSpace(version),
				cmp.Or(commit, recordedCommit(), "unknown (build in a clone, with -buildvcs=true)"),
				runtime.Version(), runtime.GOOS, runtime.GOARCH)
			return err
		},
	}
}

// recordedCommit returns the commit that the Go toolchain stamped into the binary, if any.
func recordedCommit() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return ""
	}
	revision, modified := "", ""
	for _, setting := range info.Settings {
		switch {
		case setting.Key == "vcs.revision":
			revision = setting.Value
		case setting.Key == "vcs.modified" && setting.Value == "true":
			modified = "-modified"
		}
	}
	if revision == "" && info.Main.Version != "(devel)" {
		return info.Main.Version // after go install MODULE@VERSION: a tag, or a date and a hash
	}
	return revision + modified
}
