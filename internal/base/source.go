package base

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/egressbox/egressbox/internal/base/layout"
	"github.com/egressbox/egressbox/internal/host/grants"
	"github.com/egressbox/egressbox/internal/images"
	"github.com/egressbox/egressbox/internal/pathspec"
	"github.com/egressbox/egressbox/policy"
)

// CheckImagePath makes sure that no planted symlink leads to cfg.Image (promise 11: only the operator grants).
func CheckImagePath(cfg *policy.Config) error {
	kind, name := pathspec.ImagePath(cfg.Image)
	if kind == "" {
		return nil
	}
	granted, err := grants.Preview(cfg)
	if err != nil {
		return err
	}
	path, err := granted.ResolveToShow(name)
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist): // whoever opens it says more
		return fmt.Errorf("--image %s: %w", cfg.Image, err)
	case kind == pathspec.Directory && path.Real == "/":
		return fmt.Errorf("--image %s: the host's whole root cannot be shown; without --image, its system directories are", cfg.Image)
	}
	return nil
}

// previewStored adds to a request what can be known of its image and snapshot without holding, fetching or creating anything.
func previewStored(cfg *policy.Config, cached *images.Image, request *layout.Request) error {
	if err := CheckImagePath(cfg); err != nil {
		return err
	}
	if cached != nil {
		request.Image = (&Stored{image: cached}).Files()
	} else if cfg.Image != "" {
		request.Image = &layout.Image{}
	}
	if cfg.From == "" {
		return nil
	}
	store, err := images.OpenExisting()
	if err != nil {
		return err
	}
	stored := &Stored{}
	if stored.snapshot, err = store.Snapshot(cfg.From); err != nil {
		return err
	}
	defer stored.Close()
	if stored.image = stored.snapshot.Image; stored.image == nil && pathspec.HasRoot(cfg.Overlay) {
		return errNoRootToOverlay(cfg.From)
	}
	request.Image, request.Snapshot = stored.Files(), stored.parts()
	return nil
}
