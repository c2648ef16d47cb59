package e2e

import (
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

func TestHiddenFileCanBeCopiedAndItsReaderIsTold(t *testing.T) {
	box.Each(t, func(_ *testing.T, b *box.Box) {
		b.Write(".env", "KEY=secret\n")
		b.Sh("--rw .", "ls -A; touch new").Prints(".env\n").Silent()
		b.Sh("--rw .", "cat .env").Prints("").Says("stand-in", "add --ro .env")
		b.Sh("--rw .", "cp -r . /tmp/copy && tar c . | tar xC /tmp && cat /tmp/copy/.env /tmp/.env").Prints("")
		b.Refused("--rw .", "sh -c 'echo A=1 >> .env'")
		b.Sh("--rw . --quiet", "chmod u+w .env; echo A=1 >> .env").Says("was not kept")
		b.Outside("cat .env").Prints("KEY=secret\n")

		// The kernel drops the mount when an editor saves by rename.
		p := b.StartSh("--rw .", "echo ready; read _")
		p.WaitFor("ready\n")
		b.Outside("echo KEY=new > next && mv next .env")
		p.Send("\n")
		p.Wait().Exits(0).Says("the host replaced the hidden")
	})
}

// Vite restarts at each event on .env. A stand-in that is /dev/null has one whenever any process writes there.
func TestStandInWakesNoWatcher(t *testing.T) {
	b := box.New(t)
	b.Write(".env", "KEY=secret\n")
	b.Py("--rw .", `
import ctypes, os
libc = ctypes.CDLL(None)
events = libc.inotify_init1(os.O_NONBLOCK)
MODIFY, ATTRIB = 2, 4
assert libc.inotify_add_watch(events, b'.env', MODIFY | ATTRIB) > 0
os.write(os.open('/dev/null', os.O_WRONLY), b'x')
open('.env').read()
try: print(os.read(events, 99))
except BlockingIOError: print('quiet')`).Prints("quiet\n")
}

func TestHideByPattern(t *testing.T) {
	const readable = "grep -rls secret . | sort"
	box.Each(t, func(_ *testing.T, b *box.Box) {
		for _, name := range []string{"a/b/.env", "a/key.pem", "top.pem", "a/notes", "[a]/key.pem"} {
			b.Write(name, "secret\n")
		}
		for _, grant := range []string{"", "--rw .", "--overlay ."} {
			b.Sh(grant+" --hide **/.env --hide **/*.{pem,key} --hide none/*.x", readable).Prints("./a/notes\n")
		}
		b.Sh("--hide *.pem --hide ?/*/.env", readable).Prints("./[a]/key.pem\n./a/key.pem\n./a/notes\n")
		b.Sh("--hide [a]/key.pem --hide a/b", readable).Prints("./a/key.pem\n./a/notes\n./top.pem\n")
		b.Sh("--config "+b.Write("[a]/p.toml", `hide = ["*.pem", "../a/**"]`), readable).Prints("./top.pem\n")
		b.Sh("--config "+b.Write("[a]/q.toml", `hide = ["absent"]`), "echo ran").Misuse("no such file")
		b.Sh("--hide a/[b", "echo ran").Misuse("close each [")
		b.Sh("", "head -c1 /dev/urandom | wc -c").Prints("1\n")
		b.Refused("--hide /dev/*random", "head -c1 /dev/urandom")
	})
}

// Each case is what one run leaves behind. The next must start, and must not find the secret.
func TestLeftoversUnhideNothingAndStopNoRun(t *testing.T) {
	const flags = "--rw . --tmp-size 1M --hide **/*.pem"
	for name, c := range map[string]struct{ plant, says string }{
		"empty dotenv files":      {"seq -f .env.%g 20000 | xargs touch", ""},
		"dotenv files":            {"for i in $(seq 5000); do echo x > .env.$i; done", ""},
		"too many dotenv files":   {"for i in $(seq 10001); do echo x > .env.$i; done", "too many .env files"},
		"too many matches":        {"cd keys; seq -f %g.pem 10001 | xargs touch", "too many matches"},
		"matches far down":        {"for i in $(seq 120); do d=d$i/$(seq -s/ 90); mkdir -p $d; touch $d/a.pem; done", "too many matches"},
		"links that lead far":     {"for i in $(seq 30); do d=d$i/$(seq -s/ 90); mkdir -p $d; echo x > $d/a; ln -s $d/a .env.$i; done", "too many .env files"},
		"many links":              {"for i in $(seq 500); do echo x > $i; ln -s $i .env.$i; done; ln -s .env.loop .env.loop", ""},
		"the pattern as a path":   {"mkdir '**'; touch '**/*.pem' '*.pem'", ""},
		"a closed directory":      {"chmod 0 keys", "cannot be searched"},
		"an unlistable directory": {"chmod 100 keys", "cannot be searched"},
		"a deep tree":             {"mkdir -p $(seq -s/ 500)", "too deep"},
		"a link to the root":      {"ln -s / root; ln -s /usr/bin/cat .env.cat; ln -s /usr/bin/cat cat.pem", ""},
		"a removed link":          {"rm .envrc; mv keys moved; mv .conf other", ""},
	} {
		t.Run(name, func(t *testing.T) {
			b := box.New(t)
			for _, name := range []string{".env", ".env.zzz", ".conf/prod", "keys/a.pem"} {
				b.Write(name, "secret\n")
			}
			b.Outside("ln -s .conf/prod .envrc")
			defer b.Outside("chmod -R u+rwx .")
			b.Sh(flags, c.plant+"; echo planted").Prints("planted\n")
			b.Sh(flags, "chmod 700 keys; grep -rhs secret .; echo ran | cat").Prints("ran\n").Says(c.says)
		})
	}
}

func TestEnvLinkIntoAClosedDirectoryStillHides(t *testing.T) {
	b := box.New(t)
	b.Write(".conf/prod", "secret\n")
	b.Outside("ln -s .conf/prod .env")
	defer b.Outside("chmod 700 .conf")
	b.Sh("--rw .", "chmod 0 .conf").Prints("")
	b.Sh("--rw .", "chmod 700 .conf; cat .conf/prod; rm .env; ls -A").Prints(".conf\n.env\n").Says("what .env links to")
}

func TestWorkerOutlivesWhatATaskLeaves(t *testing.T) {
	b := box.New(t)
	b.Write("jobs/.env", "secret\n")
	worker := startWorker(t, b, "--scratch jobs")
	for _, task := range []string{"for i in $(seq 101); do echo x > .env.$i; done", "chmod 0 .", "chmod 300 ."} {
		worker.prints("sh", task, "")
		worker.prints("sh", "cat .env; touch new; echo ran", "ran\n")
	}
	b.Mkdir("jobs/a/b")
	worker = startWorker(t, b, "--rw jobs --workdir jobs/a/b")
	for _, task := range []string{"cd ../..; mv a c; rm -r a", "chmod 0 .."} {
		worker.prints("sh", "exec 2>/dev/null; "+task+"; true", "")
		worker.prints("sh", "echo ran", "ran\n")
	}
}

func TestWorkerHidesWhatBecameASecretWhileItWaited(t *testing.T) {
	for name, c := range map[string]struct{ flags, change string }{
		"a committed file that is edited": {"--rw .", "echo secret >> .env"},
		"a new match of a pattern":        {"--rw . --hide **/*.pem", "echo secret > a/b/key.pem"},
	} {
		t.Run(name, func(t *testing.T) {
			b := box.New(t)
			newRepository(b, "")
			b.Outside("mkdir -p a/b; echo A=1 > .env; git add .env")
			worker := startWorker(t, b, c.flags)
			worker.awaitSpare()
			b.Outside(c.change)
			worker.prints("sh", "grep -rhs secret .env a; echo ran", "ran\n")
		})
	}
}

func TestCheckWarnsOfVisibleCredentials(t *testing.T) {
	b := box.New(t)
	const key = "-----BEGIN PRIVATE KEY-----\n"
	visible := map[string]string{
		"apps/web/.env": "A=1", "deploy/id_ed25519": key, "tls/server.pem": key, ".npmrc": "//site.test/:_authToken=x",
		".git/config": "url = https://me:x@site.test/r", "../data/.netrc": "password x",
	}
	harmless := map[string]string{
		".env": "hidden already", "apps/.env.example": "A=", "tls/ca.pem": "-----BEGIN CERTIFICATE-----", "apps/.npmrc": "fund=false",
		"node_modules/x/test.key": key, "../elsewhere/id_rsa": key,
	}
	for _, files := range []map[string]string{visible, harmless} {
		for name, content := range files {
			b.Write(name, content)
		}
	}
	r := b.Run("check", "--ro", "../data").Exits(0)
	for name := range visible {
		r.Says(b.Path(name) + " looks like")
	}
	if strings.Count(r.Stderr, "\n") != len(visible) {
		t.Errorf("want one warning for each of %d files\n%s", len(visible), r)
	}
	b.Run(box.Split("check --hide **/{.env,.npmrc,*.pem} --hide deploy --hide .git")...).Exits(0).Shows("*.pem").Silent()
}
