package audit

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A fileSink appends JSON Lines. Each line is one write to an O_APPEND
// descriptor, which the kernel does not interleave with those of other runs.
type fileSink struct {
	open   func() (*os.File, error)
	notice func(key, text string)
	file   *os.File
	info   os.FileInfo
	line   []byte
}

func openFile(open func() (*os.File, error), notice func(key, text string)) (*fileSink, error) {
	s := &fileSink{open: open, notice: notice}
	return s, s.reopen()
}

func (s *fileSink) reopen() error {
	file, err := s.open()
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return errors.Join(err, file.Close())
	}
	old := s.file
	s.file, s.info = file, info
	if old != nil {
		return old.Close()
	}
	return nil
}

func (s *fileSink) write(fields []field) error {
	ready := s.awaitReader
	if s.info.Mode().IsRegular() {
		ready = s.followRotation
	}
	if err := ready(); err != nil {
		return err
	}
	s.line = appendJSON(s.line[:0], fields)
	n, err := s.file.Write(s.line)
	if err != nil && n > 0 {
		s.takeBack(int64(n))
	}
	return err
}

// followRotation moves to a new file if the log was renamed or removed.
func (s *fileSink) followRotation() error {
	if now, err := os.Stat(s.file.Name()); err == nil && os.SameFile(now, s.info) {
		return nil
	}
	err := s.reopen()
	if err == nil {
		return nil
	}
	if info, statErr := s.file.Stat(); statErr == nil {
		if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Nlink > 0 {
			s.notice("audit rotation", fmt.Sprintf("the audit log was moved and cannot be opened anew, so lines go on to the moved file: %v", err))
			return nil
		}
	}
	return fmt.Errorf("it was removed: %w", err)
}

// awaitReader keeps a pipe that nobody reads from hanging the run for good.
func (s *fileSink) awaitReader() error {
	fds := []unix.PollFd{{Fd: int32(s.file.Fd()), Events: unix.POLLOUT}} //nolint:gosec // a descriptor fits
	for deadline := time.Now().Add(writeTimeout); time.Now().Before(deadline); {
		n, err := unix.Poll(fds, int(time.Until(deadline).Milliseconds())+1)
		if n > 0 || err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
	}
	return fmt.Errorf("nothing has read %s for %v", s.file.Name(), writeTimeout)
}

// takeBack removes the part of a line that fitted on a full disk, which would
// otherwise spoil the next run's first line too.
func (s *fileSink) takeBack(n int64) {
	end, err := s.file.Seek(0, io.SeekCurrent)
	if err != nil {
		return
	}
	if info, err := s.file.Stat(); err == nil && info.Size() == end {
		_ = s.file.Truncate(end - n) // the write's own error is the one to report
	}
}

func (s *fileSink) close() error { return s.file.Close() }

// appendJSON relies on the values being escaped: only quotes and backslashes are left to encode.
func appendJSON(line []byte, fields []field) []byte {
	line = append(line, '{')
	for i, f := range fields {
		if i > 0 {
			line = append(line, ',')
		}
		line = append(append(append(line, '"'), f.key...), `":`...)
		if f.number {
			line = append(line, f.value...)
			continue
		}
		line = append(line, '"')
		for _, c := range []byte(f.value) {
			if c == '"' || c == '\\' {
				line = append(line, '\\')
			}
			line = append(line, c)
		}
		line = append(line, '"')
	}
	return append(line, "}\n"...)
}
