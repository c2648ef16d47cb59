package sandbox

import (
	"errors"
	"slices"
	"sync"
	"syscall"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/exitcode"
	"github.com/egressbox/egressbox/internal/runtime"
)

const (
	outputAbandoned = "the rest of the command's output was dropped, as nothing was reading it"
	outputDropped   = "a process that a command left running has written to that command's output, which nothing reads any more; " +
		"redirect its output to a file"
	// maxFindings bounds the memory of what was told. Past it, a finding may be told again.
	maxFindings = 1024
)

var errSpoiled = errors.New("git's index holds a blank stand-in for a hidden file")

// findings are what a session has told of limits and hidden files. It looks for those at each
// command's end and at its own, and tells each once.
type findings struct {
	mu   sync.Mutex
	told map[string]bool
	// spoiled counts the times that a stand-in's content was newly found in git's index.
	spoiled int
}

// isNew must be called with mu held.
func (f *findings) isNew(finding string) bool {
	if f.told[finding] {
		return false
	}
	if f.told == nil || len(f.told) == maxFindings {
		f.told = map[string]bool{}
	}
	f.told[finding] = true
	return true
}

func (f *findings) spoilings() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.spoiled
}

// tellHiddenUse says what the commands have done with hidden files. A success that left a
// stand-in's content in git is none, since a script would go on to push it; see spoilings.
func (s *Session) tellHiddenUse() {
	f := &s.findings
	f.mu.Lock()
	defer f.mu.Unlock()
	use := s.box.HiddenUse()
	for _, line := range use.Warnings {
		if !f.isNew(line) {
			continue
		}
		s.recorder.Warn(line)
		if slices.Contains(use.Spoiled, line) {
			f.spoiled++
		}
	}
}

// tellLimits logs the limits that were hit, and returns the one that ends the session, if any does.
func (s *Session) tellLimits() (fatal string) {
	for _, hit := range s.box.Hits() {
		if hit.Fatal && fatal == "" {
			fatal = hit.Limit
		}
		s.findings.mu.Lock()
		isNew := s.findings.isNew(hit.Limit)
		s.findings.mu.Unlock()
		if isNew {
			s.recorder.Record(Event{Event: audit.Limit, Limit: hit.Limit, Reason: hit.Message})
		}
	}
	return fatal
}

// tellWhyFailed names what the sandbox withheld from a command that has failed.
func (s *Session) tellWhyFailed(exit runtime.Exit) {
	// Hints are about hidden files and closed ports, which do not explain a stop.
	stopped := slices.ContainsFunc([]syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGKILL}, func(signal syscall.Signal) bool {
		return exit.Code == exitcode.Signalled(signal)
	})
	if exit.Code != 0 && !stopped {
		for _, hint := range slices.Concat(s.box.Hints(), s.network.Hints()) {
			s.recorder.Notice(hint, hint)
		}
	}
	if exit.Message != "" {
		s.recorder.Warn(exit.Message)
	}
}
