package unpack

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/internal/testing/testimage"
)

var (
	reg, dir, link, hard = testimage.File, testimage.Dir, testimage.Symlink, testimage.HardLink
	gone, emptied        = testimage.Whiteout, testimage.Opaque
	layer                = testimage.Tar
)

func special(name string, kind byte) testimage.Entry {
	return testimage.Entry{Header: tar.Header{Name: name, Typeflag: kind, Mode: 0o666, Devmajor: 1, Devminor: 3}}
}

// flatten unpacks beside a directory called outside, and fails the test if anything but the root has changed.
func flatten(t testing.TB, limits Limits, layers ...[]byte) (root string, err error) {
	t.Helper()
	top := t.TempDir()
	root = filepath.Join(top, "root")
	secret := filepath.Join(top, "outside", "secret")
	if err := errors.Join(os.Mkdir(filepath.Dir(secret), 0o700), os.WriteFile(secret, []byte("kept"), 0o600)); err != nil {
		t.Fatal(err)
	}
	look := func() string {
		var file, parent unix.Stat_t
		err := errors.Join(unix.Lstat(secret, &file), unix.Lstat(filepath.Dir(secret), &parent))
		return fmt.Sprint(err, file.Ctim, file.Nlink, file.Size, file.Mode, parent.Ctim, parent.Nlink, parent.Mode)
	}
	before := look()
	tree, err := New(root, limits)
	if err != nil {
		t.Fatal(err)
	}
	defer tree.Close()
	for _, l := range layers {
		if err == nil {
			err = tree.Apply(t.Context(), bytes.NewReader(l))
		}
	}
	if err == nil {
		_, err = tree.Finish()
	}
	if names, _ := os.ReadDir(top); len(names) != 2 || look() != before {
		t.Errorf("something outside the tree has changed: %v", names)
	}
	return root, err
}

// describe lists a tree as dir/, file=content and link->target.
func describe(t *testing.T, root string) string {
	t.Helper()
	var words []string
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
		case entry.IsDir():
			words = append(words, name+"/")
		case entry.Type() == fs.ModeSymlink:
			var target string
			target, err = os.Readlink(filepath.Join(root, name))
			words = append(words, name+"->"+target)
		case entry.Type().IsRegular():
			var content []byte
			content, err = os.ReadFile(filepath.Join(root, name))
			words = append(words, name+"="+string(content))
		default:
			words = append(words, name+"?")
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return strings.Join(words, " ")
}

type example struct {
	name, want string
	layers     [][]byte
}

func is(name, want string, layers ...[]byte) example { return example{name, want, layers} }

