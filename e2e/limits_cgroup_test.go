package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

const everyLimit = "--memory 200M --pids 20 --cpus 1 --cpu-time 1m"

func cgroupDirs(names []string) (dirs []string) {
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, _ fs.DirEntry, _ error) error {
		if slices.Contains(names, filepath.Base(path)) {
			dirs = append(dirs, path)
		}
		return nil
	})
	return dirs
}

func TestLimitCgroupsAreRemoved(t *testing.T) {
	withCgroup(t, func(t *testing.T, b *box.Box) {
		live, liveNames := startLimited(b, everyLimit)
		dead, deadNames := startLimited(b, everyLimit)
		if err := dead.Kill(); err != nil {
			t.Fatal(err)
		}
		dead.Wait()
		lab.Eventually(t, "the next run removes the killed run's cgroups", func() bool {
			b.Sh("", "true").Exits(0)
			return len(cgroupDirs(deadNames)) == 0
		})
		if dirs := cgroupDirs(liveNames); len(dirs) == 0 {
			t.Error("a live run lost its cgroups")
		}
		live.Finish().Exits(0)
		if dirs := cgroupDirs(liveNames); len(dirs) > 0 {
			t.Errorf("left behind: %q", dirs)
		}
	})
}

func TestLimitCgroupCoversSwap(t *testing.T) {
	withCgroup(t, func(t *testing.T, b *box.Box) {
		_, names := startLimited(b, everyLimit)
		if len(names) == 0 {
			t.Fatal("the run got no cgroup")
		}
		for _, dir := range cgroupDirs(names) {
			for file, want := range map[string]string{"memory.swap.max": "0\n", "memory.memsw.limit_in_bytes": "209715200\n"} {
				if got, err := os.ReadFile(filepath.Join(dir, file)); err == nil {
					if string(got) != want {
						t.Errorf("%s is %q, want %q", file, got, want)
					}
					return
				}
			}
		}
		t.Skip("this kernel does not account for swap")
	})
}

// manyRuns is a shell script that stays in its cgroup while it starts several runs at once,
// and then a worker, which holds several sandboxes in one process. $0 is egressbox.
const manyRuns = `
flags='--net none --memory 61M --pids 20 --cpus 1 --cpu-time 1m'
for i in 1 2 3; do "$0" $flags -- echo ran & done; wait
"$0" $flags -- sh -c 'head -c 200M /dev/zero | tail; sleep 60' 2>&1 | grep -c 'memory 61M'
task='{"language": "sh", "code": "echo worked"}'
printf '%s\n' "$task" "$task" "$task" | "$0" worker $flags | grep -c worked
"$0" $flags -- sh -c 'echo ready; exec yes' | {
  read -r _
  find /sys/fs/cgroup -path '*/egressbox-run-*/memory.max' -exec cat {} + | grep -c $((61 << 20))
}
cat /proc/self/cgroup`

// The runs start outside the lab, as units of the guest's systemd; scripts/test-vm provides it.
func TestLimitUnderSystemd(t *testing.T) {
	if os.Getenv("LAB_SHARED_RUN") != "1" {
		t.Skip("needs systemd and cgroup v2: run scripts/test-vm")
	}
	type unit struct {
		options, wrapper string
		nested           bool // the runs stay in the unit, and its shell moves to the leaf
	}
	units := map[string]unit{
		"transient scope": {options: "--user"},
		"delegated":       {options: "--user -p Delegate=yes", nested: true},
		"delegated scope": {options: "--user", wrapper: "systemd-run -q --user --scope -p Delegate=yes", nested: true},
	}
	caller := box.User
	if os.Geteuid() == 0 {
		caller = box.Root
		units = map[string]unit{
			"transient scope":     {},
			"delegated":           {options: "-p Delegate=yes", nested: true},
			"delegated to a user": {options: fmt.Sprint("-p Delegate=yes --uid ", lab.User().UID), nested: true},
			"container": {options: "-p Delegate=yes", nested: true, wrapper: "unshare -Cm sh -ec " +
				`'mount -t tmpfs none /run; umount /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup; exec "$@"' sh`},
		}
	}
	for name, u := range units {
		t.Run(name, func(t *testing.T) {
			b := box.NewAs(t, caller).With(fmt.Sprint("XDG_RUNTIME_DIR=/run/user/", os.Geteuid()))
			b.Deadline *= 3
			script := strings.ReplaceAll(manyRuns, "$", "$$") // systemd expands a single one
			args := box.Split("--quiet --pipe --wait --collect -p WorkingDirectory=/usr " + u.options + " " + u.wrapper)
			r := b.RunCmd(b.Command("systemd-run", append(args, "sh", "-c", script, os.Getenv("EGRESSBOX"))...))
			r.Exits(0).Shows("ran\nran\nran\n1\n3\n1\n0::")
			if strings.Contains(r.Stdout, "/egressbox-callers") != u.nested {
				t.Errorf("want nested = %v\n%s", u.nested, r)
			}
		})
	}
}
