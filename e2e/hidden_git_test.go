package e2e

import (
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

// newRepository makes the working directory a repository with the file "code" in its first commit.
func newRepository(b *box.Box, options string) {
	b.Need("git")
	b.Env = append(b.Env, "GIT_CONFIG_GLOBAL=/dev/null")
	b.Outside("set -e; git init -q -b main " + options + `
		git config user.name t; git config user.email t@site.test
		echo 1 > code; git add code; git commit -qm first`)
}

var committingGrants = []string{"--rw .", "--overlay .", "--rw .:/app --workdir /app"}

func TestUntrackedHiddenFileStaysOutOfGit(t *testing.T) {
	const script = `set -e; echo 2 >> code; echo new > new
		git stash -qu; git status --porcelain; git stash pop -q; git clean -fdqe 'new*'
		git add -A; git commit -qm second; git ls-files ':!new*'`
	for _, grant := range committingGrants {
		t.Run(grant, func(t *testing.T) {
			b := box.New(t)
			newRepository(b, "")
			b.Write(".env", "KEY=secret\n")
			b.Write("odd [1] #dir/a \"b\".pem", "secret\n")
			flags := grant + " --hide **/*.pem"
			if r := b.Sh(flags, script).Prints("code\n"); strings.Contains(r.Stderr, "hidden") {
				t.Errorf("nothing hidden was touched\n%s", r)
			}
			b.Refused(flags, "git add -f .env")
			b.Outside("test -z \"$(git ls-files .env 'odd*')\" && grep -q secret .env odd*/*")
		})
	}
}

func TestHiddenFileStaysOutOfGitWhereverTheRepositoryIs(t *testing.T) {
	const commit = "git add -A && git -c user.name=t -c user.email=t@t commit -qm x && git ls-files"
	for name, c := range map[string]struct{ outside, flags, script, want string }{
		"above the working directory": {"mkdir app; echo secret > app/.env; touch app/f", "--rw . --workdir app", commit, "f\n"},
		"nested":                      {"git init -q n; echo secret > n/.env; touch n/f", "--rw . --hide **/.env", "cd n; " + commit, "f\n"},
		"a linked worktree":           {"git worktree add -q ../w; echo secret > ../w/.env; touch ../w/f", "--rw ../w --rw .git --workdir ../w", commit, "code\nf\n"},
		"a submodule": {
			"git clone -q . ../s; git -c protocol.file.allow=always submodule -q add \"$PWD/../s\" s; echo secret > s/.env; touch s/f",
			"--rw . --workdir s", commit, "code\nf\n",
		},
		"made inside":           {"rm -rf .git; echo secret > .env", "--rw .", "git init -q; " + commit, "code\n"},
		"another one inside":    {"echo secret > .env", "--rw .", "git init -q /tmp/r; cd /tmp/r; echo mine > .env; " + commit, ".env\n"},
		"own excludes file":     {"echo secret > .env; touch f g; echo g > .git/mine; git config core.excludesFile .git/mine", "--rw .", commit, "code\nf\n"},
		"default excludes file": {"echo secret > .env; touch f g; echo g > ../i", "--rw . --ro ../i:/home/sandbox/.config/git/ignore", commit, "code\nf\n"},
		"own system settings":   {"echo secret > .env; touch f; printf '[a]\nb=c\n' > ../c", "--rw . --ro ../c:/etc/gitconfig", "git config a.b; " + commit, "c\ncode\nf\n"},
	} {
		t.Run(name, func(t *testing.T) {
			b := box.New(t)
			newRepository(b, "")
			b.Outside("set -e; " + c.outside)
			b.Sh(c.flags, c.script).Prints(c.want).Silent()
		})
	}
}

func TestTrackedHiddenFilesSurviveCommits(t *testing.T) {
	const script = `set -e; grep -rs --exclude-dir=.git secret . || true
		echo 2 >> code; git stash -q; git stash pop -q; git commit -qam second
		echo 3 >> code; git add -A; git commit -qm third; git reset -q --hard HEAD~; git checkout -qb other
		git status --porcelain; git diff --name-status first`
	for _, grant := range committingGrants {
		for name, prepare := range map[string]string{"sha1": ":", "sha256": "git update-index --index-version 4"} {
			t.Run(grant+" "+name, func(t *testing.T) {
				box.Each(t, func(_ *testing.T, b *box.Box) {
					newRepository(b, "--object-format="+name)
					b.Outside(`set -e; mkdir -p vault/deep; echo A=1 > .env; echo secret | tee key vault/a > vault/deep/b; chmod +x vault/a
						git add -A; git commit -qm files; git tag first; echo KEY=secret >> .env; ` + prepare)
					if b.Caller == box.Sudo {
						b.Outside("chown -R --reference=. .")
					}
					r := b.Sh(grant+" --hide key --hide vault", script).Prints("M\tcode\n")
					if strings.Contains(r.Stderr, "git's index") {
						t.Errorf("nothing hidden was changed\n%s", r)
					}
					b.Outside("git status --porcelain").Prints(" M .env\n")
				})
			})
		}
	}
}

func TestChangesToHiddenFilesInTheIndexAreTold(t *testing.T) {
	for _, grant := range committingGrants {
		t.Run(grant, func(t *testing.T) {
			b := box.New(t)
			newRepository(b, "")
			b.Outside("echo A=1 > .env; git add .env; git commit -qm env; echo KEY=secret >> .env")
			// --quiet is for refusals. It does not cover damage.
			b.Sh("--quiet "+grant, "git rm -q --cached .env").Prints("").Says("removed the hidden .env")
			b.Outside("git reset -q")
			b.Sh("--quiet "+grant, "GIT_CONFIG_NOSYSTEM=1 git commit -qam x").Exits(125).Says("blank stand-in for the hidden .env")
		})
	}
	b := box.New(t)
	newRepository(b, "")
	b.Outside("echo KEY=secret > .env; git add -N .env")
	b.Sh("--rw .", "git commit -qam x").Exits(125).Says("blank stand-in for the hidden .env")
	b.Outside("git update-index --split-index")
	b.Sh("--rw .", "echo 2 > code; git commit -qam x").Prints("").Says("cannot be checked")
}

func TestCommittedEnvFileIsNoSecret(t *testing.T) {
	for _, format := range []string{"sha1", "sha256"} {
		t.Run(format, func(t *testing.T) {
			b := box.New(t)
			newRepository(b, "--object-format="+format)
			b.Outside("echo A=1 > .env.test; git add .env.test; git commit -qm env; echo KEY=secret > .env")
			const read = "cat .env .env.test 2>/dev/null; true"
			for _, grant := range append(committingGrants, "") {
				b.Sh(grant, read).Prints("A=1\n")
				for _, hidden := range []string{".env.test", ".env.*", ".git", ".git/index"} {
					if r := b.Sh(grant+" --hide "+hidden, read); r.Code != 0 || strings.TrimSpace(r.Stdout) != "" {
						t.Error(r)
					}
				}
			}
			b.Sh("--rw .", "echo A=2 > .env.test; git commit -qam edit").Prints("").Silent()

			// An entry that the command wrote, even one with the file's true size and times, reveals nothing.
			b.Outside("echo KEY=public > ../guess")
			b.Sh("--rw . --ro ../guess", "git update-index --add --cacheinfo 100644,$(git hash-object -w ../guess),.env").Says("added the hidden .env")
			b.Sh("--rw .", "git update-index --assume-unchanged .env; cat .env").Prints("")
			b.Sh("--rw .", "rm .git/index; mkfifo .git/index").Says("cannot be checked")
			b.Sh("--rw .", read).Prints("")
		})
	}
}

func TestWorktreesOutOfSightSurvivePruning(t *testing.T) {
	const prune = "git worktree prune -v; git -c gc.worktreePruneExpire=now gc -q; ls $(git rev-parse --git-common-dir)/worktrees"
	for _, flags := range []string{"--rw .", "--rw .:/app --workdir /app", "--rw . --hide near", "--rw .git --rw near --workdir near"} {
		t.Run(flags, func(t *testing.T) {
			b := box.New(t)
			newRepository(b, "")
			b.Outside(`set -e; for w in ../far near ../gone; do git worktree add -q $w; done; rm -r ../gone
				cd ../far; git checkout -q --detach; git commit -q --allow-empty -m detached; echo staged > code; git add code`)
			b.Sh(flags, "exec 2>/tmp/errors; "+prune+"; grep -v worktrees/gone /tmp/errors; true").Prints("far\nnear\n").Silent()
			b.Sh(flags, "git worktree remove --force far; git worktree repair; true")
			b.Outside("git -C near status --porcelain; cd ../far; git log -1 --format=%s; git show :code").Prints("detached\nstaged\n")
		})
	}
	b := box.New(t)
	newRepository(b, "")
	b.Outside("git worktree add -q ../far; git worktree add -q near; git clone -q --bare . ../bare; git -C ../bare worktree add -q ../tree")
	b.Sh("--rw .", `set -e; git worktree add -q /tmp/new; git -C /tmp/new commit -q --allow-empty -m new; git worktree remove /tmp/new
		git -C near commit -q --allow-empty -m near; git log --no-walk=unsorted --format=%s new near --`).Prints("new\nnear\n").Silent()
	b.Sh("--rw ../bare --workdir ../bare", "git worktree prune; ls worktrees").Prints("tree\n")
}
