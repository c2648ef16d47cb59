package e2e

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	ti "github.com/egressbox/egressbox/internal/testing/testimage"
)

// rootFlag writes the image as a layout in the box's home, and returns the flags that run it.
func rootFlag(t *testing.T, b *box.Box, image *ti.Image) string {
	t.Helper()
	dir := b.Home + "/layout-" + rand.Text()
	image.WriteLayout(t, dir)
	b.Run("images", "pull", "--quiet", "oci:"+dir).Exits(0)
	return "--image oci:" + dir
}

// makeAsOwner runs a script outside, and gives what it made to the invoker of sudo.
func makeAsOwner(b *box.Box, script string) {
	b.Outside(fmt.Sprintf("%s; chown -hR %d:%d .", script, b.UID, b.GID))
}

func TestImageShowsNothingOfTheHost(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Write("mine.txt", "mine\n")
		image := rootFlag(t, b, ti.Busybox(t, ti.File("mark", "image\n")))
		b.Sh(image, "cat /mark; ls / /home").Prints("image\n/:\nbin\ndev\netc\nhome\nmark\nproc\nsys\ntmp\n\n/home:\nsandbox\n").Silent()
		if !box.UnderGVisor() { // whose /sys is made up
			b.Sh(image, "ls /sys/devices/system").Prints("cpu\n")
		}
		b.With("JAVA_HOME=/x", "TERM=vt100").Sh(image, "env | grep -v ^SHLVL= | sort").Prints("HOME=/home/sandbox\nPATH=/bin\nPWD=/\nTERM=vt100\n")
		b.Sh(image, `awk '$4 ~ /^rw/ {print $2}' /proc/mounts | grep -v ^/proc | sort`).Prints("/dev/pts\n/dev/shm\n/home/sandbox\n/tmp\n")
		b.Run(append(box.Split(image), "--", "cat", "mine.txt")...).Exits(1).Says("mine.txt is not in the sandbox; to show it, add --ro " + b.Path("mine.txt"))
		b.Sh(image+" --ro . --workdir .", "cat mine.txt").Prints("mine\n")
	})
}

func TestImageSettingsApplyUnlessOverridden(t *testing.T) {
	b := box.New(t)
	built := ti.Busybox(t, ti.File("entry", "#!/bin/sh\necho \"entry in $PWD: $*\"; [ \"$2\" != false ]\n"), ti.File("srv/kept", "kept\n"))
	built.Config.Entrypoint, built.Config.Cmd = []string{"/entry", "-v"}, []string{"echo", "default"}
	built.Config.WorkingDir, built.Config.Env = "/made/now", []string{"PATH=/bin", "A=image", "B=image"}
	image := box.Split(rootFlag(t, b, built))
	run := func(args ...string) box.Result { return b.Run(append(image, args...)...) }

	run().Prints("entry in /made/now: -v echo default\n")
	run("--workdir", "/srv", "--", "given").Prints("entry in /srv: -v given\n")
	run("--no-entrypoint").Prints("default\n")
	run("--no-entrypoint", "--env", "B=flag", "--", "sh", "-c", "echo $A $B").Prints("image flag\n")
	run("--", "false").Exits(1).Says(`entrypoint, "/entry"`, "--no-entrypoint")
	run("--workdir", "/missing").Misuse("--workdir /missing is neither a directory of the image nor a granted one")
	b.Run(append([]string{"check", "--workdir", "/missing"}, image...)...).Misuse("--workdir /missing")
	if r := run("--no-entrypoint", "--", "/usr/bin/env").Exits(127).Says("that the image has it"); strings.Contains(r.Stderr, "--ro") {
		t.Errorf("the host's program is offered:\n%s", r)
	}
	run("--workdir", ".").Misuse("add --ro . or --rw .")
	run("--scratch", "out:/out").Prints("entry in /out: -v echo default\n")
	startSession(t, b, strings.Join(image, " ")).sh("echo $PWD $A").Prints("/made/now image\n")

	b.Run(box.Split(rootFlag(t, b, ti.Busybox(t)))...).Misuse("no command to run")
}

