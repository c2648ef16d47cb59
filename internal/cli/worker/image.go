package worker

import (
	"fmt"
	"slices"
	"strings"

	"github.com/egressbox/egressbox/internal/host/hostfs"
	"github.com/egressbox/egressbox/internal/images"
	"github.com/egressbox/egressbox/internal/images/pull"
	"github.com/egressbox/egressbox/internal/pathspec"
	"github.com/egressbox/egressbox/policy"
)

// imagePythonPath returns the variable that puts the image's own PYTHONPATH after the working directory, if it has one.
func imagePythonPath(cfg *policy.Config) (env []string, err error) {
	image, err := pull.Peek(cfg.Image, cfg.From)
	for _, setting := range slices.Backward(image.Config.Env) {
		if path, found := strings.CutPrefix(setting, "PYTHONPATH="); found && path != "" {
			return []string{"PYTHONPATH=.:" + path}, nil
		}
	}
	return nil, err
}

// checkSparesImages refuses a request's scratch directory through which a task could change the root of later ones.
func checkSparesImages(scratch string, cfg *policy.Config) error {
	if store, err := images.Dir(); err == nil {
		if path, _ := hostfs.Resolve(store); hostfs.Within(scratch, path.Real) {
			return fmt.Errorf("scratch %q is in the image store; name a directory of its own, like %s", scratch, defaultScratch)
		}
	}
	if _, name := pathspec.ImagePath(cfg.Image); name != "" {
		if path, _ := hostfs.Resolve(name); hostfs.Within(scratch, path.Real) || hostfs.Within(path.Real, scratch) {
			return fmt.Errorf("scratch %q holds the worker's image, or a part of it; name another directory", scratch)
		}
	}
	return nil
}
