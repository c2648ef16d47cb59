package sandbox_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestFileOperationsHaveACommandsRights(t *testing.T) {
	outside := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(outside, []byte("host"), 0o666); err != nil {
		t.Fatal(err)
	}
	s := newSession(t)
	file, err := s.Create("made/on/the/way")
	if err == nil {
		_, err = io.WriteString(file, "inside")
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
	s.prints(shell("cat made/on/the/way; ln -s made/on good; ln -s "+outside+" bad; mkfifo fifo; touch closed; chmod 0 closed"), "inside")
	if entries, err := s.ReadDir("good/the"); err != nil || len(entries) != 1 || entries[0].Name != "way" || entries[0].Size != 6 {
		t.Errorf("the listing: %+v, %v", entries, err)
	}

	for path, want := range map[string]error{
		"good/the/way": nil, "bad": fs.ErrNotExist, "/proc/1/root" + outside: fs.ErrNotExist, "closed": fs.ErrPermission,
		"fifo": syscall.EINVAL, "/dev/zero": syscall.EINVAL, "made": syscall.EISDIR, "/proc/self/maps": fs.ErrPermission,
	} {
		file, err := s.Open(path)
		if _ = file.Close(); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", path, err, want)
		}
	}
	if _, err := s.Create("/usr/new"); !errors.Is(err, syscall.EROFS) {
		t.Errorf("in the read-only root: %v", err)
	}
}
