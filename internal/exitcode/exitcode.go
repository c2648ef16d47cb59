// Package exitcode names the exit statuses that are not the command's own.
package exitcode

import "syscall"

const (
	// Blocked means that the command exited 0 under --fail-on-block, and something was refused.
	Blocked = 123
	// Timeout means that the run was ended at its time limit.
	Timeout = 124
	// Failed means that egressbox itself failed or was misused.
	Failed = 125
	// NotExecutable and NotFound mean that the command could not be started, as in a shell.
	NotExecutable = 126
	NotFound      = 127
)

// Signalled returns the status of a process that a signal ended.
func Signalled(signal syscall.Signal) int { return 128 + int(signal) }

// NotStarted reports whether status says that the command could not be started.
func NotStarted(status int) bool { return status == NotExecutable || status == NotFound }
