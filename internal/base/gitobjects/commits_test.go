package gitobjects

import (
	"crypto"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// history has 30 commits. Its trees and messages are alike, so that a pack holds them as deltas.
const history = `git config user.name t; git config user.email t@site.test; mkdir -p a/b; touch $(seq -f a/b/filler%g 50) $(seq 50)
	for n in $(seq 30); do
		case $((n % 5)) in
		0) echo $n > key ;; 1) echo $n > a/b/$n ;; 2) rm -f key; echo $n > a/other ;; 3) rm a/b/$((n - 2)) ;; 4) echo $n > keys ;;
		esac
		git add -A; git commit -qm "$(seq 100) $n"
	done`

func shell(t *testing.T, dir, script string) string {
	t.Helper()
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("needs git")
	}
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

func TestChangesAgreeWithGit(t *testing.T) {
	for format, hash := range map[string]crypto.Hash{"sha1": crypto.SHA1, "sha256": crypto.SHA256} {
		dir, start := t.TempDir(), time.Now().Add(-time.Second)
		shell(t, dir, "git init -q --object-format="+format+"; "+history)
		want := map[string]string{}
		commit := ""
		for line := range strings.Lines(shell(t, dir, "git log --format=%H --raw --no-abbrev --no-renames -- key a/b")) {
			if fields := strings.Fields(line); len(fields) == 1 {
				commit = fields[0]
			} else if len(fields) == 6 {
				want[commit+" "+fields[5]] = strings.TrimLeft(fields[3], "0")
			}
		}
		for _, pack := range []string{":", "git gc -q", "git -c repack.useDeltaBaseOffset=false repack -qadf"} {
			shell(t, dir, pack)
			store := New(unix.AT_FDCWD, []string{dir + "/absent", dir + "/.git/objects"}, hash)
			commits, err := store.CommitsSince(start)
			if err != nil || len(commits) != 30 {
				t.Fatalf("%s, %s: %d commits, %v", format, pack, len(commits), err)
			}
			got := map[string]string{}
			for _, commit := range commits {
				changes, err := store.Changes(commit, NewPaths([]string{"key", "a/b/"}))
				if err != nil {
					t.Fatal(err)
				}
				for name, id := range changes {
					got[commit.Name+" "+name] = strings.TrimLeft(hex.EncodeToString([]byte(id)), "0")
				}
			}
			if !maps.Equal(got, want) {
				t.Errorf("%s, %s:\n got %v\nwant %v", format, pack, got, want)
			}
			if later, err := New(unix.AT_FDCWD, store.paths, hash).CommitsSince(time.Now().Add(time.Second)); len(later) > 0 || err != nil {
				t.Errorf("old commits were taken for new: %v, %v", later, err)
			}
		}
	}
}

func TestDamagedPacksEndInAnAnswerOrAnError(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, "git init -q; "+history+"; git gc -q; chmod u+w .git/objects/pack/*")
	files, _ := filepath.Glob(dir + "/.git/objects/pack/pack-*")
	refused := 0
	for _, file := range files {
		good, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for at := 0; at < len(good); at += len(good)/40 + 1 {
			if err := os.WriteFile(file, fmt.Appendf(nil, "%s\xff%s", good[:at], good[at+1:]), 0o600); err != nil {
				t.Fatal(err)
			}
			store := New(unix.AT_FDCWD, []string{dir + "/.git/objects"}, crypto.SHA1)
			commits, _ := store.CommitsSince(time.Time{})
			for _, commit := range commits {
				if _, err := store.Changes(commit, NewPaths([]string{"a/b/"})); err != nil {
					refused++
					break
				}
			}
		}
		if err := os.WriteFile(file, good, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if refused == 0 {
		t.Error("no damage was noticed")
	}
}

func TestPaddingCountsAsWork(t *testing.T) {
	objects := t.TempDir()
	emptyBlocks := "\x78\x01" + strings.Repeat("\x00\x00\x00\xff\xff", 100_000)
	if err := errors.Join(os.Mkdir(objects+"/ab", 0o700), os.WriteFile(objects+"/ab/"+strings.Repeat("c", 38), []byte(emptyBlocks), 0o600)); err != nil {
		t.Fatal(err)
	}
	store := New(unix.AT_FDCWD, []string{objects}, crypto.SHA1)
	store.work = maxWork - 10*fileCost
	if _, err := store.CommitsSince(time.Time{}); !errors.Is(err, errTooLarge) {
		t.Errorf("got %v, want %v", err, errTooLarge)
	}
}
