package e2e

import (
	"fmt"
	"net/http/cgi"
	"os"
	"path/filepath"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

// gitRoundTrip clones $1, and pushes a commit back.
const gitRoundTrip = `set -e; cd /tmp
git clone --quiet "$1" clone; cd clone; cat file
git -c user.name=t -c user.email=t@site.test commit --quiet --allow-empty -m "from inside"
git push --quiet`

// farSideRepository makes a bare repository with one commit, owned like the lab's servers.
func farSideRepository(t *testing.T) (path string, lastSubject func() string) {
	lab.Need(t, "git")
	dir := t.TempDir()
	lab.Admin(t, "sh", "-ec", `cd "$0"; export GIT_CONFIG_GLOBAL=/dev/null
git init -q first; cd first; echo content >file; git add file
git -c user.name=t -c user.email=t@site.test commit -qm first
git clone -q --bare -c http.receivepack=true . ../repo.git`, dir)
	path = filepath.Join(dir, "repo.git")
	return path, func() string { return lab.Admin(t, "git", "--git-dir", path, "log", "-1", "--format=%s") }
}

func TestProgramGitOverHTTPS(t *testing.T) {
	b := box.New(t)
	b.Need("git")
	repo, lastSubject := farSideRepository(t)
	backend := &cgi.Handler{
		Path: lab.Need(t, "git"), Args: []string{"http-backend"},
		Env: []string{"GIT_PROJECT_ROOT=" + filepath.Dir(repo), "GIT_HTTP_EXPORT_ALL=1"},
	}
	lab.HandleHTTP(t, "git.site.test", backend.ServeHTTP)
	b.Run("--allow", "git.site.test:443", "--", "sh", "-c", gitRoundTrip, "sh", "https://git.site.test/repo.git").Prints("content\n").Silent()
	if got := lastSubject(); got != "from inside\n" {
		t.Errorf("the last commit is %q", got)
	}
	b.Refused("--allow git.site.test:443", "git clone https://forbidden.test/repo.git /tmp/clone")
}

// serveSSH starts a server on spare.test that takes the new key in the box's directory. It returns the line for known_hosts.
func serveSSH(t *testing.T, b *box.Box) (knownHost string) {
	b.Need("git", "ssh", "ssh-keygen")
	b.Outside("ssh-keygen -q -t ed25519 -N '' -f key")
	b.Own("key")
	hostKey := filepath.Join(t.TempDir(), "key")
	lab.Admin(t, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", hostKey)
	if err := os.MkdirAll("/run/sshd", 0o755); err != nil { // The lab's own /run.
		t.Fatal(err)
	}
	// A second name for the server's own uid, whose first may be locked.
	lab.AppendLine(t, "/etc/passwd", fmt.Sprintf("lab-git:*:%d:%d::/:/bin/sh", os.Geteuid(), os.Getegid()))
	lab.Daemon(t, lab.Spare+":22", "sshd", "-D", "-e", "-f", "/dev/null", "-h", hostKey, "-o", "ListenAddress="+lab.Spare,
		"-o", "PidFile=none", "-o", "StrictModes=no", "-o", "AuthorizedKeysFile="+b.Path("key.pub"))
	return "spare.test " + b.Read(hostKey+".pub")
}

func TestProgramGitOverSSH(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		repo, lastSubject := farSideRepository(t)
		b.Write("known_hosts", serveSSH(t, b))
		ssh := "GIT_SSH_COMMAND=ssh -4 -o BatchMode=yes -o UserKnownHostsFile=" + b.Path("known_hosts") + " -i " + b.Path("key")
		clone := func(rule string) box.Result {
			return b.Run("--allow", rule, "--env", ssh, "--", "sh", "-c", gitRoundTrip, "sh", "lab-git@spare.test:"+repo)
		}
		clone("spare.test").Exits(128).Says("--allow spare.test:22")
		clone("spare.test:22").Prints("content\n").Silent()
		if got := lastSubject(); got != "from inside\n" {
			t.Errorf("the last commit is %q", got)
		}
	})
}
