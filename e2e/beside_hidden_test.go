package e2e

import (
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

func TestLocksHoldBesideAHiddenFile(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Need("flock")
		b.Write(".env", "KEY=secret\n")
		b.Write("free.json", "{}\n")
		held := b.Write("held.json", "{}\n")
		p := b.StartSh("--live .", "ls -A; read _; for f in free held; do flock -n -s $f.json echo $f; done; true")
		p.WaitFor("held.json\n")
		lockOnHost(t, held)
		p.Send("\n")
		p.Wait().Prints("free.json\nheld.json\nfree\n").Silent()
	})
}

// Like FAT, sysfs cannot be overlaid, so a hidden file cannot be left out of it.
func TestHiddenFileHasAStandInWhereNoOverlayWorks(t *testing.T) {
	const dir = "/sys/devices/virtual/mem/null"
	b := box.New(t)
	b.Sh("--ro "+dir, "cat "+dir+"/dev").Prints("1:3\n")
	b.Sh("--ro "+dir+" --hide "+dir+"/dev", "test -f "+dir+"/dev && cat "+dir+"/dev").Prints("").Says("read a blank stand-in")
}
