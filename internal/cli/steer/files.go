package steer

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"github.com/egressbox/egressbox/internal/cli/control"
)

// entriesPerEvent fit a message even if each has the longest name, in JSON's longest spelling.
const entriesPerEvent = 1000

func opened(file *os.File, err error) (control.Reply, error) {
	if err != nil {
		return fileError(err)
	}
	return control.Reply{Files: []*os.File{file}}, nil
}

// fileError leaves out the path, which the client knows.
func fileError(err error) (control.Reply, error) {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = failed.Err
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	return control.Reply{Errno: int(errno)}, err
}

func (s *Steerer) list(conn *control.Conn, path string) (control.Reply, error) {
	found, err := s.session.ReadDir(path)
	if err != nil {
		return fileError(err)
	}
	for batch := range slices.Chunk(found, entriesPerEvent) {
		event := control.Reply{Event: control.EventEntries}
		for _, entry := range batch {
			event.Entries = append(event.Entries, control.Entry{
				Name: control.Bytes(entry.Name), Kind: kindOf(entry.Mode), Size: entry.Size, Mode: uint32(entry.Mode.Perm()),
				Modified: float64(entry.Modified.Unix()) + float64(entry.Modified.Nanosecond())/1e9,
			})
		}
		if err := conn.Send(event); err != nil {
			return control.Reply{}, err
		}
	}
	return control.Reply{}, nil
}

func kindOf(mode fs.FileMode) string {
	switch {
	case mode.IsRegular():
		return "file"
	case mode.IsDir():
		return "directory"
	case mode&fs.ModeSymlink != 0:
		return "symlink"
	}
	return "other"
}
