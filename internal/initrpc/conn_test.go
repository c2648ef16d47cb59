package initrpc

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
)

type parcel struct {
	Text  string
	Err   *Error
	Files []*os.File
}

type pipeEnds struct {
	Unset  *os.File
	Writer *os.File
	Named  map[string]*os.File
}

type empty struct{}

func init() { Register(parcel{}, pipeEnds{}, empty{}) }

func pair(t *testing.T) (near, far *Conn) {
	near, end, err := Pair()
	if err != nil {
		t.Fatal(err)
	}
	far = New(end)
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

func TestFilesArriveUnderTheirNames(t *testing.T) {
	near, far := pair(t)
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	sent := pipeEnds{Writer: writer, Named: map[string]*os.File{"reader": reader, "other": os.Stderr}}
	if err := errors.Join(near.Send(sent), reader.Close(), writer.Close()); err != nil {
		t.Fatal(err)
	}
	got, err := Expect[pipeEnds](far)
	if err != nil || got.Unset != nil {
		t.Fatal(got, err)
	}
	defer CloseFiles(got)
	_, _ = got.Writer.WriteString("through")
	_ = got.Writer.Close()
	if text, err := io.ReadAll(got.Named["reader"]); string(text) != "through" {
		t.Errorf("read %q, %v", text, err)
	}
}

func TestExpectTakesOnlyItsType(t *testing.T) {
	near, far := pair(t)
	if err := errors.Join(near.Send(NewError(syscall.EPERM)), near.Send(parcel{}), near.Send(empty{})); err != nil {
		t.Fatal(err)
	}
	if _, err := Expect[empty](far); !errors.Is(err, syscall.EPERM) {
		t.Errorf("an error in the message's place: %v", err)
	}
	if _, err := Expect[empty](far); err == nil || !strings.Contains(err.Error(), "got initrpc.parcel") {
		t.Errorf("another type: %v", err)
	}
	if _, err := Expect[empty](far); err != nil {
		t.Error(err)
	}
}

func TestMessagesArriveWhole(t *testing.T) {
	near, far := pair(t)
	text := "\xff\x00" + strings.Repeat("x", 1<<20)
	counts := []int{0, 1, 2*batchSize + 1}
	go func() {
		defer near.Close()
		for _, count := range counts {
			files := make([]*os.File, count)
			for i := range files {
				files[i] = os.Stderr
			}
			if err := near.Send(parcel{text, NewError(fmt.Errorf("mount: %w", syscall.EPERM)), files}); err != nil {
				t.Error(err)
			}
		}
	}()
	for _, count := range counts {
		got, err := Expect[parcel](far)
		files := got.Files
		CloseAll(files)
		if err != nil || len(files) != count || got.Text != text || !errors.Is(got.Err, syscall.EPERM) {
			t.Fatalf("want %d files: got %d, %d bytes, %v, error %v", count, len(files), len(got.Text), got.Err, err)
		}
	}
	if _, err := far.Receive(); !errors.Is(err, io.EOF) {
		t.Fatalf("after close: %v", err)
	}
}

func TestCloseIsSeenThoughACopyIsOpen(t *testing.T) {
	near, end, err := Pair()
	if err != nil {
		t.Fatal(err)
	}
	defer near.Close()
	copied, err := syscall.Dup(int(end.Fd()))
	if err != nil {
		t.Fatal(err)
	}
	defer os.NewFile(uintptr(copied), "copy").Close()
	_ = New(end).Close()
	if err := near.Send(empty{}); !errors.Is(err, syscall.EPIPE) {
		t.Errorf("sent to a closed end: %v", err)
	}
}

func TestMessageWhoseFilesDoNotFitIsTheOnlyLoss(t *testing.T) {
	near, far := pair(t)
	many := slices.Repeat([]*os.File{os.Stderr}, batchSize+1)
	err := errors.Join(near.Send(parcel{Text: "first", Files: many}), near.Send(parcel{Text: "second"}), near.Close())
	var limit syscall.Rlimit
	if err := errors.Join(err, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)); err != nil {
		t.Fatal(err)
	}
	_ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max})
	first, err := far.Receive()
	_ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
	if got, _ := first.(parcel); !errors.Is(err, syscall.EMFILE) || got.Text != "first" || got.Files[0] != nil {
		t.Errorf("with no descriptor free: %v, %v", first, err)
	}
	if second, err := Expect[parcel](far); err != nil || second.Text != "second" {
		t.Errorf("the next message: %v, %v", second, err)
	}
}
