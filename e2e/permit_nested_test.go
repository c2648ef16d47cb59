package e2e

import (
	"net"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

const (
	nested = "--permit nested "
	// agentBwrap is how coding agents confine a command.
	agentBwrap = "bwrap --unshare-all --die-with-parent --new-session --ro-bind / / --proc /proc --dev /dev --tmpfs /tmp "
	// asNestedRoot runs inner.sh with every capability, in namespaces of its own.
	asNestedRoot = "unshare -Urm sh inner.sh 2>/dev/null"
)

func TestPermitNestedServesBubblewrap(t *testing.T) {
	box.Each(t, func(_ *testing.T, b *box.Box) {
		b.Need("bwrap")
		needsPermit(b, "nested", "", "bwrap --unshare-user --unshare-net --ro-bind / / true")
		// The inner sandbox works, and holds.
		needsPermit(b, "nested", "--rw . --env D="+b.Dir, `touch /tmp/outer; `+agentBwrap+`--ro-bind $D /tmp/ro --bind $D /tmp/rw --chdir /tmp sh -c '
			cat /proc/1/comm; ls; echo x >rw/made; touch ro/other 2>/dev/null || echo read-only; python3 -c "import os; os.openpty()"'`).
			Prints("bwrap\nro\nrw\nread-only\n")
		b.Outside("ls").Prints("made\n")
	})
	b := box.New(t)
	b.Sh(nested, "for i in $(seq 30); do "+agentBwrap+"--chdir / "+agentBwrap+"echo ok & done | uniq -c | xargs").Prints("30 ok\n")
}

func TestPermitNestedServesChromiumsSandbox(t *testing.T) {
	b := box.New(t)
	b.Need("chromium")
	b.Write("page.html", "<p id=a></p><script>a.innerText = 6 * 7</script>")
	needsPermit(b, "nested", "", "chromium --headless --dump-dom page.html").Shows(`<p id="a">42</p>`)
}

func TestPermitNestedRevealsNothingHidden(t *testing.T) {
	box.Each(t, func(_ *testing.T, b *box.Box) {
		for _, name := range []string{".env", "key", "vault/key"} {
			b.Write(name, "KEY=secret\n")
		}
		b.Write("open", "shown\n")
		b.Write("inner.sh", `mkdir /tmp/copy; mount --rbind . /tmp/copy && cat /tmp/copy/open
			(cd /tmp/copy && umount -nl /tmp/copy && cat .env key vault/key | grep -a secret)
			for name in .env key vault /proc/cmdline /proc /; do umount -n $name || umount -nl $name; done
			mount --bind . /tmp/copy; mount --bind /proc /tmp/copy; mount -t overlay -o lowerdir=.:/usr none /tmp/copy
			cat .env key vault/key /tmp/copy/.env /tmp/copy/key /tmp/copy/vault/key | grep -a secret
			cat /proc/cmdline /tmp/copy/cmdline
			unshare -pf --mount-proc sh -c 'cat /proc/1/comm; umount -nl /proc/cmdline; mount --bind /proc /tmp/copy
				cat /proc/cmdline /proc/kallsyms /proc/interrupts /tmp/copy/cmdline; test -w /proc/sys/kernel/ns_last_pid && echo writable
				cd /proc; umount -ncl /proc; cat cmdline'
			true`)
		for _, grant := range []string{"", "--rw .", "--overlay ."} {
			b.Sh(nested+"--hide key --hide vault "+grant, asNestedRoot).Prints("shown\nsh\n")
		}
	})
}

// shedMounts leaves for a mount namespace with none of the sandbox's mounts in sight, and
// then works on the project through a descriptor from before.
const shedMounts = `
import ctypes, os, sys
libc = ctypes.CDLL(None)
project = os.open('.', os.O_RDONLY)
assert libc.unshare(0x10000000 | 0x20000) == 0
assert libc.mount(b'none', b'/tmp', b'tmpfs', 0, None) == 0
os.chdir('/tmp')
assert libc.pivot_root(b'.', b'.') == 0 and libc.umount2(b'.', 2) == 0
os.fchdir(project)
for name in sys.argv[1:]:
    try: os.rename(name, name + '.moved'); print(name)
    except OSError: pass
`

func TestPermitNestedKeepsProtectedFiles(t *testing.T) {
	box.Each(t, func(_ *testing.T, b *box.Box) {
		for _, name := range []string{".git/config", ".git/hooks/pre-commit", "policy.toml", "sub/key", "free", "../data/file"} {
			b.Write(name, "# kept\n")
		}
		const flags = nested + "--rw . --ro ../data --hide sub/key --config policy.toml"
		b.Write("inner.sh", `for name in .git/config .git/hooks policy.toml ../data /usr; do
				mount -o remount,bind,rw $name; mount -o remount,rw $name; umount -nl $name
			done
			for name in .git/config .git/hooks/pre-commit policy.toml ../data/file /usr/new free; do echo x >>$name && echo $name; done`)
		b.Sh(flags, asNestedRoot).Prints("free\n")
		b.Py(flags, shedMounts, ".git/config", ".git/hooks", ".git", "policy.toml", "sub/key", "sub", "free").Prints("free\n")
		b.Outside("cat .git/config .git/hooks/pre-commit policy.toml sub/key ../data/file").Prints(strings.Repeat("# kept\n", 5))
	})
}

func TestPermitNestedProtectsAgainWhatTheHostReplaces(t *testing.T) {
	b := box.New(t)
	b.Write(".git/config", "old\n")
	b.Write("free", "")
	b.Write("shed.py", shedMounts)
	s := startSession(t, b, nested+"--rw .")
	b.Outside("echo new >.git/lock && mv .git/lock .git/config")
	s.sh("echo x >>.git/config; python3 shed.py .git/config free").Prints("free\n")
	b.Outside("cat .git/config").Prints("new\n")
}

func TestPermitNestedMountsOnlyHarmlessFilesystems(t *testing.T) {
	b := box.New(t)
	b.Write("inner.sh", `mkdir /tmp/m; for type in tmpfs devpts proc cgroup2 cgroup sysfs ramfs binfmt_misc mqueue; do
			mount -t $type none /tmp/m && echo $type && umount /tmp/m
		done
		mount -t tmpfs -o size=1G none /tmp/m; df -k --output=size /tmp/m | xargs; mount -o remount,size=1G /tmp/m || echo fixed`)
	b.Sh(nested+"--tmp-size 8M", "unshare -UrmpfCni sh inner.sh 2>/dev/null").Prints("tmpfs\ndevpts\nproc\n1K-blocks 8192\nfixed\n")

	// Init mounts only for a process that could do so itself.
	const mount = `python3 -c "import ctypes; print(ctypes.CDLL(None).mount(b'x', b'/tmp', b'tmpfs', 0, None))"`
	b.Sh(nested, "for how in env 'unshare -Ur' 'unshare -Ucm' 'unshare -Urm'; do $how "+mount+"; done").Prints("-1\n-1\n-1\n0\n")
}

func TestPermitNestedReachesNoFurther(t *testing.T) {
	const probe = `import os, socket
for place in '.', '/usr/src':
    try: socket.socket(socket.AF_UNIX).connect(place + '/s'); print('socket', place)
    except OSError: pass
    try: os.open(place + '/fifo', os.O_WRONLY | os.O_NONBLOCK); print('fifo', place)
    except OSError: pass`
	b := box.New(t)
	b.Need("curl", "ip")
	mountTmpfs(t, b, "/usr/src")
	for _, dir := range []string{b.Dir, "/usr/src"} {
		listener, err := net.Listen("unix", dir+"/s")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		b.Own(dir + "/s")
		b.Outside("mkfifo " + dir + "/fifo")
		reader, err := os.OpenFile(dir+"/fifo", os.O_RDWR, 0)
		if err != nil {
			t.Fatal(err)
		}
		defer reader.Close()
	}
	b.Write("probe.py", probe)
	b.Sh(nested, "python3 probe.py; unshare -Urm python3 probe.py").Prints("")
	b.Sh(nested+"--rw . --rw /usr/src", "unshare -Urm python3 probe.py").Prints("socket .\nfifo .\nsocket /usr/src\nfifo /usr/src\n")

	b.Write("inner.sh", box.Curl+`https://api.internal/ping; `+box.Curl+`https://forbidden.test/
		ip link set eth0 down && echo changed
		unshare -n sh -c 'ip link set lo up && echo own; ip link add a type veth peer name b netns 1 && echo joined'; true`)
	b.Sh(nested+"--allow api.internal:443", asNestedRoot).Prints("pong\nown\n")
}

func TestPermitNestedLeavesNoPrivilegedFile(t *testing.T) {
	const code = `import ctypes, os, struct, sys
libc = ctypes.CDLL(None)
for mode in 0o755, 0o4755, 0o2755:
    how = struct.pack('QQQ', os.O_CREAT | os.O_WRONLY, mode, 0)
    print(libc.syscall(437, -100, b'file%o' % mode, how, ctypes.c_long(24)) >= 0)
for attempt in (lambda: os.chmod('file755', 0o4755), lambda: os.setxattr('file755', 'security.capability', struct.pack('5I', 0x2000001, 1 << 7, 0, 0, 0))):
    try: attempt(); print('done')
    except OSError: pass`
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Write("try.py", code)
		b.Sh(nested+"--rw .", "unshare -Ur python3 try.py").Prints("True\nFalse\nFalse\n")
		b.Outside("find . -perm /6000").Prints("")
		if _, err := unix.Getxattr(b.Path("file755"), "security.capability", nil); err == nil {
			t.Error("the file has capabilities")
		}
	})
}

