package sandbox

import (
	"sync/atomic"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/policy"
)

// askTool is the tools.Asker: it runs a tool in a sandbox of its own, to learn which name it looks for.
func askTool(cfg *policy.Config, programs []string) (refused string, succeeded bool, err error) {
	var box *Sandbox
	var first atomic.Value
	observe := func(e Event) {
		if e.Event == audit.DNS && e.Verdict == audit.Deny && !e.Routine && e.Host != "" && first.CompareAndSwap(nil, e.Host) {
			box.Kill()
		}
	}
	if box, err = New(cfg, Options{Programs: programs, Observe: observe}); err != nil {
		return "", false, err
	}
	defer box.Close()
	if err := box.Start(Command{Args: cfg.Command}); err != nil {
		return "", false, err
	}
	result, err := box.Wait()
	refused, _ = first.Load().(string)
	return refused, result.ExitCode == 0, err
}
