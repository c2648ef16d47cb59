package e2e

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

func TestMoreEntriesThanMountsAreShownOrRefused(t *testing.T) {
	limit, _ := os.ReadFile("/proc/sys/fs/mount-max")
	count, err := strconv.Atoi(strings.TrimSpace(string(limit)))
	if err != nil || count > 200_000 {
		t.Skipf("fs.mount-max is %q", limit)
	}
	b := box.New(t)
	mountTmpfs(t, b, "many")
	mountTmpfs(t, b, "many/mounted")
	first := b.Write("many/first", "content\n")
	for i := range count {
		if err := os.Link(first, b.Path(fmt.Sprint("many/", i))); err != nil {
			t.Fatal(err)
		}
	}
	const script = "cat many/first many/99"
	kernel(olderKernel).sh(b, "", script).Finish().Misuse("fs.mount-max", "--live")
	kernel(olderKernel).sh(b, "--live .", script).Finish().Prints("content\ncontent\n").Silent()
}

// ramfs takes no idmap, as no overlay does before Linux 5.19.
func TestPrivateHomeThatCannotBeMappedIsNotSilentlyEmpty(t *testing.T) {
	b := box.NewAs(t, box.Root)
	home := b.Mkdir("home")
	if err := unix.Mount("ramfs", home, "ramfs", 0, "mode=700"); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Unmount(home, unix.MNT_DETACH) })
	b = b.With("HOME=" + home)
	b.Dir = home
	b.Write("a", "")
	b.Write("b/c", "")
	b.Sh("", "ls").Prints("").Says(home+"/a could not be shown", "--user", "1 more")
	b.Sh("--user 0", "ls").Prints("a\nb\n").Silent()
}

func TestDirectoryThatCannotBeListedIsNotSilentlyEmpty(t *testing.T) {
	b := box.New(t)
	b.Write("../notes", "")
	b.Outside("chmod u-r ..")
	b.Dir = b.Home
	b.Sh("", "ls").Prints("").Says("the entries of " + b.Home + " could not be shown")
}

func TestSideChannelsAreMasked(t *testing.T) {
	const cpus = "/sys/devices/system/cpu"
	b := box.New(t)
	mountTmpfs(t, b, cpus) // few virtual machines have the counters
	b.Write(cpus+"/cpu0/online", "1\n")
	b.Write(cpus+"/cpu0/thermal_throttle/core_throttle_count", "7\n")
	b.Write(cpus+"/cpu12/thermal_throttle/core_throttle_count", "7\n")
	b.Sh("", "cat /proc/interrupts; find "+cpus+" -type f").Prints(cpus + "/cpu0/online\n").Silent()
}