func goodExamples() []example {
	return []example{
		is("spellings", "a=1 b=2 c/ c/d=3", layer(dir("./"), reg("./a", "1"), reg("/b", "2"), reg("x/../c//d", "3"))),
		is("later entry wins", "a=3", layer(reg("a", "1")), layer(reg("a", "2"), reg("a", "3"))),
		is("directories merge", "d/ d/a=1 d/b=2", layer(reg("d/a", "1")), layer(dir("d"), reg("d/b", "2"))),
		is("file replaces directory", "d=2", layer(reg("d/e/a", "1")), layer(reg("d", "2"))),
		is("directory replaces file", "d/ d/a=2", layer(reg("d", "1")), layer(dir("d"), reg("d/a", "2"))),
		is("directory replaces link", "l/ l/a=1 u/", layer(dir("u"), link("l", "u")), layer(dir("l"), reg("l/a", "1"))),
		is("directory comes back", "d/ d/b=2", layer(reg("d/a", "1"), reg("d", ""), dir("d"), reg("d/b", "2"))),
		is("whiteouts", "b=2", layer(reg("a", "1"), reg("b", "2"), reg("d/e/f", "3")), layer(gone("a"), gone("d"), gone("none"), gone("no/ne"), gone("b/x"))),
		is("whiteout of a link", "u/ u/a=1", layer(reg("u/a", "1"), link("l", "u")), layer(gone("l"))),
		is("whiteout spares its own layer", "a=2 d/ d/new=2", layer(reg("a", "1"), reg("d/old", "1")), layer(reg("a", "2"), gone("a"), reg("d/new", "2"), gone("d"))),
		is("whiteouts of a directory that became a link", "cur->v1 v1/ v1/a=1 v1/d/ v1/d/b=1",
			layer(reg("v1/a", "1"), reg("v1/d/b", "1"), reg("cur/a", "0"), reg("cur/d/b", "0")), layer(link("cur", "v1"), gone("cur/a"), emptied("cur/d"))),
		is("whiteouts of a directory that became a file", "d=2", layer(reg("d/a", "1")), layer(reg("d", "2"), gone("d/a"), emptied("d"))),
		is("whiteout and then again", "a=3", layer(reg("a", "1")), layer(gone("a")), layer(reg("a", "3"))),
		is("opaque first", "d/ d/new=2 e=1", layer(reg("d/old", "1"), reg("e", "1")), layer(emptied("d"), reg("d/new", "2"))),
		is("opaque last", "d/ d/s/ d/s/new=2", layer(reg("d/old", "1"), reg("d/s/old", "1")), layer(reg("d/s/new", "2"), emptied("d"))),
		is("opaque twice", "d/ d/c=3", layer(reg("d/a", "1")), layer(emptied("d"), reg("d/b", "2")), layer(emptied("d"), reg("d/c", "3"))),
		is("opaque root", "b=2", layer(reg("a", "1")), layer(emptied("."), reg("b", "2"))),
		is("aufs's own files", "a=1", layer(reg("a", "1"), reg(".wh..wh.aufs", ""), dir(".wh..wh.plnk"), reg(".wh..wh.plnk/1", "x"))),
		is("hard link outlives its target", "b=1", layer(reg("a", "1"), hard("b", "a")), layer(gone("a"))),
		is("hard link keeps the old content", "a=2 b=1", layer(reg("a", "1"), hard("b", "/a")), layer(reg("a", "2"))),
		is("hard link to a lower layer", "a=1 d/ d/b=1", layer(reg("a", "1")), layer(hard("d/b", "./a"))),
		is("hard link to itself", "a=1", layer(reg("a", "1"), hard("a", "a"))),
		is("usrmerge", "lib->usr/lib usr/ usr/lib/ usr/lib/b=2",
			layer(reg("usr/lib/a", "1"), link("lib", "usr/lib")), layer(reg("lib/b", "2"), gone("lib/a"))),
		is("absolute link", "run/ run/a=1 var/ var/run->/run", layer(link("var/run", "/run")), layer(reg("var/run/a", "1"))),
		is("devices and FIFOs", "dev/", layer(reg("dev/was", "1"), special("dev/was", tar.TypeChar), special("dev/sda", tar.TypeBlock),
			special("fifo", tar.TypeFifo), hard("also", "fifo"))),

		is("writing through a link out", "l->../outside outside/ outside/secret=x", layer(link("l", "../outside"), reg("l/secret", "x"))),
		is("writing to a link out", "l=x", layer(link("l", "../outside/secret"), reg("l", "x"))),
		is("a chain of links out", "a->. b->a/.. outside/ outside/new=x", layer(link("a", "."), link("b", "a/.."), reg("b/outside/new", "x"))),
		is("whiteout through a link out", "l->../outside", layer(link("l", "../outside")), layer(gone("l/secret"))),
		is("opaque through a link out", "l->../outside outside/", layer(link("l", "../outside")), layer(emptied("l"))),
		is("removing a tree with a link out", "", layer(link("d/l", "../../outside")), layer(gone("d"))),
		is("hard link to a link out", "h->../outside/secret l->../outside/secret", layer(link("l", "../outside/secret"), hard("h", "l"))),
		is("directory swapped for a link out", "d->../outside", layer(dir("d").WithMode(0o777), link("d", "../outside"))),
	}
}

func TestLayers(t *testing.T) {
	for _, e := range goodExamples() {
		t.Run(e.name, func(t *testing.T) {
			root, err := flatten(t, DefaultLimits(), e.layers...)
			if got := describe(t, root); err != nil || got != e.want {
				t.Errorf("got %q, %v\nwant %q", got, err, e.want)
			}
		})
	}
}

func headerOnly(name string, size int64) []byte {
	var out bytes.Buffer
	_ = tar.NewWriter(&out).WriteHeader(&tar.Header{Name: name, Size: size}) // a buffer takes it
	return out.Bytes()
}

func badExamples() []example {
	return []example{
		is("dot dot", "leads out of the image", layer(reg("../outside/secret", "x"))),
		is("dot dot further in", "leads out of the image", layer(reg("/a/../../outside/new", "x"))),
		is("hard link out", "leads out of the image", layer(hard("h", "../outside/secret"))),
		is("hard link through a link out", "no such file", layer(link("l", "../outside"), hard("h", "l/secret"))),
		is("hard link to the host's file", "no such file", layer(hard("h", "/etc/passwd"))),
		is("hard link to a directory", "is a directory", layer(dir("d"), hard("h", "d"))),
		is("hard link that replaces its target's directory", "no such file", layer(reg("d/a", "1"), hard("d", "d/a"))),
		is("whiteout of the parent", "whiteout for no name", layer(reg(".wh...", ""))),
		is("root as a link", "root must be a directory", layer(link(".", "../outside"))),
		is("loop", "too many levels", layer(link("a", "b"), link("b", "a"), reg("a/x", ""))),
		is("file as a directory", `"./a" is not a directory`, layer(reg("a", ""), reg("a/b", ""))),
		is("deep", "128 directories deep", layer(reg(strings.Repeat("d/", maxDepth)+"f", ""))),
		is("deep through links", "128 directories deep", layer(link("l", strings.Repeat("d/", 100)), reg("l/"+strings.Repeat("d/", 100)+"f", ""))),
		is("long name", "name too long", layer(reg(strings.Repeat("n", 256), ""))),
		is("unknown type", "unknown type", layer(special("v", 'V'))),
		is("huge file", "more than 64 GiB", headerOnly("huge", 1<<62)),
		is("cut file", "unexpected EOF", headerOnly("cut", 100)),
		is("no tar", "invalid tar header", bytes.Repeat([]byte("text"), 512)),
	}
}

