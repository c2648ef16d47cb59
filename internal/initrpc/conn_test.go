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

func TestMessagesArriveWhole(t *testing.T) {
	type message struct {
		Text string
		Err  *Error
	}
	near, end, err := Pair()
	if err != nil {
		t.Fatal(err)
	}
	far := New(end)
	defer far.Close()
	text := "\xff\x00" + strings.Repeat("x", 1<<20)
	counts := []int{0, 1, 2*batchSize + 1}
	go func() {
		defer near.Close()
		for _, count := range counts {
			files := make([]*os.File, count)
			for i := range files {
				files[i] = os.Stderr
			}
			if err := near.Send(message{text, NewError(fmt.Errorf("mount: %w", syscall.EPERM))}, files...); err != nil {
				t.Error(err)
			}
		}
	}()
	for _, count := range counts {
		var got message
		files, err := far.Receive(&got)
		CloseAll(files)
		if err != nil || len(files) != count || got.Text != text || !errors.Is(got.Err, syscall.EPERM) {
			t.Fatalf("want %d files: got %d, %d bytes, %v, error %v", count, len(files), len(got.Text), got.Err, err)
		}
	}
	if _, err := far.Receive(new(message)); !errors.Is(err, io.EOF) {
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
	if err := near.Send(1); !errors.Is(err, syscall.EPIPE) {
		t.Errorf("sent to a closed end: %v", err)
	}
}

func TestMessageWhoseFilesDoNotFitIsTheOnlyLoss(t *testing.T) {
	near, end, err := Pair()
	if err != nil {
		t.Fatal(err)
	}
	far := New(end)
	defer far.Close()
	err = errors.Join(near.Send("first", slices.Repeat([]*os.File{os.Stderr}, batchSize+1)...), near.Send("second"), near.Close())
	var limit syscall.Rlimit
	if err := errors.Join(err, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)); err != nil {
		t.Fatal(err)
	}
	var first, second string
	_ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max})
	files, err := far.Receive(&first)
	_ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
	if !errors.Is(err, syscall.EMFILE) || files != nil {
		t.Errorf("with no descriptor free: %d files, %v", len(files), err)
	}
	if _, err := far.Receive(&second); err != nil || second != "second" {
		t.Errorf("the next message: %q, %v", second, err)
	}
}
