package sandbox

import (
	"errors"
	"fmt"
	"strings"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/base/plan"
	"github.com/egressbox/egressbox/internal/images"
)

// maxChangedNamed keeps a warning about a busy session to a line.
const maxChangedNamed = 5

// SnapshotOptions are the settings of Session.Snapshot.
type SnapshotOptions struct {
	// Replace lets the snapshot take the tag of an older one that is not in use.
	Replace bool
}

// A Snapshot says what Session.Snapshot has kept.
type Snapshot struct {
	// Size is the bytes that it takes on disk.
	Size int64
	// Warning, if set, names files that commands changed while they were copied, and generated ones whose changes were left out.
	Warning string
}

// Snapshot keeps the session's private files under tag: those in its private directories, its overlays
// and a writable image. A policy's From then starts any number of independent sandboxes with them.
//
// It keeps no process, nothing of the policy, and nothing under a writable grant. The commands run on meanwhile.
func (s *Session) Snapshot(tag string, opts SnapshotOptions) (Snapshot, error) {
	if !s.admitSnapshot() {
		return Snapshot{}, ErrEnded
	}
	defer s.running.Done()
	captured, err := s.keep(tag, opts.Replace)
	if err != nil {
		return Snapshot{}, err
	}
	s.recorder.Record(Event{Event: audit.Snapshot, Snapshot: tag})
	var warnings []string
	warn := func(format string, paths []string) {
		if len(paths) > 0 {
			warnings = append(warnings, fmt.Sprintf(format, tag, strings.Join(paths[:min(len(paths), maxChangedNamed)], ", ")))
		}
	}
	warn("commands changed files while they were copied, so snapshot %s may hold a mix of old and new: %s", captured.Changed)
	warn("snapshot %s lacks the changes to files that are generated for each run: %s", captured.Dropped)
	return Snapshot{Size: captured.Size, Warning: strings.Join(warnings, "; ")}, nil
}

// admitSnapshot makes the session's end wait for a snapshot, which needs its log and its image.
func (s *Session) admitSnapshot() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ended {
		s.running.Add(1)
	}
	return !s.ended
}

func (s *Session) keep(tag string, replace bool) (captured plan.Captured, err error) {
	store, err := images.Open()
	if err != nil {
		return captured, err
	}
	if err := store.CheckFree(tag, replace); err != nil {
		return captured, err
	}
	draft, err := store.NewDraft()
	if err != nil {
		return captured, err
	}
	if captured, err = s.capture(store, draft); err == nil {
		err = s.stored.Keep(store, draft, tag, captured, replace)
	}
	return captured, errors.Join(err, draft.Discard())
}

func (s *Session) capture(store *images.Store, draft *images.Draft) (plan.Captured, error) {
	capture, err := s.stored.Capture(store, draft)
	if err != nil {
		return plan.Captured{}, err
	}
	// The run's certificate is in the image's own bundle, which a command may have added to.
	if authority := s.network.Authority(); authority != nil {
		capture.Without = map[string][]byte{}
		for path := range s.inputs.generated {
			capture.Without[path] = authority
		}
	}
	return s.box.Capture(capture)
}