func TestPermitNestedKeepsEachCommandsKillScope(t *testing.T) {
	b := box.New(t)
	s := startSession(t, b, nested)
	const detach = "setsid -f unshare -UrmpfunCi sleep "
	s.sh(detach + "4611 >/dev/null 2>&1").Exits(0)
	p := s.start(detach + "4612; unshare -UrT true || exec sleep 4613")
	lab.Eventually(t, "all three sleep", func() bool { return sleeping("4611") && sleeping("4612") && sleeping("4613") })
	if err := p.Signal(unix.SIGTERM); err != nil {
		t.Fatal(err)
	}
	p.Wait().Exits(143)
	if sleeping("4612") || !sleeping("4611") {
		t.Errorf("its own process lives: %v; the other command's: %v", sleeping("4612"), sleeping("4611"))
	}
}

func TestPermitNestedKeepsTheLimits(t *testing.T) {
	bothWaysOnce(t, func(_ *testing.T, b *box.Box) {
		b.Need("bwrap")
		const fill = agentBwrap + "--chdir / sh -c 'head -c $SIZE /dev/zero >/tmp/file; sleep $WAIT'"
		b.Sh(nested+"--memory 100M --env SIZE=10M --env WAIT=0", fill).Exits(0)
		b.Sh(nested+"--memory 100M --env SIZE=200M --env WAIT=100", fill).Exits(137).Says("--memory")
		b.Write("fork.py", `import os, signal
made = 0
try:
    while made < 100:
        os.fork() or signal.pause(); made += 1
except BlockingIOError: pass
print(10 < made < 20)`)
		b.Sh(nested+"--pids 20", "unshare -Urpf python3 fork.py").Prints("True\n")
	})
}

