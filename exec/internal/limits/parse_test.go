package limits

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	unifiedMount = "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
	v1Mounts     = "37 36 0:33 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n" +
		"38 36 0:34 / /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n" +
		"39 36 0:35 /docker/a\\134b /cg/memory rw - cgroup cgroup rw,memory\n"
)

func TestLocate(t *testing.T) {
	for _, c := range []struct{ membership, mounts, controller, want string }{
		{"0::/user.slice/a:b.scope\n", unifiedMount, "", "/sys/fs/cgroup/user.slice/a:b.scope"},
		{"0::/\n", unifiedMount, "", "/sys/fs/cgroup"},
		{"0::/\n", unifiedMount, "memory", ""},
		{"0::/../outside\n", unifiedMount, "", ""},
		{"0::/\n", strings.Replace(unifiedMount, " / ", " /.. ", 1), "", ""},
		{"3:cpuset:/x\n2:cpu,cpuacct:/y\n0::/\n", v1Mounts, "cpu", "/cg/cpu,cpuacct/y"},
		{"2:cpu,cpuacct:/y\n0::/\n", v1Mounts, "", ""},
		{"4:memory:/docker/a\\b/c\n", v1Mounts, "memory", "/cg/memory/c"},
		{"4:memory:/docker/a\\bc\n", v1Mounts, "memory", ""},
	} {
		if got := locate(c.membership, c.mounts, c.controller); !slices.Equal(got, strings.Fields(c.want)) {
			t.Errorf("%q in %q: got %q, want %q", c.controller, c.membership, got, c.want)
		}
	}
}

const statWithOddName = "42 (x) Z 9 9 9\n) S 7 42 42 0 -1 4194368 0 0 0 0 100 50 7 3 20 0 1 0 999 4096 1\n"

func TestParseStatIgnoresTheChosenName(t *testing.T) {
	want := process{identity{42, 999}, 7, 'S', 4194368, 1500 * time.Millisecond, 100 * time.Millisecond, 4096}
	if got, err := parseStat(statWithOddName); got != want || err != nil {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

const smapsSample = `7f00-7f10 rw-s 00000000 00:01 11 /dev/zero (deleted)
Pss:                   1 kB
Pss_Dirty:             1 kB
7f10-7f20 rw-s 00000000 00:01 12 /memfd:open (deleted)
Pss:                  10 kB
7f20-7f30 rw-s 00000000 00:01 13 /memfd:closed (deleted)
Pss:                 100 kB
7f30-7f40 rw-s 00000000 00:01 12 /SYSV00000000 (deleted)
Pss:                1000 kB
7f40-7f50 rw-s 00000000 00:2a 14 /dev/shm/file
Pss:               10000 kB
7f50-7f60 rw-p 00000000 00:00 0
Pss:              100000 kB
`

func TestSharedPagesAreCountedOnce(t *testing.T) {
	for sysV, want := range map[bool]int64{true: 101 * kB, false: 1101 * kB} {
		s := shared{shm: &shmMount{minor: 1}, memfds: map[uint64]bool{12: true}, sysV: sysV}
		if got, err := s.uncounted(strings.NewReader(smapsSample)); got != want || err != nil {
			t.Errorf("with the System V table %v: got %d, %v; want %d", sysV, got, err, want)
		}
	}
}

func FuzzProcFiles(f *testing.F) {
	for _, seed := range []string{statWithOddName, smapsSample, v1Mounts, unifiedMount, "0::/a\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = parseStat(text)
		_, _ = (&shared{shm: &shmMount{minor: 1}}).uncounted(strings.NewReader(text))
		segmentBytes(text)
		locate("0::/a\n", text, "")
		for _, dir := range locate(text, unifiedMount, "") {
			if !strings.HasPrefix(dir+"/", "/sys/fs/cgroup/") {
				t.Errorf("%q lies outside the mount", dir)
			}
		}
		if got, err := parseStat(strings.Replace(statWithOddName, "x", text, 1)); err != nil || got.parent != 7 {
			t.Errorf("the name %q changed the reading: %+v, %v", text, got, err)
		}
	})
}

func TestSweepSparesGroupsInUse(t *testing.T) {
	parent := cgroup{dir: t.TempDir()}
	for _, name := range []string{groupPrefix + "dead", groupPrefix + "live", "other"} {
		if err := os.Mkdir(parent.child(name).dir, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	lock, err := lockDir(parent.child(groupPrefix + "live").dir)
	if err != nil {
		t.Fatal(err)
	}
	defer lock.Close()
	parent.sweep()
	left, _ := filepath.Glob(parent.dir + "/*")
	if want := []string{parent.child(groupPrefix + "live").dir, parent.child("other").dir}; !slices.Equal(left, want) {
		t.Errorf("left %q, want %q", left, want)
	}
}

func TestNoLimitMakesNoCgroup(t *testing.T) {
	e, err := New(Limits{OpenFiles: 64})
	if err != nil {
		t.Fatal(err)
	}
	if len(e.JoinFiles()) != 0 || len(e.Hits()) != 0 || e.Close() != nil {
		t.Errorf("got %+v", e)
	}
}
