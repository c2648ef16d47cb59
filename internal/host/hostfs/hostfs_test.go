package hostfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

// tree holds dir/file, link -> dir, hop -> link/file and loop -> loop.
func tree(t *testing.T) string {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(root)
	if err := errors.Join(os.Mkdir("dir", 0o755), os.WriteFile("dir/file", nil, 0o644),
		os.Symlink(root+"/dir", "link"), os.Symlink("link/file", "hop"), os.Symlink("loop", "loop")); err != nil {
		t.Fatal(err)
	}
	return root
}

func TestResolveReportsEachLink(t *testing.T) {
	root := tree(t)
	path, err := Resolve("dir/../hop")
	want := []Link{{root + "/hop", "link/file"}, {root + "/link", root + "/dir"}}
	if err != nil || path.Real != root+"/dir/file" || !slices.Equal(path.Links, want) {
		t.Errorf("got %+v, %v", path, err)
	}
	if path, err = Resolve("link/new/deep"); !errors.Is(err, fs.ErrNotExist) || path.Real != root+"/dir/new/deep" {
		t.Errorf("missing path: got %+v, %v", path, err)
	}
	if _, err = Resolve("loop"); !errors.Is(err, unix.ELOOP) {
		t.Errorf("loop: got %v", err)
	}
}

func TestNoLinkIsFollowed(t *testing.T) {
	root := tree(t)
	// O_NOFOLLOW takes the way that does without openat2.
	for _, flags := range []int{unix.O_RDONLY, unix.O_PATH, unix.O_RDONLY | unix.O_NOFOLLOW, unix.O_PATH | unix.O_NOFOLLOW} {
		for name, opens := range map[string]bool{"": true, "/dir/file": true, "/link/file": false, "/hop": false, "/link": false} {
			file, err := Open(root+name, flags, 0)
			if (err == nil) != opens {
				t.Errorf("open %q with %#x: %v", name, flags, err)
			}
			file.Close()
		}
	}
	if err := MkdirAll(root+"/link/a/b", 0o755); err == nil {
		t.Error("created a directory through a link")
	}
	if err := MkdirAll(root+"/dir/a/b", 0o755); err != nil {
		t.Error(err)
	}
}
