package e2e

import (
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

func TestScratchAtADest(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Run("check", "--scratch", "w:/workspace", "--workdir", "/workspace").Exits(0).Shows("/workspace")
		b.Sh("--scratch w:/workspace", "pwd; echo 42 > made").Prints("/workspace\n").Silent()
		b.Outside("find . -mindepth 1 | sort; cat w/made").Prints("./w\n./w/made\n42\n")

		b.Mkdir("w/sub")
		b.Sh("--scratch w:/workspace --workdir /workspace/sub", "pwd").Prints("/workspace/sub\n")
		b.Write("policy/p.toml", `scratch = "out:/workspace"`)
		b.Sh("--config policy/p.toml", "pwd; touch made").Prints("/workspace\n")
		b.Outside("ls policy/out").Prints("made\n")
		b.Sh("--config policy/p.toml --scratch w", "pwd").Prints(b.Path("w") + "\n")
	})
}

func TestScratchAtADestIsStillProtected(t *testing.T) {
	b := box.New(t)
	b.Need("git")
	b.Write("w/.env", "KEY=s3cret\n")
	b.Outside("git init -q w")
	b.Sh("--scratch w:/workspace", "grep -s s3cret .env; touch .git/hooks/pre-commit 2>/dev/null || echo refused").Prints("refused\n")
}

func TestTmpfsIsPrivateAndCoversNothing(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Sh("--tmpfs /data/a --workdir /data/a", "echo 42 > made; cat /data/a/made; touch ../b 2>/dev/null || echo refused").Prints("42\nrefused\n")
		b.Sh("--tmpfs /data/a --tmpfs /data --tmpfs /data --tmpfs /tmp --tmpfs /tmp/new", "ls -A /data/a; touch /data/b /tmp/new/c").Prints("").Silent()
		b.Sh("--tmpfs /data --tmp-size 1M", "head -c 2M /dev/zero 2>/dev/null > /data/big || echo full").Shows("full")
		for _, taken := range []string{"/etc", "/etc/passwd", "/usr/new", "/bin/new", "/proc/new", "/home", b.Path("new")} {
			b.Run("--rw", ".", "--tmpfs", taken, "--", "true").Misuse("--tmpfs " + taken)
		}
		b.Outside("ls -A").Prints("")
	})
}

func TestAToolchainUnderADestIsExplained(t *testing.T) {
	b := box.New(t)
	b.Need("python3")
	b.Outside("mkdir t; /usr/bin/python3 -m venv --without-pip ../top/venv")
	top := b.Home + "/top"
	b = b.With("PATH=" + top + "/venv/bin:/usr/bin:/bin")
	b.Sh("--rw t:"+top, "true").Says(top + "/venv/bin is not in the sandbox, because " + b.Path("t") + " is shown at " + top)
	b.Sh("--rw t:/elsewhere", "command -v python").Prints(top + "/venv/bin/python\n").Silent()
}

func TestAProgramNamedThroughADirectoryThatIsNotShown(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Need("python3")
		b.Outside("/usr/bin/python3 -m venv --without-pip ../venv")
		b.Write("../other/key", "secret")
		bin := b.Home + "/other/../venv/bin"
		const code = "import os, sys; print(os.path.realpath(sys.prefix))"
		b.Write("tool", "#!"+bin+"/python3\n"+code+"\n")
		want := b.Home + "/venv\n"
		b.Run("--", bin+"/python3", "-c", code).Prints(want)
		b.Run("--", "./tool").Prints(want)
		b.With("PATH="+bin+":/usr/bin:/bin").Sh("", "python3 -c '"+code+"'; ls -A ../other").Prints(want)
	})
}
