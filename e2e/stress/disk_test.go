package stress

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

// Whatever egressbox writes for the user, a full disk is an error, and never a shorter file in silence.
func TestFullDiskIsReported(t *testing.T) {
	b := box.New(t)
	disk := b.Mkdir("../disk")
	check(unix.Mount("tmpfs", disk, "tmpfs", 0, "size=64k,mode=777"))
	t.Cleanup(func() { _ = unix.Unmount(disk, unix.MNT_DETACH) })

	b.Sh("--overlay . --overlay-save ../disk/small", "head -c 4k /dev/zero >file").Exits(0)
	b.Sh("--overlay . --overlay-save ../disk/large", "head -c 1M /dev/zero >file").Exits(125).Says("no space left")
	b.Sh("--rw ../disk", "head -c 1M /dev/zero >../disk/filler").Exits(1).Says("No space left")
	b.Outside(box.Binary()+" -- seq 9999 2>&1 >../disk/output || echo $?").Shows("no space left", "125")
	b.Sh("--audit ../disk/log", "echo ran").Misuse("no space left")
	b.Run("learn", "--output", "../disk/policy.toml", "--", "true").Exits(125).Says("no space left")
}
