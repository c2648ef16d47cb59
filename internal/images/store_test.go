package images

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func reopen(t *testing.T) *Store {
	t.Helper()
	s, err := Open()
	check(t, err)
	return s
}

func newStore(t *testing.T) *Store {
	t.Helper()
	t.Setenv("EGRESSBOX_STORE", filepath.Join(t.TempDir(), "store"))
	return reopen(t)
}

func count(t *testing.T, s *Store, dir string, want int) {
	t.Helper()
	if names, err := list(s.join(dir)); err != nil || len(names) != want {
		t.Errorf("%s holds %v (%v), want %d names", dir, names, err, want)
	}
}

func draftWith(t *testing.T, s *Store, dir, content string) *Draft {
	t.Helper()
	d, err := s.NewDraft()
	check(t, err)
	check(t, os.Mkdir(filepath.Join(d.Path, dir), 0o755))
	check(t, os.WriteFile(filepath.Join(d.Path, dir, "mark"), []byte(content), 0o644))
	return d
}

func markIn(dir ...string) string {
	content, _ := os.ReadFile(filepath.Join(filepath.Join(dir...), "mark"))
	return string(content)
}

func addImage(t *testing.T, s *Store, name, content string) *Image {
	t.Helper()
	image, err := s.KeepImage(draftWith(t, s, RootDir, content), name, idPrefix+hash(content), Config{Cmd: []string{content}}, 1)
	check(t, err)
	check(t, s.SetName(Name{Name: name, ID: image.ID}))
	return image
}

func keep(t *testing.T, s *Store, tag, content string, image *Image, replace bool) error {
	t.Helper()
	d := draftWith(t, s, "0", content)
	defer func() { check(t, d.Discard()) }()
	return s.Keep(d, tag, image, []Part{{Kind: "root", Dest: "/", Dir: "0"}}, 2, replace)
}

func TestDir(t *testing.T) {
	for _, c := range []struct{ store, data, home, want string }{
		{"/s/", "/d", "/h", "/s"}, {"", "/d", "/h", "/d/egressbox"}, {"", "d", "/h", "/h/.local/share/egressbox"},
		{"s", "/d", "/h", ""}, {"", "", "", ""},
	} {
		t.Setenv("EGRESSBOX_STORE", c.store)
		t.Setenv("XDG_DATA_HOME", c.data)
		t.Setenv("HOME", c.home)
		if got, err := Dir(); got != c.want || (err == nil) != (c.want != "") {
			t.Errorf("%v: got %q, %v", c, got, err)
		}
	}
}

func TestOpenExistingCreatesNothing(t *testing.T) {
	parent := t.TempDir()
	check(t, os.Chmod(parent, 0o700))
	for _, dir := range []string{parent, parent + "/none"} {
		t.Setenv("EGRESSBOX_STORE", dir)
		s, err := OpenExisting()
		if names, _ := list(parent); s != nil || err != nil || len(names) > 0 {
			t.Errorf("got %v, %v, and the files %v", s, err, names)
		}
	}
}

