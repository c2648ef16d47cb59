package worker

import (
	"io"
	"os"
	"time"
	"unicode/utf8"
)

const (
	// maxOutput is kept of each stream: more than a model can read.
	maxOutput = 1 << 20
	// drainTimeout bounds the wait for a pipe's end, once the task is dead. It runs
	// out only if the task has passed the pipe to a process outside, over a granted socket.
	drainTimeout = 5 * time.Second
)

// An output collects one stream of a task. Past the cap it goes on reading, so that the task is not blocked.
type output struct {
	reader, writer *os.File
	done           chan struct{}
	data           []byte // both belong to the goroutine until done is closed
	truncated      bool
}

func newOutput() (*output, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	o := &output{reader: reader, writer: writer, done: make(chan struct{})}
	go func() {
		defer close(o.done)
		o.data, o.truncated = readCapped(reader)
	}()
	return o, nil
}

// readCapped reads r to its end or first error.
func readCapped(r io.Reader) (data []byte, truncated bool) {
	data, _ = io.ReadAll(io.LimitReader(r, maxOutput))
	if len(data) < maxOutput {
		return data, false
	}
	if dropped, _ := io.Copy(io.Discard, r); dropped == 0 {
		return data, false
	}
	for start := len(data) - 1; start > len(data)-utf8.UTFMax; start-- {
		if utf8.RuneStart(data[start]) && !utf8.FullRune(data[start:]) {
			return data[:start], true // not half a character
		}
	}
	return data, true
}

// finish returns what the task wrote. The task must be dead.
func (o *output) finish() (text string, truncated bool) {
	_ = o.writer.Close()
	_ = o.reader.SetReadDeadline(time.Now().Add(drainTimeout))
	<-o.done
	return string(o.data), o.truncated
}

func (o *output) close() {
	if o != nil {
		_ = o.writer.Close()
		_ = o.reader.Close()
	}
}
