package e2e

import (
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

// newRepositoryWithSecrets has a packed history, the tracked .env and vault/a, and the untracked .env.local.
func newRepositoryWithSecrets(b *box.Box) {
	newRepository(b, "")
	b.Outside(`set -e; export GIT_COMMITTER_DATE=2020-01-01T00:00:00; mkdir vault; echo A=1 > .env; echo secret > vault/a; git add -A; git commit -qm files
		echo 2 >> code; git commit -qam more; git gc -q; echo KEY=secret | tee .env.local >> .env`)
}

func TestCommitsThatLeaveNoTraceInTheIndexAreTold(t *testing.T) {
	const undo = "; git branch kept; git reset -q HEAD~"
	for name, c := range map[string]struct{ script, files string }{
		"a temporary index": {"export GIT_INDEX_FILE=/tmp/index; git add -A; git commit -qm x", ".env, vault/a"},
		"a reset":           {"git rm -q --cached .env; git commit -qm x" + undo, ".env"},
		"stand-ins":         {"GIT_CONFIG_NOSYSTEM=1 sh -c 'git commit -qam x'" + undo, ".env, vault/a"},
		"added":             {"git update-index --add --cacheinfo 100644,$(git hash-object -w /dev/null),.env.local; git commit -qm x" + undo, ".env.local"},
		"packed":            {"git rm -q --cached vault/a; git commit -qm x" + undo + "; git gc -q", "vault/a"},
		"a clone": {
			"git clone -q . /tmp/c; cd /tmp/c; git rm -q .env; git -c user.name=t -c user.email=t@t commit -qm x; git push -q origin HEAD:kept", ".env",
		},
	} {
		for _, grant := range committingGrants {
			t.Run(name+" "+grant, func(t *testing.T) {
				b := box.New(t)
				newRepositoryWithSecrets(b)
				r := b.Sh("--quiet --hide vault "+grant, "set -e; "+c.script+"; git rev-list -1 --all --grep=^x")
				r.Exits(0).Says("deletes the hidden " + c.files + "; check " + r.Stdout[:min(12, len(r.Stdout))] + " before")
			})
		}
	}
}

func TestEverydayCommitsRaiseNoAlarm(t *testing.T) {
	const script = `set -e; git commit -qm staged; echo 3 >> code; git commit -qm path code; git commit -q --amend -am amended
		git checkout -qb side HEAD~; echo 1 > new; git stash -qu; git stash pop >/dev/null; git add -A; git commit -qm new
		git rebase -q main; git checkout -q main; git merge -q --no-ff -m merge side; git gc -q; git diff --name-only start`
	for _, grant := range committingGrants {
		t.Run(grant, func(t *testing.T) {
			box.Each(t, func(t *testing.T, b *box.Box) {
				newRepositoryWithSecrets(b)
				b.Outside("git tag start; echo staged >> vault/a; git add vault/a")
				if b.Caller == box.Sudo {
					b.Outside("chown -R --reference=. .")
				}
				r := b.Sh("--hide vault "+grant, script).Prints("code\nnew\nvault/a\n")
				if strings.Contains(r.Stderr, "before you push") {
					t.Errorf("the command changed nothing hidden\n%s", r)
				}
			})
		})
	}
}
