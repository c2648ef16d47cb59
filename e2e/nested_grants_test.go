package e2e

import (
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

func TestPolicyInAnInnerGrantCannotBeMovedAway(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		const policy, flags = "allow = 'api.internal'\n", "--rw . --rw jobs/one --config jobs/one/p.toml"
		b.Write("jobs/one/p.toml", policy)
		b.Sh(flags, "touch jobs/new jobs/one/new").Prints("")
		b.Refused(flags, "mv jobs old && mkdir -p jobs/one && echo \"allow = '*:443'\" > jobs/one/p.toml")
		if got := b.Read("jobs/one/p.toml"); got != policy {
			t.Errorf("the policy is now %q", got)
		}
	})
}

func TestRepositoryShownElsewhereIsReadOnlyInAWritableGrant(t *testing.T) {
	box.Each(t, func(_ *testing.T, b *box.Box) {
		const flags = "--rw . --ro repo:/src"
		b.Write("repo/.git/config", "")
		b.Sh(flags, "touch new").Prints("")
		b.Refused(flags, "touch repo/new")
		b.Refused(flags, "touch repo/.git/new")
	})
}
