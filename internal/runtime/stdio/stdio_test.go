package stdio

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// run gives command its end of one of the caller's streams, and returns what Finish says.
func run(t *testing.T, stream int, caller *os.File, command func(end *os.File)) error {
	t.Helper()
	defer caller.Close()
	var files [3]*os.File
	files[stream] = caller
	s, err := Open(files)
	must(t, err)
	defer s.Close()
	must(t, s.Start(nil))
	command(s.Ends[stream].Pipe)
	s.CloseEnds()
	_, err = s.Finish(nil)
	return err
}

// failingDisk is a regular file that gives EIO for every read and write.
func failingDisk(t *testing.T) *os.File {
	t.Helper()
	file, err := os.OpenFile("/proc/self/mem", os.O_RDWR, 0)
	must(t, err)
	return file
}

func TestLostBytesAreReported(t *testing.T) {
	for stream, command := range []func(*os.File){
		func(end *os.File) { _, _ = io.ReadAll(end) },
		func(end *os.File) { _, _ = end.WriteString("result") },
	} {
		want := []string{"input was cut short", "output was cut short"}[stream]
		if err := run(t, stream, failingDisk(t), command); !errors.Is(err, unix.EIO) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAReaderThatLeavesIsNoError(t *testing.T) {
	reader, writer, err := os.Pipe()
	must(t, errors.Join(err, reader.Close()))
	must(t, run(t, 1, writer, func(end *os.File) { _, _ = end.WriteString("unwanted") }))
}

func TestInputThatIsOpenOnlyForWritingIsEmpty(t *testing.T) {
	file, err := os.OpenFile(t.TempDir()+"/file", os.O_WRONLY|os.O_CREATE, 0o600)
	must(t, err)
	must(t, run(t, 0, file, func(end *os.File) {
		if got, err := io.ReadAll(end); len(got) > 0 || err != nil {
			t.Errorf("read %q, %v", got, err)
		}
	}))
}

// A container's system call filter may refuse tee. Here the source does, since it is no pipe.
func TestInputIsCopiedWhereItCannotBeLent(t *testing.T) {
	path := t.TempDir() + "/file"
	must(t, os.WriteFile(path, []byte("input"), 0o600))
	source, err := os.Open(path)
	must(t, err)
	defer source.Close()
	reader, writer, err := NewPipe()
	must(t, err)
	defer reader.Close()
	const never = -1
	must(t, feed(source, fs.ModeNamedPipe, writer, never))
	if got, err := io.ReadAll(reader); string(got) != "input" || err != nil {
		t.Errorf("read %q, %v", got, err)
	}
}
