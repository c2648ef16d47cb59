package sandbox

import (
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/egressbox/egressbox/internal/runtime"
)

// An Entry is a name in a directory. It describes a symlink itself, and not where that leads.
type Entry struct {
	Name     string
	Mode     fs.FileMode
	Size     int64
	Modified time.Time
}

// Open opens a regular file for reading. The path and every symlink on it resolve inside, with a command's
// rights, and a relative path starts from the policy's working directory. The error is an *fs.PathError.
//
// A command may change the file meanwhile, and chooses its size: bound what you read.
func (s *Session) Open(path string) (*os.File, error) {
	file, _, err := s.open("open", path, runtime.Read)
	return file, err
}

// Create is Open for writing. It empties the file, or creates it and the directories above it.
func (s *Session) Create(path string) (*os.File, error) {
	file, _, err := s.open("create", path, runtime.Write)
	return file, err
}

// ReadDir lists a directory of up to 100,000 entries, by name. The path resolves as for Open.
func (s *Session) ReadDir(path string) ([]Entry, error) {
	_, found, err := s.open("list", path, runtime.List)
	var entries []Entry
	for _, entry := range found {
		entries = append(entries, Entry(entry))
	}
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	return entries, err
}

func (s *Session) open(operation, path string, access runtime.Access) (*os.File, []runtime.Entry, error) {
	s.protect()
	file, entries, err := s.box.Open(path, access)
	if err != nil {
		return nil, nil, &fs.PathError{Op: operation, Path: path, Err: err}
	}
	return file, entries, nil
}
