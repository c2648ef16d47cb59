package e2e

import (
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

func TestLearnWritesThroughNoLinkOutOfTheDirectory(t *testing.T) {
	b := box.New(t)
	victim := b.Write(b.Home+"/.profile", "safe")
	b.Outside("ln -s ../.profile out.toml; ln -s real.toml in.toml")
	b.Sh("learn --output out.toml", "true").Misuse("symlink", victim)
	b.Sh("learn --output in.toml", "true").Exits(0)
	if b.Read(victim) != "safe" || !b.Exists("real.toml") {
		t.Error("only the link that stays in the directory should have been followed")
	}
}

func TestCheckJudgesTheScratchDirectoryAsARunDoes(t *testing.T) {
	b := box.New(t)
	b.Write("file", "")
	b.Outside("mkdir s ../data; ln -s ../../data s/link; ln -s ../data out")
	for flags, cause := range map[string]string{
		"--scratch s --ro s/link": "symlink under a writable grant",
		"--scratch out":           "symlink that leads out",
		"--scratch file":          "not a directory",
	} {
		b.Sh(flags, "true").Misuse(cause)
		b.Run(box.Split("check " + flags)...).Misuse(cause)
	}
	b.Run("check", "--scratch", "s", "--ro", "../data").Exits(0).Shows("scratch       " + b.Path("s"))
}

func TestCheckPlansTheRoot(t *testing.T) {
	b := box.New(t)
	b.Write("file", "")
	for flags, cause := range map[string]string{
		"--user no-such-user":           "--user",
		"--ro /":                        "whole root",
		"--workdir missing":             "--workdir",
		"--overlay file":                "not a directory",
		"--ro file --rw file":           "already granted",
		"--overlay . --overlay-save ..": "already exists",
	} {
		b.Run(box.Split("check " + flags)...).Misuse(cause)
	}
	b.Run("check", "--user", "4321", "--scratch", "new", "--workdir", "new").Exits(0)
	tool := b.Write(b.Home+"/tools/tool", "#!/bin/sh\n")
	b.Run("check", "--", tool).Exits(0).Shows("toolchain     " + tool)
}

func TestReloadWaitsForNoFIFO(t *testing.T) {
	b := box.New(t)
	b.Write("list", "api.internal\n")
	p := startNamedShell(b, "--allow-file", "list")
	b.Outside("mv list old; mkfifo list")
	b.Run("reload", runName()).Misuse("list", "regular file", "the old policy stays")
	b.Outside("mv old list")
	b.Run("reload", runName()).Prints("")
	p.Finish().Exits(0)
}

func TestAPlantedLinkCannotEmptyAPolicy(t *testing.T) {
	b := box.New(t)
	b.Sh("--rw .", "ln -s /dev/null limits.toml").Prints("")
	b.Sh("--rw . --config limits.toml", "echo ran").Misuse("symlink")
	b.Sh("--rw . --config /dev/null", "echo ran").Prints("ran\n")
}

func TestGraceIsWrittenLikeAnyTime(t *testing.T) {
	b := box.New(t)
	for _, grace := range []string{"0", "0s", "50ms", "0.05"} {
		p := startNamedShell(b)
		p.Send("trap '' TERM; echo deaf\n")
		p.WaitFor("deaf\n")
		b.Run("stop", "--grace", grace, runName()).Prints("")
		p.Wait().Exits(137)
	}
	b.Run("stop", "--grace", "soon", "a").Misuse("--grace", "30s")
}

func TestPresetsShowAllThatOneOpens(t *testing.T) {
	b := box.New(t)
	b.Write(b.Home+"/.config/egressbox/presets/office.toml", "allow = '*.site.test'\nallow-private = '10.1.0.0/16'")
	b.Run("presets", "office").Exits(0).Shows("allow *.site.test", "allow-private 10.1.0.0/16")
	b.Run("presets", "--json", " Office").Exits(0).Shows(`"deny":[],"allow_private":["10.1.0.0/16"]`)
}
