package base

import (
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/egressbox/egressbox/internal/base/gitobjects"
	"github.com/egressbox/egressbox/internal/base/layout"
)

// shortCommitName is how many digits of a commit's ID a message shows.
const shortCommitName = 12

// checkCommits returns a warning if a commit of this run adds, changes or deletes a hidden file, and otherwise "".
// The index does not show one that was made from another index, pushed from a clone, or left behind by a reset.
// told are the files that a warning has named already.
func checkCommits(before layout.Index, private *os.File, told []string) string {
	unchecked := func(err error) string {
		return fmt.Sprintf("the new commits in %s cannot be checked for changes to hidden files (%v); look at them before you push", before.Top, err)
	}
	store := gitobjects.New(int(private.Fd()), before.Objects, before.Hash)
	commits, err := store.CommitsSince(before.Since)
	if err != nil {
		return unchecked(err)
	}
	slices.Sort(told)
	paths := gitobjects.NewPaths(before.Wanted)
	files, culprits := map[string]bool{}, map[string]bool{}
	for _, commit := range commits {
		changes, err := store.Changes(commit, paths)
		if err != nil {
			return unchecked(err)
		}
		for name, id := range changes {
			if _, known := slices.BinarySearch(told, name); !known && id != stagedID(before, name) && !isShown(before, name) {
				files[name], culprits[commit.Name[:shortCommitName]] = true, true
			}
		}
	}
	if len(files) == 0 {
		return ""
	}
	return fmt.Sprintf("in %s, a commit made during the run adds, changes or deletes the hidden %s; check %s before you push",
		before.Top, nameSome(slices.Collect(maps.Keys(files))), nameSome(slices.Collect(maps.Keys(culprits))))
}

// stagedID returns what a commit on the host would have held for a file before the run, or "" for nothing.
func stagedID(before layout.Index, name string) string {
	if entry := before.Entries[name]; !entry.Intended {
		return entry.ID
	}
	return ""
}