func TestRefusals(t *testing.T) {
	for _, e := range badExamples() {
		t.Run(e.name, func(t *testing.T) {
			if _, err := flatten(t, DefaultLimits(), e.layers...); err == nil || !strings.Contains(err.Error(), e.want) {
				t.Errorf("got %v, want %q", err, e.want)
			}
		})
	}
}

func TestLimitsCoverAllLayersTogether(t *testing.T) {
	limits := Limits{Bytes: 20_000, Entries: 4}
	half := layer(reg("a", strings.Repeat("x", 10_000)))
	for _, e := range []example{
		is("within both", "", half, layer(reg("b/c", ""), reg("d", ""))),
		is("bytes", "GiB, which is the limit", half, half),
		is("padding", "GiB, which is the limit", append(layer(), make([]byte, 20_000)...)),
		is("entries", "more than 4 entries", layer(dir("a"), dir("a"), dir("a")), layer(gone("a"), gone("a"))),
		is("implied directories", "more than 4 entries", layer(reg("a/b/c/d/e", ""))),
	} {
		if _, err := flatten(t, limits, e.layers...); (err == nil) != (e.want == "") || err != nil && !strings.Contains(err.Error(), e.want) {
			t.Errorf("%s: got %v, want %q", e.name, err, e.want)
		}
	}
}

func TestSmallDownloadsHaveLowerLimits(t *testing.T) {
	const large = 1 << 30
	many := bytes.Repeat(headerOnly(".wh.x", 0), freeEntries+1)
	zeros := func() io.Reader { return io.LimitReader(endless{func() {}}, freeBytes+1) }
	for name, c := range map[string]struct {
		layer  io.Reader
		packed Packed
		want   error
	}{
		"entries":                      {bytes.NewReader(many), Packed{Total: large}, ErrLimit},
		"entries of a large download":  {bytes.NewReader(many), Packed{Read: large, Total: large}, nil},
		"a header":                     {bytes.NewReader(headerOnly("f", freeBytes+1)), Packed{}, ErrLimit},
		"a header of a large download": {bytes.NewReader(headerOnly("f", freeBytes+1)), Packed{Total: large}, io.ErrUnexpectedEOF},
		"padding":                      {zeros(), Packed{Total: large}, ErrLimit},
		"padding of a large download":  {zeros(), Packed{Read: large, Total: large}, nil},
	} {
		tree, err := New(filepath.Join(t.TempDir(), "root"), DefaultLimits())
		if err != nil {
			t.Fatal(err)
		}
		tree.SetPacked(c.packed)
		if err := tree.Apply(t.Context(), c.layer); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
		tree.Close()
	}
}

func TestMetadata(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	marked := reg("marked", "x")
	marked.Uid, marked.Gid = 1234, 1234
	marked.PAXRecords = map[string]string{"SCHILY.xattr.user.overlay.redirect": "/etc", "SCHILY.xattr.security.capability": "x"}
	root, err := flatten(t, DefaultLimits(),
		layer(reg("su", "x").WithMode(0o6755), reg("shadow", "x").WithMode(0), dir("closed").WithMode(0), dir("tmp").WithMode(0o1777),
			dir("mail").WithMode(0o2775), link("link", "su"), hard("hard", "su").WithMode(0o4777), marked),
		layer(reg("closed/later", "x")))
	if err != nil {
		t.Fatal(err)
	}
	for name, mode := range map[string]uint32{
		"su": 0o755, "hard": 0o755, "shadow": 0o400, "closed": 0o700, "tmp": 0o1777, "mail": 0o775, "link": 0o777, "marked": 0o644, "closed/later": 0o644,
	} {
		var st unix.Stat_t
		if err := unix.Lstat(filepath.Join(root, name), &st); err != nil {
			t.Fatal(err)
		}
		if st.Mode&0o7777 != mode || st.Mtim.Sec != testimage.Modified.Unix() || int(st.Uid) != os.Geteuid() || name == "hard" && st.Nlink != 2 {
			t.Errorf("%s: mode %o, time %d, owner %d, links %d", name, st.Mode, st.Mtim.Sec, st.Uid, st.Nlink)
		}
	}
	for _, attribute := range []string{"user.overlay.redirect", "security.capability"} {
		if _, err := unix.Getxattr(filepath.Join(root, "marked"), attribute, nil); err == nil {
			t.Errorf("%s was kept", attribute)
		}
	}
}

