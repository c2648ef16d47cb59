package base

import (
	"fmt"
	"path/filepath"

	"github.com/egressbox/egressbox/internal/base/plan"
	"github.com/egressbox/egressbox/internal/images"
)

// Capture returns what a runtime needs to copy a sandbox on this base into draft.
func (s *Stored) Capture(store *images.Store, draft *images.Draft) (capture plan.Capture, err error) {
	parent := s.parts()
	capture = plan.Capture{Store: store.Path(), Inherited: parent.Parts}
	if capture.Draft, err = inStore(store, draft.Path); err == nil && s.snapshot != nil {
		capture.Parent, err = inStore(store, parent.Path)
	}
	return capture, err
}

func inStore(store *images.Store, path string) (string, error) {
	relative, err := filepath.Rel(store.Path(), path)
	if err != nil || !filepath.IsLocal(relative) {
		return "", fmt.Errorf("the session was started from another store than %s", store.Path())
	}
	return relative, nil
}

// Keep makes draft, which holds what was captured, a snapshot on the same image.
func (s *Stored) Keep(store *images.Store, draft *images.Draft, tag string, captured plan.Captured, replace bool) error {
	var parts []images.Part
	for _, part := range captured.Parts {
		parts = append(parts, images.Part{Kind: string(part.Kind), Dest: part.Dest, Dir: part.Dir})
	}
	return store.Keep(draft, tag, s.image, parts, captured.Size, replace)
}
