package layer

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

// build makes a layer. "a/" is a directory, "a/!" an opaque one, "a-" a whiteout, "a>b" a link, and anything else a file.
func build(t *testing.T, entries ...string) string {
	t.Helper()
	top := t.TempDir()
	for _, entry := range entries {
		path, target, isLink := strings.Cut(top+"/"+entry, ">")
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		switch {
		case err != nil || strings.HasSuffix(path, "/"):
		case isLink:
			err = os.Symlink(target, path)
		case strings.HasSuffix(path, "!"):
			if err = unix.Setxattr(filepath.Dir(path), opaqueAttribute, []byte("y"), 0); errors.Is(err, unix.EOPNOTSUPP) {
				t.Skip("the temporary directory takes no extended attribute")
			}
		case strings.HasSuffix(path, "-"):
			err = unix.Mknod(strings.TrimSuffix(path, "-"), unix.S_IFCHR, 0)
		default:
			err = os.WriteFile(path, []byte(entry), 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return top
}

func TestLookupMergesAsOverlayfsDoes(t *testing.T) {
	upper := build(t, "both/u", "gone-", "shut/!", "file", "dir/", "link>both")
	lower := build(t, "both/l", "gone/l", "shut/l", "file/l", "dir", "link/l")
	for path, want := range map[string][]string{
		"/both": {upper, lower}, "/both/u": {upper}, "/both/l": {lower}, "/shut": {upper}, "/dir": {upper}, "/link": {upper},
		"/gone": nil, "/gone/l": nil, "/shut/l": nil, "/file/l": nil, "/link/l": nil, "/link/u": nil,
	} {
		var layers []string
		for _, source := range (Stack{upper, lower}).Lookup(path).Sources {
			layers = append(layers, strings.TrimSuffix(source, path))
		}
		if !slices.Equal(layers, want) {
			t.Errorf("%s is in %q, want %q", path, layers, want)
		}
	}
}

func TestResolveAgreesWithTheKernel(t *testing.T) {
	path := rapid.StringMatching(`/?(a|b|l|m|\.\.|\.)(/(a|b|l|m|\.\.|\.)){0,3}`)
	rapid.Check(t, func(r *rapid.T) {
		top := build(t, "a/b/", "b/a/", "l>"+path.Draw(r, "l"), "a/m>"+path.Draw(r, "a/m"), "a/b/l>"+path.Draw(r, "a/b/l"))
		name := path.Draw(r, "name")
		dir, err := os.Open(top)
		if err != nil {
			r.Fatal(err)
		}
		defer dir.Close()
		got, gotErr := Stack{top}.Resolve(name, nil)
		fd, err := unix.Openat2(int(dir.Fd()), name, &unix.OpenHow{Flags: unix.O_PATH, Resolve: unix.RESOLVE_IN_ROOT})
		if errors.Is(err, unix.ELOOP) && !errors.Is(gotErr, unix.ELOOP) {
			r.Fatalf("a loop gave %q, %v", got, gotErr)
		}
		if err != nil {
			return
		}
		defer unix.Close(fd)
		if want, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", fd)); filepath.Join(top, got) != want || gotErr != nil {
			r.Fatalf("got %q, %v; the kernel opened %s", got, gotErr, want)
		}
	})
}