func TestImagesPrivateDirectoriesStartWithItsFiles(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		built := ti.Busybox(t, ti.File("etc/passwd", "root:x:0:0::/root:/bin/sh\n"), ti.File("root/.rc", "rc\n"), ti.File("tmp/t", "t\n"), ti.File("app/a", "a\n"))
		built.Config.WorkingDir = "/app"
		image := rootFlag(t, b, built)
		for range 2 {
			b.Sh(image, "cat ~/.rc /tmp/t; echo new >~/.rc; rm /tmp/t; cat ~/.rc; echo ~; grep -c :/root: /etc/passwd; id -un >/dev/null").Prints("rc\nt\nnew\n/root\n2\n")
			b.Sh(image+" --workspace", "pwd; cat a; echo b >a; touch /workspace/w").Prints("/app\na\n")
			b.Sh(image+" --tmpfs /app", "cat a; echo b >a").Prints("a\n")
		}
		b.Refused(image, "touch /app/b")
		b.Sh(image+" --home kept", "echo $HOME; echo h >~/h").Prints(b.Home + "\n")
		if got := b.Read("kept/h"); got != "h\n" {
			t.Errorf("the kept home has %q", got)
		}
	})
}

func TestWritableImageIsOnDiskAndForTheRunAlone(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		image := rootFlag(t, b, ti.Busybox(t, ti.File("mark", "image\n")))
		b.Sh(image+" --overlay / --tmp-size 1M", "head -c 3000000 /dev/zero >~/big; echo x >/mark; mkdir -p /a/b; chmod 0 /a/b /a; cat /mark").Prints("x\n").Silent()
		b.Sh(image, "cat /mark; ls ~").Prints("image\n")
		b.Outside("ls -A ~/.local/share/egressbox/tmp").Prints("")
		b.Sh("--overlay /", "true").Misuse("add --image")
		b.Sh(image+" --overlay / --overlay / --overlay-save saved", "true").Misuse("does not keep an image's root")
	})
}

func TestGrantsKeepTheirGuardsInAWritableImage(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Need("git")
		makeAsOwner(b, "git init -q repo; echo KEY=1 >repo/.env; mkdir shown; echo s >shown/s; mkfifo shown/fifo; mkdir shown/node_modules; mkfifo shown/node_modules/fifo")
		flags := rootFlag(t, b, ti.Busybox(t)) + " --overlay / --rw repo:/src/repo --ro shown:/shown --workdir /src/repo"
		b.Sh(flags, "echo w >w; cat .env /shown/s").Prints("s\n")
		b.Outside("test -e repo/w")
		for _, attack := range []string{"echo x >>.git/config", "mv .git old", "echo x >/shown/s", "mv /src /moved && test ! -e /src/repo/.git/config"} {
			b.Refused(flags, attack)
		}

		// The host holds the FIFO open, so whatever the command writes to it would wait there.
		for _, fifo := range []string{"shown/fifo", "shown/node_modules/fifo"} { // the start-up scan would mask only the first
			b.Outside("exec 3<>" + fifo + "; " + box.Binary() + " " + flags + " -- sh -c 'exec 4<>/" + fifo + "; echo leak >&4' || true; echo end >&3; head -n1 <&3").Prints("end\n")
		}
	})
}

func TestGrantsFollowTheImagesLinks(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Write("data/d", "d\n")
		built := ti.Busybox(t, ti.File("usr/lib/own", "own\n"), ti.Symlink("lib", "usr/lib"), ti.Symlink("app", "/srv/app"), ti.Symlink("conf", "/usr/lib/own"))
		built.Config.Env = append(built.Config.Env, "HOME=/app/home")
		image := rootFlag(t, b, built)
		b.Sh(image+" --ro data:/lib/data --ro data/d:/conf --ro data:~/data", "cat /lib/own /lib/data/d /usr/lib/data/d /conf ~/data/d").Prints("own\nd\nd\nd\nd\n")
		b.Sh(image+" --overlay data:/app/x --workdir /app/x", "echo e >d; cat /srv/app/x/d").Prints("e\n").Says("overlay: changed " + b.Path("data/d"))
	})
}

func TestImagesLinksLeadNoMountAstray(t *testing.T) {
	b := box.New(t)
	bait := b.Mkdir("bait")
	b.Write("bait/secret", "root:x:0:0:the host's secret:/:/bin/sh\n")
	for _, name := range []string{"proc", "dev", "sys", "tmp", "etc", "home", "etc/resolv.conf", "etc/passwd", "etc/egressbox", "workspace", "data"} {
		for _, target := range []string{bait, strings.Repeat("../", 30) + bait + "/secret"} {
			image := rootFlag(t, b, ti.Busybox(t, ti.Symlink(name, target)))
			for _, flags := range []string{" --workspace", " --overlay / --allow 'GET https://site.test/*'"} {
				b.Sh(image+flags+" --scratch out:/data/out",
					"test -c /dev/null; test -d /proc/1; touch /tmp/t ~/h; grep -c nameserver /etc/resolv.conf; ! grep -rs host.s.secret /etc/ "+bait).Prints("1\n")
			}
		}
	}
	b.Outside("find bait out -type f; find bait -type d").Prints("bait/secret\nbait\n")
}

