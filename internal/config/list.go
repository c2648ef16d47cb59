package config

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/egressbox/egressbox/policy"
)

// longList rules take some milliseconds to parse, which is worth sharing out.
const longList = 4096

// allowAll applies a long list of allow rules, parsed on every processor. For any other values, or
// if one is wrong, it changes nothing and reports false: taking them in turn then finds the first error.
func (b *build) allowAll(values []policy.Value) bool {
	if len(values) < longList || len(b.config.Allow)+len(b.config.Deny)+len(values) > policy.MaxRules {
		return false
	}
	all := append(slices.Clip(b.config.Allow), make([]policy.Rule, len(values))...)
	added := all[len(b.config.Allow):]
	var failed atomic.Bool
	var parsers sync.WaitGroup
	for n, parts := 0, runtime.GOMAXPROCS(0); n < parts; n++ {
		parsers.Go(func() {
			for i := n * len(values) / parts; i < (n+1)*len(values)/parts && !failed.Load(); i++ {
				var err error
				if added[i], err = policy.ParseAllow(values[i].Text); err != nil || values[i].Key != "allow" {
					failed.Store(true)
				}
			}
		})
	}
	if parsers.Wait(); failed.Load() {
		return false
	}
	b.config.Allow = all
	for i := 0; b.Seen != nil && i < len(values); i++ {
		b.Seen(values[i])
	}
	return true
}
