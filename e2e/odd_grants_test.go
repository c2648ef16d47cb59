package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

func TestGrantNamedByALinkInASystemDirectory(t *testing.T) {
	const link = "/usr/bin/sh"
	if _, err := os.Readlink(link); err != nil {
		t.Skip(err)
	}
	box.Each(t, func(_ *testing.T, b *box.Box) {
		b.Run("--ro", link, "--", link, "-c", "echo ran").Prints("ran\n")
	})
}

func TestEnvFileThatIsAFIFOIsHidden(t *testing.T) {
	b := box.New(t)
	b.Outside("mkfifo .env")
	b.Sh("--rw .", "test -p .env").Exits(1).Says("add --rw .env")
	b.Sh("--rw . --rw .env", "test -p .env").Prints("")
}

func TestPlantedWorkdirInsideAGrantIsRefused(t *testing.T) {
	b := box.New(t)
	b.Sh("--rw .:/app --workdir /app", "mkfifo fifo; ln -s / link; mkdir dir").Prints("")
	b.Sh("--rw .:/app --workdir /app/dir", "pwd").Prints("/app/dir\n")
	b.Sh("--rw .:/app --workdir /app/link", "pwd").Misuse("symlink")
	b.Sh("--rw .:/app --workdir /app/fifo", "pwd").Misuse("--workdir")
}

func TestHidingAFileLeavesItsDirectoriesAsTheyAre(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Write("a/b/key", "secret\n")
		b.Outside("chmod 775 a; chmod 700 a/b")
		b.Sh("--hide a/b/key", "stat -c %a a a/b").Prints("775\n700\n")
		if r := b.Sh("--overlay . --hide a/b/key", "touch a/b/new").Prints("").Says("a/b/new"); strings.Count(r.Stderr, "\n") > 2 {
			t.Errorf("more than the new file is listed\n%s", r)
		}
	})
}

func TestManyGrants(t *testing.T) {
	box.Each(t, func(_ *testing.T, b *box.Box) {
		flags := ""
		for i := range 300 { // more descriptors than one message carries
			flags += " --ro " + b.Write(fmt.Sprint("../many/", i), "")
		}
		b.Sh(flags, "ls ../many | wc -l").Prints("300\n")
	})
}