func TestSparseFilesStaySparseAndCountInFull(t *testing.T) {
	const size = 32 << 20
	source := t.TempDir()
	content := make([]byte, size)
	copy(content[size/2:], "middle")
	out, err := os.Create(filepath.Join(source, "lastlog"))
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	if _, err := CopySparse(t.Context(), out, bytes.NewReader(content)); err != nil {
		t.Fatal(err)
	}
	for _, format := range []string{"gnu", "posix"} {
		packed, err := exec.Command(lab.Need(t, "tar"), "-C", source, "--sparse", "--format", format, "-c", "lastlog").Output()
		if err != nil || len(packed) > size/8 {
			t.Fatalf("tar wrote %d bytes: %v", len(packed), err)
		}
		root, err := flatten(t, DefaultLimits(), packed)
		got, _ := os.ReadFile(filepath.Join(root, "lastlog"))
		var st unix.Stat_t
		if err = errors.Join(err, unix.Stat(filepath.Join(root, "lastlog"), &st)); err != nil || !bytes.Equal(got, content) || st.Blocks*512 > size/8 {
			t.Errorf("%s: %d bytes in %d blocks: %v", format, len(got), st.Blocks, err)
		}
		if _, err := flatten(t, Limits{Bytes: size - 1, Entries: 9}, packed); err == nil {
			t.Errorf("%s: the holes were not counted", format)
		}
	}
}

type endless struct{ read func() }

func (e endless) Read(p []byte) (int, error) {
	e.read()
	clear(p)
	return len(p), nil
}

func TestCancellingStopsALongFile(t *testing.T) {
	tree, err := New(filepath.Join(t.TempDir(), "root"), DefaultLimits())
	if err != nil {
		t.Fatal(err)
	}
	defer tree.Close()
	ctx, cancel := context.WithCancel(t.Context())
	if err := tree.Apply(ctx, io.MultiReader(bytes.NewReader(headerOnly("long", 1<<30)), endless{cancel})); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}

// checkHarmless looks at what is on disk, also after a refusal.
func checkHarmless(t *testing.T, root string) {
	err := filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode()&^(fs.ModeDir|fs.ModeSymlink|fs.ModeSticky|fs.ModePerm) != 0 {
			t.Errorf("%s has the mode %v", path, info.Mode())
		}
		return err
	})
	if err != nil && !errors.Is(err, unix.ENAMETOOLONG) {
		t.Error(err)
	}
}

var fuzzLimits = Limits{Bytes: 1 << 20, Entries: 300}

func FuzzBytes(f *testing.F) {
	for _, e := range append(goodExamples(), badExamples()...) {
		f.Add(e.layers[0], bytes.Join(e.layers[1:], nil))
	}
	f.Fuzz(func(t *testing.T, lower, upper []byte) {
		root, _ := flatten(t, fuzzLimits, lower, upper)
		checkHarmless(t, root)
	})
}

// FuzzEntries gets past tar's checksums. Each three bytes choose a kind of entry, its name and its target.
func FuzzEntries(f *testing.F) {
	f.Add([]byte{2, 0, 6, 0, 3, 0, 6, 0, 0, 4, 3, 0, 5, 0, 0, 3, 1, 3})
	names := []string{"a", "b", "a/b", "a/secret", "b/a", "b/outside/secret", "../outside", "..", "/", ".", "a/b/a", "../../outside/secret", "/a", "b/.."}
	f.Fuzz(func(t *testing.T, program []byte) {
		var layers [][]byte
		var entries []testimage.Entry
		for ; len(program) >= 3; program = program[3:] {
			name, target := strings.TrimSuffix("./"+names[int(program[1])%len(names)], "//"), names[int(program[2])%len(names)]
			choices := []testimage.Entry{reg(name, "x").WithMode(0o6777), dir(name).WithMode(0o2000), link(name, target), hard(name, target), gone(name), emptied(name)}
			if kind := int(program[0]) % (len(choices) + 1); kind < len(choices) {
				entries = append(entries, choices[kind])
			} else {
				layers, entries = append(layers, layer(entries...)), nil
			}
		}
		root, err := flatten(t, fuzzLimits, append(layers, layer(entries...))...)
		if errors.Is(err, unix.EEXIST) {
			t.Errorf("the model and the disk differ: %v", err)
		}
		checkHarmless(t, root)
	})
}
