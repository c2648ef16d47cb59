package e2e

import (
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/testimage"
)

const overDisk = "went over its limit on disk space (--disk-size 8M)"

// Each writer adds $N mebibytes, or that many times 256 empty files.
var diskWriters = map[string]string{
	"one file":           `head -c ${N}M /dev/zero >f`,
	"fallocate":          `fallocate -l ${N}M f`,
	"empty files":        `seq $((N * 256)) | xargs touch`,
	"a closed directory": `mkdir d; exec 3>d/f; chmod 0 d; head -c ${N}M /dev/zero >&3`,
	"an earlier file":    `head -c ${N}M /dev/zero >>old`,
}

func TestDiskSizeBoundsWhatIsAddedToScratch(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		for name, writer := range diskWriters {
			t.Run(name, func(t *testing.T) {
				b := b.On(t)
				run := func(n string) box.Result {
					b.Outside("chmod -R u+rwx .; rm -rf s")
					b.Write("s/old", strings.Repeat("x", 20<<20))
					return b.Sh("--scratch s --disk-size 8M --audit log --env N="+n, writer)
				}
				run("6").Prints("").Silent()
				run("10").Exits(killed).Says(overDisk)
			})
		}
		if n := strings.Count(b.Read("log"), `"limit":"disk-size"`); n != len(diskWriters) {
			t.Errorf("the log names the limit %d times", n)
		}
	})
}

func TestDiskSizeBoundsAWritableRoot(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		testimage.Busybox(t, testimage.File("large", strings.Repeat("x", 10<<20))).WriteLayout(t, b.Path("image"))
		const flags = "--image oci:image --overlay / --disk-size 8M"
		add := func(path string) string { return "dd if=/dev/zero bs=1M count=5 2>/dev/null >>" + path + "; " }
		b.Sh(flags, add("/a")+"exec 3</large; rm /large").Prints("")
		b.Sh(flags, add("/a")+add("/bin/b")).Exits(killed).Says(overDisk)
		b.Sh(flags, "echo >>/large").Exits(killed).Says(overDisk) // It is copied whole.
		b.Sh(flags+" --scratch s", add("a")).Prints("").Silent()
		b.Sh(flags+" --scratch s", add("a")+add("/a")).Exits(killed).Says(overDisk)
		b.StartSh(flags+" --timeout 1m", "exec 3>/a; rm /a; dd if=/dev/zero bs=1M count=10 >&3; read line").Wait().Exits(killed).Says(overDisk)
	})
}

func TestDiskSizeCountsOnlyWhatTakesSpace(t *testing.T) {
	b := box.New(t)
	for _, script := range []string{
		`head -c 6M /dev/zero >a; ln a b; ln a c`,
		`truncate -s 1G sparse`,
		`for i in 1 2 3 4 5 6; do head -c 6M /dev/zero >a; rm a; done`,
		`head -c 20M /dev/zero >/tmp/a; ln -s /tmp/a a; ln -s /usr b`,
		`head -c 20M /dev/zero >../other/a`,
	} {
		b.Outside("rm -rf s other; mkdir other")
		b.Sh("--scratch s --rw other --disk-size 8M", script).Prints("").Silent()
	}
}

// The commands never end by themselves, so only the watch can end them.
func TestDiskSizeEndsARunningCommand(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.StartSh("--scratch s --disk-size 8M --timeout 1m", `head -c 10M /dev/zero >f; read line`).Wait().Exits(killed).Says(overDisk)
		b.StartSh("--scratch t --disk-size 8M --timeout 1m", `exec 3>f; rm f; head -c 10M /dev/zero >&3; read line`).Wait().Exits(killed).Says(overDisk)
	})
}

func TestDiskSizeEndsWhatItCannotMeasure(t *testing.T) {
	const nest = "import os, sys\nfor _ in range(int(sys.argv[1])): os.mkdir('d'); os.chdir('d')"
	b := box.New(t)
	t.Cleanup(func() { b.Outside("rm -rf s t") })
	b.Py("--scratch s --disk-size 1G", nest, "500").Prints("").Silent()
	b.Py("--scratch t --disk-size 1G", nest, "2100").Exits(killed).Says("--disk-size 1G cannot be enforced", "nested")
	b.Sh("--scratch t --disk-size 1G", "echo ran").Misuse("--disk-size", "nested")
}

func TestDiskSizeEndsASession(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		s := startSession(t, b, "--scratch s --disk-size 8M")
		s.sh("head -c 5M /dev/zero >a").Prints("").Silent()
		other := s.start("echo ready; read line")
		other.WaitFor("ready\n")
		s.sh("fallocate -l 5M b").Exits(killed).Says(overDisk)
		other.Wait().Exits(killed).Says(overDisk)
	})
}

func TestCheckWarnsOfADiskSizeThatBoundsNothing(t *testing.T) {
	b := box.New(t)
	b.Run("check", "--disk-size", "1G", "--rw", ".").Exits(0).Says("--disk-size has nothing to bound")
	b.Run("check", "--disk-size", "1G", "--scratch", "s").Exits(0).Silent()
}
