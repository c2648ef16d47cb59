package pid1

import (
	"fmt"

	"github.com/egressbox/egressbox/internal/runtime/native/fakeroot"
)

// fakeRoot has init do the commands' calls of chmod that ask for one of the DroppedModeBits.
func (s *server) fakeRoot() error {
	f := &fakeroot.Server{Proc: s.proc, Bits: s.DroppedModeBits, TreeMark: TreeMark(s.Plan.Nested), GVisor: s.GVisor != nil, Warn: s.warn}
	if err := s.parent.do(f.Listen); err != nil {
		return err
	}
	go func() { s.fail(fmt.Errorf("serve --fake-root: %w", f.Serve())) }()
	return nil
}
