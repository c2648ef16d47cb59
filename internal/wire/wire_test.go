package wire

import (
	"errors"
	"fmt"
	"io"
	"os"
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
