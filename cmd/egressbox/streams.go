package main

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/policy"
)

// streamReleaser returns the function for sandbox.Options.StreamClosed. It closes
// this process's own descriptor, so that a reader sees the end and a writer gets EPIPE.
//
// It keeps what egressbox may still write to: stdout when learning, and the audit
// log. Stderr is for refusals and errors, and is given up only if it holds stdout's
// pipe open and the run is quiet.
func streamReleaser(cfg *policy.Config, learning bool) func(stream int) {
	keep := map[int]bool{
		unix.Stdout: learning || cfg.Audit == policy.AuditStdout || isAt(os.Stdout, cfg.Audit),
		unix.Stderr: !cfg.Quiet || !isAt(os.Stderr, "/proc/self/fd/1") || isAt(os.Stderr, cfg.Audit),
	}
	return func(stream int) {
		if !keep[stream] {
			replaceWithNull(stream)
		}
	}
}

// replaceWithNull closes a standard stream. Its number stays taken, or the next file to be opened would get it.
func replaceWithNull(stream int) {
	if null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0); err == nil {
		_ = unix.Dup3(int(null.Fd()), stream, 0)
		_ = null.Close()
	}
}

// isAt reports whether path leads to file.
func isAt(file *os.File, path string) bool {
	there, pathErr := os.Stat(path)
	info, fileErr := file.Stat()
	return pathErr == nil && fileErr == nil && os.SameFile(there, info)
}