func TestImageCannotLeadIntoProc(t *testing.T) {
	b := box.New(t)
	b.Mkdir("data")
	built := ti.Busybox(t, ti.Symlink("data", "/proc/self/fd/5"), ti.Symlink("loop", "loop"))
	b.Sh(rootFlag(t, b, built)+" --rw data:/data", "true").Misuse("a link in the image leads from /data to /proc/self/fd/5")
	b.Sh(rootFlag(t, b, built)+" --rw data:/loop/x", "true").Misuse("too many levels of symbolic links")
	for _, dir := range []string{"/data", "/proc/self/fd/5"} {
		built.Config.WorkingDir = dir
		image := rootFlag(t, b, built)
		b.Sh(image, "true").Misuse("the image's working directory", "--workdir")
		b.Sh(image+" --workdir /", "pwd").Prints("/\n")
	}
}

func TestImagesSettingsTakeNothingFromTheHost(t *testing.T) {
	b := box.New(t).With("TOKEN=of-the-host")
	key := b.Write("key.pem", "of-the-host\n")
	built := ti.Busybox(t)
	built.Config.Env = []string{"PATH=/bin:" + b.Dir, "TOKEN", "SSL_CERT_FILE=" + key, "VIRTUAL_ENV=" + b.Dir, "HOME=" + b.Home}
	built.Config.WorkingDir = b.Dir
	image := rootFlag(t, b, built)
	for _, flags := range []string{"", " --allow 'GET https://site.test/*'"} {
		b.Sh(image+flags, `echo "[$TOKEN]"; find ~ -type f`).Prints("[]\n")
	}
}

func TestHideCoversAnImagesFiles(t *testing.T) {
	b := box.New(t)
	image := rootFlag(t, b, ti.Busybox(t, ti.File("answers/a", "42\n"), ti.File("key", "k\n"), ti.File("tmp/t", "t\n")))
	b.Sh(image+" --overlay / --hide /answers --hide /key --hide /tmp/t", "ls /answers; cat /key /tmp/t; rm -f /key; cat /key; true").Prints("")
	b.Sh(image+" --hide /nowhere", "true").Misuse("--hide /nowhere: no such file or directory")
}

func TestHidePatternCoversADirectoryImage(t *testing.T) {
	b := box.New(t)
	b.Need("busybox")
	makeAsOwner(b, `mkdir -p root/bin root/keys root/answers; cp $(command -v busybox) root/bin/; for n in sh cat; do ln -s busybox root/bin/$n; done
		echo key >root/keys/a.pem; echo 42 >root/answers/a; echo shown >root/keys/b`)
	const read = "cat /keys/a.pem /answers/a /keys/b; true"
	b.Sh("--image dir:root", read).Prints("key\n42\nshown\n")
	b.Sh("--image dir:root --hide root/keys/a.pem --hide root/answers", read).Prints("shown\n")
	b.Sh("--image dir:root --hide **/*.pem --hide root/ans*", read).Prints("shown\n")

	// The command could open a closed directory again, so what cannot be searched is hidden.
	b.Outside("chmod 0 root/keys")
	b.Sh("--image dir:root --overlay / --hide **/*.pem", "busybox chmod 755 /keys; "+read).Prints("42\n").Says("root/keys cannot be searched")
	b.Outside("chmod 700 root/keys; chmod 100 root")
	defer b.Outside("chmod 700 root")
	b.Sh("--image dir:root --hide **/*.pem", read).Misuse("cannot be hidden whole")
}

func TestDirectoryAsAnImage(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Need("busybox")
		makeAsOwner(b, "mkdir -p root/bin; cp $(command -v busybox) root/bin/; for n in sh cat; do ln -s busybox root/bin/$n; done; echo 1 >root/n; echo value >root/key")
		b.Sh("--image dir:root --overlay /", "cat /n; echo 2 >/n").Prints("1\n")
		b.Write("root/n", "3\n")
		b.Sh("--image dir:root", "cat /n").Prints("3\n")
		b.Refused("--image dir:root --rw .:/work", "echo 4 >/work/root/n")
		b.Refused("--image dir:root --allow site.test --secret KEY@site.test=root/key", "cat /key")

		if b.Caller == box.Sudo {
			b.Outside("cp -r root roots")
			b.Sh("--image dir:roots", "cat /n").Prints("3\n")
			b.Sh("--image dir:roots --overlay /", "true").Misuse("belongs to another user")
		}

		b.Outside("ln -s ~ planted")
		b.Sh("--image dir:planted", "true").Misuse("planted is a symlink that leads out of this directory")
		b.Sh("--image dir:/", "true").Misuse("whole root")
	})
}

