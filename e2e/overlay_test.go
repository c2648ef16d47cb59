package e2e

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

func TestOverlayListsAndSavesChanges(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		for _, name := range []string{"edited", "same", "gone", "sub/kept"} {
			b.Write(name, "old\n")
		}
		const state = "find . -printf '%p %m %s\n' | sort; cat edited"
		before := b.Outside(state).Stdout
		r := b.Sh("--overlay . --overlay-save ../review", `echo new > edited; touch same; rm gone
mkdir fresh; echo made > fresh/file; chmod 0 fresh/file fresh; ln -s /etc/passwd sub/link; mkfifo fifo; touch "$(printf 'a\033b')"; cat edited`).Prints("new\n")
		want := "added /a\\x1bb\nchanged /edited\nadded /fifo\nadded /fresh\nadded /fresh/file\ndeleted /gone\nadded /sub/link\n"
		if got := strings.NewReplacer("egressbox: overlay: ", "", b.Dir, "").Replace(r.Stderr); got != want {
			t.Errorf("listed:\n%swant:\n%s", got, want)
		}
		b.Outside(state).Prints(before)
		b.Outside("cd ../review; cat edited fresh/file; readlink sub/link; find . ! -user $(stat -c %u ..); ls | wc -l").Prints("new\nmade\n/etc/passwd\n4\n")
		b.Sh("--overlay . --overlay-save ../review", "echo ran").Misuse("already exists")
		b.Sh("--overlay sub --rw . --overlay-save review", "echo ran").Misuse("writable grant")
	})
}

func TestOverlayListsAReplacedDirectory(t *testing.T) {
	b := box.New(t)
	mountTmpfs(t, b, "../probe")
	if unix.Setxattr(b.Path("../probe"), "user.probe", nil, 0) != nil {
		t.Skip("before Linux 6.6, a tmpfs cannot mark a directory as replaced")
	}
	b.Write("dir/dropped", "old\n")
	b.Write("dir/again", "old\n")
	b.Sh("--overlay .", "rm -r dir; mkdir dir; echo new > dir/again").Prints("").
		Says("deleted "+b.Path("dir/dropped"), "changed "+b.Path("dir/again"))
}

func TestOverlayIsBounded(t *testing.T) {
	b := box.New(t)
	b.Sh("--overlay . --tmp-size 1M", "head -c 2000000 /dev/zero > big").Exits(1).Says("--tmp-size")
	b.Sh("--overlay . --tmp-size 1M --overlay-save ../review", "truncate -s 50M sparse; echo x > z").Exits(125).Says("--tmp-size")
	b.Outside("ls ../review").Prints("z\n")
	b.Sh("--overlay . --overlay-save ../deep", "mkdir -p $(printf 'd/%.0s' $(seq 500)); echo x > z").Exits(125).Says("too deeply")
	b.Outside("cat ../deep/z").Prints("x\n")
}
