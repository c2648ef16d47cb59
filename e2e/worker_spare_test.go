package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

// A worker builds a sandbox ahead of its task, which must not show in what the task finds.

func TestWorkerSeesWhatChangedWhileItBuiltTheSpare(t *testing.T) {
	b := box.New(t)
	const profile = `{"defaultAction": "SCMP_ACT_ALLOW"}`
	b.Write("../v1/version", "1\n")
	b.Write("../v2/version", "2\n")
	b.Write("../profile.json", profile)
	b.Outside("ln -s v1 ../current; mkfifo ../profile")
	c := startWorker(t, b, "--ro ../current:/data --seccomp ../profile")

	// The profile is read after the grants are resolved, so a FIFO holds the build there.
	var fifo *os.File
	lab.Eventually(t, "the worker opens the profile", func() bool {
		fifo, _ = os.OpenFile(b.Path("../profile"), os.O_WRONLY|syscall.O_NONBLOCK, 0)
		return fifo != nil
	})
	b.Outside("ln -sfn v2 ../current; mv ../profile.json ../profile")
	if _, err := fifo.WriteString(profile); err != nil {
		t.Fatal(err)
	}
	fifo.Close()
	c.prints("sh", "cat /data/version", "2\n")
}

func TestWorkerHidesASecretThatWasRotated(t *testing.T) {
	b := box.New(t)
	b.Write("keys/key", "old-"+secretValue)
	c := startWorker(t, b, "--rw . --allow api.site.test --secret KEY@api.site.test=keys/key")
	c.awaitSpare()
	b.Outside("echo " + secretValue + " > keys/new; mv keys/new keys/key")
	c.prints("sh", "cat keys/key 2>/dev/null; ls keys", "key\n")
}

func TestWorkerProtectsWhatTheHostReplaced(t *testing.T) {
	for name, c := range map[string]struct{ flags, file, replace string }{
		"audit log":       {"--rw . --audit a/log", "a/log", "mv a/log a/log.1"},
		"seccomp profile": {"--rw . --seccomp a/profile", "a/profile", "cp a/profile a/new; mv a/new a/profile"},
		"git config":      {"--rw ../work --workdir a", ".git/config", "git -C a config user.name someone"},
	} {
		t.Run(name, func(t *testing.T) {
			b := box.New(t)
			b.Need("git")
			b.Write("a/profile", `{"defaultAction": "SCMP_ACT_ALLOW"}`)
			b.Outside("git init -q a")
			worker := startWorker(t, b, c.flags)
			worker.awaitSpare()
			b.Outside(c.replace)
			got := worker.ask(workerTask{"code": "echo > other && echo wrote; echo forged >> " + c.file, "language": "sh"})
			if got.Stdout != "wrote\n" || !strings.Contains(got.Stderr, "Read-only") {
				t.Errorf("%+v", got)
			}
		})
	}
}

func TestWorkerEndsQuietlyWhenAReplyIsLeftUnread(t *testing.T) {
	b := box.New(t)
	for range 10 { // the reset races with the hangup
		c := startWorker(t, b, "--net none")
		c.send("not json")
		if _, err := c.conn.Read(make([]byte, 1)); err != nil {
			t.Fatal(err)
		}
		c.conn.Close()
		c.Wait().Exits(0).Silent()
	}
}
