package changes

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/runtime/native/rootfs"
)

// overlay makes the two directories of an overlay of /host. Their files, apart by spaces, are "name=content",
// "dir/", "link->target", "executable*", "fifo|", "whiteout!" and "opaque/!".
func overlay(t *testing.T, lower, upper string) rootfs.Root {
	t.Helper()
	return rootfs.Root{
		Private: tree(t, "upper", upper),
		Layers:  []rootfs.Layer{{Path: "/host", Upper: "upper", Lower: tree(t, ".", lower)}},
	}
}

func tree(t *testing.T, sub, files string) *os.File {
	t.Helper()
	top := t.TempDir()
	must(t, os.MkdirAll(filepath.Join(top, sub), 0o755))
	for file := range strings.FieldsSeq(files) {
		path := top + "/" + sub + "/" + file
		name, _, _ := strings.Cut(path, "->")
		must(t, os.MkdirAll(filepath.Dir(name), 0o755))
		err := create(path)
		if strings.HasSuffix(file, "!") && (errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOTSUP)) {
			t.Skipf("the temporary directory cannot hold an overlay's marks: %v", err)
		}
		must(t, err)
	}
	dir, err := os.Open(top)
	must(t, err)
	t.Cleanup(func() { _ = dir.Close() })
	return dir
}

func create(path string) error {
	name := path[:len(path)-1]
	switch link, target, isLink := strings.Cut(path, "->"); {
	case isLink:
		return os.Symlink(target, link)
	case strings.HasSuffix(path, "/"):
		return nil
	case strings.HasSuffix(path, "/!"):
		return unix.Setxattr(name, "user.overlay.opaque", []byte("y"), 0)
	case strings.HasSuffix(path, "!"):
		return unix.Mknod(name, unix.S_IFCHR, 0)
	case strings.HasSuffix(path, "|"):
		return unix.Mkfifo(name, 0o644)
	case strings.HasSuffix(path, "*"):
		return os.WriteFile(name, nil, 0o755)
	}
	name, content, _ := strings.Cut(path, "=")
	return os.WriteFile(name, []byte(content), 0o644)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func summary(changes []Change) string {
	var lines []string
	for _, change := range changes {
		lines = append(lines, change.Kind+" "+strings.TrimPrefix(change.Path, "/host/"))
	}
	return strings.Join(lines, ", ")
}

func TestList(t *testing.T) {
	long := strings.Repeat("x", 100_000)
	for name, c := range map[string]struct{ lower, upper, want string }{
		"copied up and left alone":    {"d/a=1 l->a b=1", "d/a=1 l->a", ""},
		"new":                         {"", "d/a=1 fifo| l->a", "added d, added d/a, added fifo, added l"},
		"content":                     {"a=1 b=1 c=" + long + "1", "a=2 b=11 c=" + long + "2", "changed a, changed b, changed c"},
		"mode and target":             {"a l->a", "a* l->b", "changed a, changed l"},
		"type":                        {"a b/c", "a/c b", "changed a, added a/c, changed b"},
		"under a link of the host's":  {"real/a=1 d->real", "d/a=1", "changed d, added d/a"},
		"deleted":                     {"a d/b c", "a! d!", "deleted a, deleted d"},
		"a directory that was remade": {"d/a=1 d/b d/sub/c", "d/! d/a=1 d/sub/", "deleted d/b, deleted d/sub/c"},
	} {
		t.Run(name, func(t *testing.T) {
			changes, err := List(overlay(t, c.lower, c.upper))
			if got := summary(changes); got != c.want || err != nil {
				t.Errorf("got %q, %v; want %q", got, err, c.want)
			}
		})
	}
}

func TestListGoesOnPastADeepTree(t *testing.T) {
	changes, err := List(overlay(t, "", strings.Repeat("d/", maxDepth+2)+" last"))
	if err == nil || !strings.Contains(err.Error(), "nested too deeply") || !strings.HasSuffix(summary(changes), "added last") {
		t.Errorf("got %d changes, %v", len(changes), err)
	}
}

// listAndSave returns what was saved, in the notation of overlay.
func listAndSave(t *testing.T, root rootfs.Root, budget int64, between func()) (string, error) {
	t.Helper()
	changes, err := List(root)
	must(t, err)
	dir, err := os.OpenRoot(t.TempDir())
	must(t, err)
	defer dir.Close()
	between()
	saveErr := Save(changes, root.Private, "/host", dir, budget)
	var saved []string
	must(t, fs.WalkDir(dir.FS(), ".", func(path string, entry fs.DirEntry, err error) error {
		if target, notLink := dir.Readlink(path); notLink == nil {
			saved = append(saved, path+"->"+target)
		} else if content, notFile := dir.ReadFile(path); notFile == nil {
			saved = append(saved, path+"="+string(content))
		} else if err == nil && entry.IsDir() && path != "." {
			saved = append(saved, path+"/")
		}
		return err
	}))
	return strings.Join(saved, " "), saveErr
}

func TestSave(t *testing.T) {
	for name, c := range map[string]struct{ lower, upper, want, fault string }{
		"only what differs":   {"d/a=1 d/b=1", "d/a=1 d/b=2 empty/ fifo|", "d/ d/b=2 empty/", ""},
		"a link as it is":     {"", "l->/etc/passwd", "l->/etc/passwd", ""},
		"all that fits":       {"", "a=123 b=456 c=7", "a=123 c=7", "--tmp-size"},
		"nothing for a mark":  {"a", "a!", "", ""},
		"the budget, exactly": {"", "a=1234", "a=1234", ""},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := listAndSave(t, overlay(t, c.lower, c.upper), 4, func() {})
			if got != c.want || (err == nil) != (c.fault == "") || err != nil && !strings.Contains(err.Error(), c.fault) {
				t.Errorf("got %q, %v; want %q, %q", got, err, c.want, c.fault)
			}
		})
	}
}

func TestSaveReportsAFileThatItCannotOpen(t *testing.T) {
	root := overlay(t, "", "a=1 b=2")
	got, err := listAndSave(t, root, 4, func() {
		// A lease keeps out even root.
		file, err := os.Open(root.Private.Name() + "/upper/a")
		must(t, err)
		t.Cleanup(func() { _ = file.Close() })
		if _, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
			t.Skipf("the temporary directory takes no lease: %v", err)
		}
	})
	if got != "b=2" || err == nil || !strings.Contains(err.Error(), "/host/a") {
		t.Errorf("got %q, %v", got, err)
	}
}