func TestPermitNestedRefusesWhatItCannotGuard(t *testing.T) {
	b := box.New(t)
	b.Sh(nested+"--live .", "echo ran").Misuse("--live", "--permit nested")
	b.Run("check", "--permit", "nested", "--live", ".").Misuse("--live", "--permit nested")
	box.NewAs(t, box.Root).Sh(nested+"--user 0", "echo ran").Misuse("--user 0", "--permit nested")
}

func TestPermitNestedTellsOfAttributesThatACopyLoses(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Write("plain/file", "x")
		if err := unix.Setxattr(b.Write("marked", "x"), "user.mark", []byte("1"), 0); err != nil {
			t.Skip("this filesystem has no user attributes: ", err)
		}
		b.Sh(nested+"--rw .", "cp -a plain plain2").Prints("").Silent()
		r := b.Sh(nested+"--quiet --rw .", "cp -a marked one; cp -a marked two").Prints("")
		if strings.Count(r.Stderr, "extended attribute") != 1 {
			t.Errorf("want one warning\n%s", r)
		}
		b.Sh("--rw .", "cp -a marked kept").Prints("").Silent()
		for name, want := range map[string]bool{"one": false, "kept": true} {
			if _, err := unix.Getxattr(b.Path(name), "user.mark", nil); (err == nil) != want {
				t.Errorf("the attribute of %s: %v", name, err)
			}
		}
	})
}
