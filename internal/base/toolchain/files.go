package toolchain

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/host/hostfs"
)

// This file reads the host, where hostile code may have written any file.

// match returns the paths under root that fit a pattern, reached through no symlink.
func match(root, pattern string) []string {
	first, rest, deeper := strings.Cut(pattern, "/")
	names := []string{first}
	if strings.ContainsAny(first, "*[") {
		entries, _ := os.ReadDir(root)
		names = nil
		for _, entry := range entries {
			if fits, _ := filepath.Match(first, entry.Name()); fits {
				names = append(names, entry.Name())
			}
		}
	}
	var paths []string
	for _, name := range names {
		path := filepath.Join(root, name)
		switch info, err := os.Lstat(path); {
		case err != nil:
		case !deeper:
			paths = append(paths, path)
		case info.IsDir():
			paths = append(paths, match(path, rest)...)
		}
	}
	return paths
}

func isRegular(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode().IsRegular()
}

func executable(path string) bool {
	var stat unix.Stat_t
	return unix.Stat(path, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Mode&0o111 != 0
}

// interpreterOf returns the program that a script's #! line names.
func interpreterOf(script string) string {
	line, isScript := bytes.CutPrefix(head(script, maxHead), []byte("#!"))
	if !isScript {
		return ""
	}
	line, _, _ = bytes.Cut(line, []byte("\n"))
	for word := range strings.FieldsSeq(string(line)) {
		if filepath.Base(word) != "env" && !strings.HasPrefix(word, "-") && !strings.Contains(word, "=") {
			return word
		}
	}
	return ""
}

// head returns the start of a file. It never waits, be the file a planted FIFO.
func head(path string, size int) []byte {
	file, err := hostfs.Open(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	start, _ := io.ReadAll(io.NewSectionReader(file, 0, int64(size)))
	return start
}
