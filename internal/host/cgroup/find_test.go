package cgroup

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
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

func FuzzLocate(f *testing.F) {
	for _, seed := range []string{v1Mounts, unifiedMount, "0::/a\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		locate("0::/a\n", text, "")
		for _, dir := range locate(text, unifiedMount, "") {
			if !strings.HasPrefix(dir+"/", "/sys/fs/cgroup/") {
				t.Errorf("%q lies outside the mount", dir)
			}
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
