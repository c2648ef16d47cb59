package grants

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/policy"
)

// inProject makes a tree, moves to its home/work, and returns its top. An
// entry is a directory ("name/"), a symlink ("name -> target") or a file.
func inProject(t *testing.T, entries ...string) string {
	t.Helper()
	top, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	if strings.Contains(top, "/.") {
		t.Skip("the temporary directory lies under a dot directory")
	}
	must(t, os.MkdirAll(top+"/home/work", 0o755))
	t.Chdir(top + "/home/work")
	t.Setenv("HOME", top+"/home")
	for _, entry := range entries {
		name, target, isLink := strings.Cut(entry, " -> ")
		must(t, os.MkdirAll(filepath.Dir(name), 0o755))
		if isLink {
			must(t, os.Symlink(target, name))
		} else if !strings.HasSuffix(name, "/") {
			must(t, os.WriteFile(name, nil, 0o644))
		}
	}
	return top
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// parse reads flags such as "ro=a rw=b:/c".
func parse(t *testing.T, flags string) *policy.Config {
	t.Helper()
	var cfg policy.Config
	for flag := range strings.FieldsSeq(flags) {
		key, text, _ := strings.Cut(flag, "=")
		for _, setting := range policy.Settings() {
			if setting.Key == key {
				must(t, setting.Set(&cfg, text, func(path string) string { return path }))
			}
		}
	}
	return &cfg
}

// refused reports whether err is as wanted: nil for no cause, or else one that mentions it.
func refused(err error, cause string) bool {
	return cause == "" && err == nil || cause != "" && err != nil && strings.Contains(err.Error(), cause)
}

func TestSymlinks(t *testing.T) {
	inProject(t, "file", "dir/sub/", "../data/set", "../.keys/key", "../trusted -> data",
		"dir/planted -> sub", "via -> dir/planted", "inside -> dir", "loop -> loop",
		"data -> ../data", "keys -> ../.keys", "home -> ..", "above -> ../..", "dangling -> ../new")
	const planted, leaves = "symlink under a writable grant", "leads out of this directory"
	for flags, cause := range map[string]string{
		"ro=dir/planted":               "",
		"rw=dir ro=dir/sub":            "",
		"rw=dir ro=dir/planted":        planted,
		"rw=dir ro=dir/planted/..":     planted,
		"rw=dir ro=via":                planted,
		"rw=dir rw=dir/planted":        planted,
		"rw=dir/planted rw=dir":        planted,
		"rw=dir overlay=dir/planted":   planted,
		"rw=dir hide=dir/planted":      planted,
		"rw=dir scratch=dir/planted/s": planted,
		"rw=dir:/else ro=dir/planted":  planted,
		"rw=inside ro=dir/planted":     planted,
		"scratch=dir ro=dir/planted":   planted,

		"rw=inside":        "",
		"rw=../trusted":    "",
		"ro=data":          "",
		"overlay=data":     "",
		"hide=keys":        "",
		"rw=data":          leaves,
		"rw=data/set":      leaves,
		"scratch=data":     leaves,
		"scratch=dangling": leaves,
		"ro=keys":          leaves,
		"overlay=keys":     leaves,
		"ro=home":          leaves,
		"ro=home/.keys":    leaves,
		"ro=above":         leaves,

		"ro=loop":      "too many levels",
		"ro=missing":   "--ro missing: no such file",
		"hide=missing": "--hide missing: no such file",
		"scratch=file": "not a directory",
	} {
		if _, err := Preview(parse(t, flags)); !refused(err, cause) {
			t.Errorf("Preview(%s): got %v, want %q", flags, err, cause)
		}
		if _, err := New(parse(t, flags), false); !refused(err, cause) {
			t.Errorf("New(%s): got %v, want %q", flags, err, cause)
		}
	}
	for _, name := range []string{"../new", "dir/sub/s"} {
		if _, err := os.Lstat(name); err == nil {
			t.Errorf("%s was created through a refused link", name)
		}
	}
}

func TestALinkShowsNoHomeOfPasswd(t *testing.T) {
	root, err := user.LookupId("0")
	if err != nil {
		t.Skip(err)
	}
	inProject(t, "link -> "+root.HomeDir)
	if _, err := New(parse(t, "ro=link"), false); !refused(err, "leads out") {
		t.Errorf("a link to %s, which is not $HOME: %v", root.HomeDir, err)
	}
}

func TestWhereAGrantAppears(t *testing.T) {
	top := inProject(t, "dir/", "link -> dir")
	for flags, want := range map[string]string{
		"ro=dir/":        "/home/work/dir at /home/work/dir, 0 links",
		"ro=link":        "/home/work/dir at /home/work/dir, 1 links",
		"ro=link:/a/b/":  "/home/work/dir at /a/b, 0 links",
		"ro=dir/../link": "/home/work/dir at /home/work/dir, 1 links",
	} {
		s, err := New(parse(t, flags), false)
		must(t, err)
		g := s.ReadOnly[0]
		if got := strings.ReplaceAll(fmt.Sprintf("%s at %s, %d links", g.Real, g.Dest, len(g.Links)), top, ""); got != want {
			t.Errorf("%s: got %s, want %s", flags, got, want)
		}
	}
}

func TestScratch(t *testing.T) {
	want := inProject(t, "real/", "link -> real") + "/home/work/real/a/b"
	cfg := parse(t, "scratch=link/a/b")
	if _, err := New(cfg, true); !refused(err, "is a symlink") {
		t.Errorf("a direct scratch directory through a link: %v", err)
	}
	s, err := Preview(cfg)
	must(t, err)
	if _, err := os.Lstat("real/a"); !errors.Is(err, fs.ErrNotExist) || s.Scratch != want || !s.CanWrite(want+"/f") {
		t.Errorf("after the preview: %+v, %v", s, err)
	}
	s, err = New(cfg, false)
	must(t, err)
	if s.Scratch != want || s.Writable[0].Real != want || !s.Writable[0].Mode.IsDir() || s.CanWrite(want+"2") {
		t.Errorf("got %+v, want %s", s, want)
	}
}

func TestOpenLog(t *testing.T) {
	inProject(t, "dir/old", "dir/linked", "dir/planted -> old", "out -> ../log")
	must(t, os.Link("dir/linked", "elsewhere"))
	must(t, unix.Mkfifo("dir/fifo", 0o600))
	s, err := New(parse(t, "rw=dir"), false)
	must(t, err)
	for name, cause := range map[string]string{
		"new":          "",
		"dir/new":      "",
		"dir/old":      "",
		"dir/planted":  "symlink under a writable grant",
		"out":          "leads out",
		"dir/linked":   "one name",
		"dir/fifo":     "no such device",
		"missing/log":  "no such file",
		"/dev/fd/9999": "not open for writing",
	} {
		file, path, err := s.OpenLog(name)
		if !refused(err, cause) || err == nil && !strings.HasSuffix(path, "/home/work/"+name) {
			t.Errorf("%s: got %q, %v; want %q", name, path, err, cause)
		}
		if err == nil {
			file.Close()
		}
	}
}

func TestWhatAnotherUserPlanted(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give files away")
	}
	const other = 4321
	inProject(t, "shared/ours/", "shared/theirs/", "shared/log", "shared/link -> theirs",
		"user/real/", "user/own -> real", "user/crossing -> ../shared/ours")
	must(t, unix.Chmod("shared", 0o1777))
	for _, name := range []string{"shared/theirs", "shared/log", "shared/link", "user/real", "user/own", "user/crossing"} {
		must(t, os.Lchown(name, other, other))
	}
	for flags, cause := range map[string]string{
		"scratch=shared/ours":       "",
		"scratch=shared/theirs":     "belongs to another user",
		"ro=shared/link":            "belongs to another user",
		"ro=user/own":               "",
		"ro=user/crossing":          "not theirs",
		"scratch=user/crossing/new": "not theirs",
	} {
		if _, err := New(parse(t, flags), false); !refused(err, cause) {
			t.Errorf("%s: got %v, want %q", flags, err, cause)
		}
	}
	if _, _, err := new(Set).OpenLog("shared/log"); !refused(err, "belongs to another user") {
		t.Errorf("another user's log: %v", err)
	}
}