func TestCommandsCannotReachTheStore(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		image := rootFlag(t, b, ti.Busybox(t))
		for _, flags := range []string{"", image} {
			b.Sh(flags+" --rw "+b.Home+"/.local:/local", "touch /local/mine; ls -A /local/share/egressbox").Prints("")
			b.Refused(flags+" --rw "+b.Home+"/.local:/local", "mv /local/share /local/old && test ! -e /local/share/egressbox")
		}
	})
}

func TestInterceptionInAnImage(t *testing.T) {
	b := box.New(t)
	debian, _ := box.Debian(t)
	b.Outside("mkdir root; tar -C root --exclude='./dev/*' -xf " + debian)
	const fetch = `python3 -c 'import urllib.request as u; print(u.urlopen("https://site.test/ping").read().decode(), end="")'`
	flags := "--image dir:root --allow 'GET https://site.test/ping'"
	b.Sh(flags, fetch).Prints("pong\n")
	b.Sh(flags, "env -i /usr/bin/"+fetch).Prints("pong\n")
	b.Refused(flags, strings.Replace(fetch, "/ping", "/echo", 1))
}

func TestPermitsInAnImage(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		image := rootFlag(t, b, ti.Busybox(t))
		for _, flags := range []string{"", " --overlay /"} {
			b.Sh(image+flags+" --permit nested", "unshare -rm sh -c 'mount -t tmpfs x /tmp && id -u'").Prints("0\n")
		}
		b.Refused(image+" --permit nested", "unshare -rm sh -c 'mount -o remount,rw /; touch /x'")
	})
}

func TestImageCannotMoveWhatGuardsAGrant(t *testing.T) {
	b := box.New(t)
	makeAsOwner(b, "mkdir -p empty kept/keys src/keys src/tests src/sub; echo k | tee src/keys/k kept/keys/k src/key; echo K=1 >src/sub/.env")
	entries := []ti.Entry{ti.Symlink("app", "real"), ti.File("real/key", "decoy\n"), ti.Symlink(b.Home[1:]+"/keys", "/elsewhere")}
	for _, name := range []string{"keys", "tests", "sub"} {
		entries = append(entries, ti.Symlink("real/"+name, "/elsewhere"))
	}
	image := rootFlag(t, b, ti.Busybox(t, entries...))
	b.Sh(image+" --ro src:/app", "ls /app/keys").Prints("k\n")
	for _, dest := range []string{"/app/keys", "/real/keys"} {
		b.Sh(image+" --ro empty:"+dest+" --ro src:/app", "ls /app/keys").Prints("")
	}
	b.Sh(image+" --home kept --ro empty:~/keys", "ls ~/keys").Prints("")
	b.Refused(image+" --overlay src:/app --ro src/tests:/app/tests", "touch /app/tests/t")
	b.Sh(image+" --ro src:/app --workdir /app/sub", "pwd -P; ls -A").Prints("/real/sub\n")
	b.Sh(image+" --ro src:/app --hide /app/key", "cat /app/key").Misuse("name a granted file as on the host")
}

func TestImagesSettingsHideNothingOfAGrant(t *testing.T) {
	b := box.New(t)
	b.Write("src/work/f", "granted\n")
	b.Write("src/home/f", "granted\n")
	built := ti.Busybox(t, ti.File("app/work/f", "stale\n"), ti.File("app/home/f", "stale\n"))
	built.Config.WorkingDir, built.Config.Env = "/app/work", append(built.Config.Env, "HOME=/app/home")
	image := rootFlag(t, b, built)
	b.Sh(image+" --ro src:/app --workspace", "cat f ~/f").Prints("granted\ngranted\n")

	s := startSession(t, b, image+" --workspace")
	s.sh("echo kept >f").Prints("")
	s.snapshot("tag").Prints("")
	b.Sh("--from tag --ro src:/app", "cat f").Prints("granted\n").Says("the snapshot's files in /app/work are not shown")
}

func TestStandInsLeaveAnImageItsGitSettings(t *testing.T) {
	b := box.New(t)
	b.Need("git")
	makeAsOwner(b, "git init -q repo; echo KEY=1 >repo/.env")
	image := rootFlag(t, b, ti.Busybox(t, ti.File("etc/gitconfig", "[user]\nname = Image\n"), ti.File("home/sandbox/.config/git/ignore", "*.image\n")))
	b.Sh(image+" --rw repo:/repo --workdir /repo", `grep -c -e 'name = Image' -e '"egressbox-hidden"' /etc/gitconfig; grep . /run/egressbox/git/1/ignore`).
		Prints("2\n*.image\n/.env\n")
}
