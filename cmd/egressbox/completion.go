package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/egressbox/egressbox/internal/config"
	"github.com/egressbox/egressbox/internal/images"
	"github.com/egressbox/egressbox/internal/pathspec"
	"github.com/egressbox/egressbox/policy"
)

func newCompletionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "completion bash|zsh|fish",
		Short: "print a shell's completion script",
		Example: `  source <(egressbox completion bash)     # needs the bash-completion package
  egressbox completion zsh > "${fpath[1]}/_egressbox"
  egressbox completion fish > ~/.config/fish/completions/egressbox.fish`,
		ValidArgs: []string{"bash", "zsh", "fish"},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch shell := strings.Join(args, " "); shell {
			case "bash":
				return cmd.Root().GenBashCompletionV2(cmd.OutOrStdout(), true)
			case "zsh":
				return cmd.Root().GenZshCompletion(cmd.OutOrStdout())
			case "fish":
				return cmd.Root().GenFishCompletion(cmd.OutOrStdout(), true)
			case "":
				return errors.New("completion needs a shell; choose bash, zsh or fish")
			default:
				return fmt.Errorf("there is no completion for %q; choose bash, zsh or fish", shell)
			}
		},
	}
}

// completeSetting offers values by the setting's kind.
func completeSetting(s *policy.Setting) cobra.CompletionFunc {
	return func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		switch s.Key {
		case "image":
			return storedImages(typed)
		case "from":
			return storedTags(), cobra.ShellCompDirectiveNoFileComp
		}
		switch s.Kind {
		case policy.KindPreset:
			return presetNames(), cobra.ShellCompDirectiveNoFileComp
		case policy.KindChoice:
			return strings.Split(s.Placeholder, "|"), cobra.ShellCompDirectiveNoFileComp
		case policy.KindDir:
			return nil, cobra.ShellCompDirectiveFilterDirs
		case policy.KindPath, policy.KindPolicyFile, policy.KindRuleFile, policy.KindEnvFile:
			return nil, cobra.ShellCompDirectiveDefault
		default:
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
	}
}

// storedImages offers the store's names. If none fits, it offers the kinds of path.
func storedImages(typed string) (names []string, _ cobra.ShellCompDirective) {
	for _, image := range peekAtStore().Images {
		if image.Name != "" && strings.HasPrefix(image.Name, typed) {
			names = append(names, image.Name)
		}
	}
	if kind, _ := pathspec.SplitImage(typed); names != nil || kind != "" {
		return names, cobra.ShellCompDirectiveDefault
	}
	kinds := []string{pathspec.OCILayout + ":", pathspec.DockerArchive + ":", pathspec.Directory + ":"}
	return kinds, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
}

func storedTags() (tags []string) {
	for _, snapshot := range peekAtStore().Snapshots {
		tags = append(tags, snapshot.Tag)
	}
	return tags
}

func peekAtStore() images.Listing {
	store, _ := images.OpenExisting() // a shell has nowhere to show an error
	listing, _ := store.List()
	return listing
}

func presetNames() (names []string) {
	all, _ := config.Presets() // a shell has nowhere to show the error
	for _, p := range all {
		names = append(names, p.Name)
	}
	return names
}