func TestManyCreateOnePrivateStore(t *testing.T) {
	parent := t.TempDir()
	check(t, unix.Chmod(parent, 0o2755))
	t.Setenv("EGRESSBOX_STORE", parent+"/store")
	var group sync.WaitGroup
	for range 20 {
		group.Go(func() {
			if _, err := Open(); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	var st unix.Stat_t
	if check(t, unix.Stat(parent+"/store", &st)); st.Mode&0o7777 != 0o700 {
		t.Errorf("mode %o", st.Mode)
	}
}

func TestOpenRefusesWhatIsNotItsOwn(t *testing.T) {
	for want, spoil := range map[string]func(dir string) error{
		"other users can write": func(dir string) error { return os.Chmod(dir, 0o770) },
		"it has format 2":       func(dir string) error { return os.WriteFile(dir+"/format", []byte("2\n"), 0o600) },
		"holds no version":      func(dir string) error { return os.WriteFile(dir+"/format", nil, 0o600) },
		"holds other files":     func(dir string) error { return os.Remove(dir + "/format") },
	} {
		s := newStore(t)
		check(t, os.Mkdir(s.join(tmpDir, "precious"), 0o700))
		check(t, spoil(s.Path()))
		_, err := Open()
		refused(t, err, want)
		count(t, s, tmpDir, 1)
	}
}

// A sweep may come between a draft's mkdir and its flock.
func TestSweepsTakeOnlyAbandonedDrafts(t *testing.T) {
	s := newStore(t)
	live, abandoned := draftWith(t, s, "d", "live"), draftWith(t, s, "d", "abandoned")
	abandoned.forget()
	ctx, stop := context.WithCancel(t.Context())
	var sweeper sync.WaitGroup
	defer sweeper.Wait()
	defer stop()
	sweeper.Go(func() {
		for ctx.Err() == nil {
			s.sweep()
		}
	})
	for range 1000 {
		d := draftWith(t, s, "d", "x")
		if markIn(d.Path, "d") != "x" {
			t.Fatal("a live draft was swept")
		}
		check(t, d.Discard())
	}
	stop()
	sweeper.Wait()
	count(t, reopen(t), tmpDir, 1)
	if markIn(live.Path, "d") != "live" {
		t.Error("the live draft is gone")
	}
}

func TestClaimWaitsAndCanBeCancelled(t *testing.T) {
	s := newStore(t)
	release, err := s.Claim(t.Context(), "a", func() { t.Error("waited for a free claim") })
	check(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	if _, err := s.Claim(ctx, "a", cancel); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	second, err := s.Claim(t.Context(), "a", release)
	check(t, err)
	second()
	count(t, s, tmpDir, 0)
}

func TestReplacedImageGoesWithItsLastUser(t *testing.T) {
	s := newStore(t)
	old := addImage(t, s, "app", "old")
	addImage(t, s, "app", "new").Close()
	if reopen(t); markIn(old.Root) != "old" {
		t.Fatal("an image was removed while held")
	}
	check(t, keep(t, s, "ready", "x", old, false))
	old.Close()
	if reopen(t); markIn(old.Root) != "old" {
		t.Fatal("an image was removed from under a snapshot")
	}
	check(t, s.RemoveSnapshot("ready"))
	count(t, s, imagesDir, 1)

	held, err := s.Image("app", "")
	check(t, err)
	addImage(t, s, "app", "newer").Close()
	count(t, s, imagesDir, 2)
	held.Close()
	count(t, reopen(t), imagesDir, 1)
	count(t, s, tmpDir, 0)
}

func TestImageThatNeverGotItsNameGoes(t *testing.T) {
	s := newStore(t)
	image, err := s.KeepImage(draftWith(t, s, RootDir, "x"), "app", idPrefix+hash("x"), Config{}, 1)
	check(t, err)
	count(t, reopen(t), imagesDir, 1)
	image.Close()
	count(t, reopen(t), imagesDir, 0)
}

func TestRemovingWhatIsInUseIsRefused(t *testing.T) {
	s := newStore(t)
	image := addImage(t, s, "app", "x")
	check(t, s.SetName(Name{Name: "alias", ID: image.ID}))
	refused(t, s.RemoveImage(image.ID, "alias"), "in use")
	refused(t, s.RemoveImage(image.ID, "alias", "app"), "in use")
	check(t, keep(t, s, "ready", "x", image, false))
	image.Close()
	refused(t, s.RemoveImage(image.ID, "alias", "app"), "first remove ready")
	count(t, s, namesDir, 2)
	check(t, s.RemoveImage(image.ID, "alias"))
	refused(t, s.RemoveImage(image.ID, "app"), "first remove ready")
	snapshot, err := s.Snapshot("ready")
	check(t, err)
	refused(t, s.RemoveSnapshot("ready"), "in use")
	if listing, err := s.List(); err != nil || !listing.Images[0].InUse || !listing.Snapshots[0].InUse {
		t.Errorf("got %+v, %v", listing, err)
	}
	snapshot.Close()
	check(t, s.RemoveSnapshot("ready"))
	check(t, s.RemoveImage(image.ID, "app"))
	for _, dir := range []string{imagesDir, namesDir, snapshotsDir, tmpDir} {
		count(t, s, dir, 0)
	}
}

func TestReplacingASnapshot(t *testing.T) {
	s := newStore(t)
	check(t, s.CheckFree("ready", false))
	check(t, keep(t, s, "ready", "first", nil, false))
	refused(t, s.CheckFree("ready", false), "already called ready")
	refused(t, keep(t, s, "ready", "second", nil, false), "already called ready")
	refused(t, keep(t, s, "../ready", "second", nil, true), "cannot name a snapshot")
	first, err := s.Snapshot("ready")
	check(t, err)
	refused(t, s.CheckFree("ready", true), "in use")
	refused(t, keep(t, s, "ready", "second", nil, true), "in use")
	if first.Image != nil || markIn(first.Path, first.Parts[0].Dir) != "first" {
		t.Errorf("got %+v", first)
	}
	first.Close()
	check(t, keep(t, s, "ready", "second", nil, true))
	if markIn(first.Path, "0") != "second" {
		t.Error("it was not replaced")
	}
	count(t, s, tmpDir, 0)
	_, err = s.Snapshot("raedy")
	refused(t, err, "did you mean ready?")
}

func TestSnapshotIsNeverMissingWhileReplaced(t *testing.T) {
	s := newStore(t)
	check(t, keep(t, s, "ready", "x", nil, false))
	done := make(chan struct{})
	go func() {
		defer close(done)
		for range 2000 {
			snapshot, err := s.Snapshot("ready")
			if err != nil || markIn(snapshot.Path, "0") != "x" {
				t.Errorf("got %+v, %v", snapshot, err)
			}
			snapshot.Close()
		}
	}()
	for range 5 {
		if err := keep(t, s, "ready", "x", nil, true); err != nil {
			refused(t, err, "in use")
		}
	}
	<-done
}

func TestSnapshotOnADirectoryFollowsNoNewLink(t *testing.T) {
	s := newStore(t)
	dir := t.TempDir()
	image, err := DirImage(dir)
	check(t, err)
	check(t, keep(t, s, "ready", "x", image, false))
	snapshot, err := s.Snapshot("ready")
	if check(t, err); snapshot.Image.Root != image.Root {
		t.Errorf("got %+v", snapshot.Image)
	}
	snapshot.Close()
	check(t, errors.Join(os.Remove(dir), os.Symlink(t.TempDir(), dir)))
	_, err = s.Snapshot("ready")
	refused(t, err, "through a symlink")
}

// Users have stores like testdata/format1. Never edit it: a change to the layout needs a new format.
func TestFormat1IsStillRead(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "store")
	check(t, os.CopyFS(dir, os.DirFS("testdata/format1")))
	check(t, errors.Join(os.Chmod(dir, 0o700), os.Mkdir(filepath.Join(dir, tmpDir), 0o700)))
	t.Setenv("EGRESSBOX_STORE", dir)
	s := reopen(t)
	image, err := s.Image("registry.site.test/app:v1", "")
	check(t, err)
	defer image.Close()
	want := Config{Env: []string{"A=1"}, Entrypoint: []string{"/init"}, Cmd: []string{"sh"}, WorkingDir: "/work", User: "app"}
	if image == nil || !reflect.DeepEqual(image.Config, want) || markIn(image.Root) != "image\n" {
		t.Fatalf("got %+v", image)
	}
	snapshot, err := s.Snapshot("ready")
	check(t, err)
	defer snapshot.Close()
	if snapshot.Image.ID != image.ID || snapshot.Parts[0] != (Part{Kind: "root", Dest: "/", Dir: "0"}) || markIn(snapshot.Path, "0") != "snapshot\n" {
		t.Errorf("got %+v", snapshot)
	}
	if listing, err := s.List(); err != nil || listing.Images[0].Size != 4096 || listing.Snapshots[0].Size != 8192 || listing.Snapshots[0].Created.IsZero() {
		t.Errorf("got %+v, %v", listing, err)
	}
}

func TestEmptyEntrypointIsNone(t *testing.T) {
	for entrypoint, want := range map[string][]string{"": {"sh"}, "/init": {"/init", "sh"}} {
		if got := (Config{Entrypoint: []string{entrypoint}, Cmd: []string{"sh"}}).Command(nil, false); !slices.Equal(got, want) {
			t.Errorf("%q gives %q", entrypoint, got)
		}
	}
}
