package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/exitcode"
	"github.com/egressbox/egressbox/internal/host/hostfs"
	"github.com/egressbox/egressbox/sandbox"
)

// A resultFile is the descriptor of --result-fd. Without the flag it is nil,
// and its methods do nothing.
type resultFile struct{ file *os.File }

func openResult(fd int) (*resultFile, error) {
	if fd == -1 {
		return nil, nil
	}
	file, err := hostfs.Inherited(fd)
	if err != nil {
		return nil, fmt.Errorf("--result-fd: %w", err)
	}
	if fd > unix.Stderr {
		_ = unix.Close(fd) // or init would inherit it, and delay the reader's end of file
	}
	return &resultFile{file}, nil
}

// endWithReader kills the command if the program that waits for the result dies.
func (r *resultFile) endWithReader(box *sandbox.Sandbox) {
	if r == nil {
		return
	}
	go func() {
		fds := []unix.PollFd{{Fd: int32(r.file.Fd())}}
		for {
			if _, err := unix.Poll(fds, -1); !errors.Is(err, unix.EINTR) {
				box.Kill()
				return
			}
		}
	}()
}

func (r *resultFile) write(result sandbox.Result, failure error) {
	if r == nil {
		return
	}
	report := struct {
		ExitCode int              `json:"exit_code"`
		Blocked  []string         `json:"blocked"`
		Limit    string           `json:"limit"`
		Error    string           `json:"error"`
		Changes  []sandbox.Change `json:"changes"`
	}{result.ExitCode, append([]string{}, result.Blocked...), result.Limit, "", append([]sandbox.Change{}, result.Changes...)}
	if failure != nil {
		report.ExitCode, report.Error = exitcode.Failed, failure.Error()
	}
	if err := json.NewEncoder(r.file).Encode(report); err != nil && !errors.Is(err, unix.EPIPE) {
		say("--result-fd: %v", err)
	}
}
