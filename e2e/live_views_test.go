package e2e

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

// needLiveViews skips a test on a kernel where read-only directories are overlays.
func needLiveViews(t *testing.T) {
	t.Helper()
	if version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION); errno != 0 || version < 9 {
		t.Skip("this kernel's Landlock is older than version 9")
	}
}

// withoutLandlock runs its arguments under a filter that answers as a kernel without Landlock does.
var withoutLandlock = fmt.Sprintf(`
import ctypes, os, struct, sys
code = [(0x20, 0, 0, 0), (0x15, 0, 1, %d), (6, 0, 0, 0x50000 | %d), (6, 0, 0, 0x7fff0000)]
program = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *i) for i in code))
libc = ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == libc.prctl(22, 2, struct.pack('HP', len(code), ctypes.addressof(program)), 0, 0) == 0
os.execv(sys.argv[1], sys.argv[1:])`, unix.SYS_LANDLOCK_CREATE_RULESET, unix.ENOSYS)

// A kernel starts egressbox with args.
type kernel func(b *box.Box, args ...string) *box.Process

func thisKernel(b *box.Box, args ...string) *box.Process { return b.Start(args...) }

func olderKernel(b *box.Box, args ...string) *box.Process {
	return b.StartCmd(b.Command("python3", append([]string{"-c", withoutLandlock, box.Binary()}, args...)...))
}

func (k kernel) sh(b *box.Box, flags, script string) *box.Process {
	return k(b, append(box.Split(flags), "--", "sh", "-c", script)...)
}

func (k kernel) py(b *box.Box, flags, code string, args ...string) *box.Process {
	return k(b, append(append(box.Split(flags), "--", "python3", "-uc", code), args...)...)
}

// moveUnderTmp gives the box a working directory under /tmp, which is writable inside.
func moveUnderTmp(t *testing.T, b *box.Box) {
	t.Helper()
	dir, err := os.MkdirTemp("/tmp", "egressbox-test")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	b.Dir = dir
	b.Own(dir)
}

// inEachLiveView runs test for each way in which the directory "data" comes to be live.
func inEachLiveView(t *testing.T, test func(t *testing.T, b *box.Box, k kernel, flags string)) {
	t.Run("by default", func(t *testing.T) {
		needLiveViews(t)
		box.Each(t, func(t *testing.T, b *box.Box) { test(t, b, thisKernel, "") })
	})
	t.Run("below a hidden file", func(t *testing.T) {
		needLiveViews(t)
		box.Each(t, func(t *testing.T, b *box.Box) {
			b.Write(".env", "secret")
			test(t, b, thisKernel, "")
		})
	})
	t.Run("beside another mount", func(t *testing.T) {
		needLiveViews(t)
		b := box.New(t)
		mountTmpfs(t, b, "data/mounted")
		test(t, b, thisKernel, "")
	})
	t.Run("under tmp", func(t *testing.T) {
		needLiveViews(t)
		b := box.New(t)
		moveUnderTmp(t, b)
		test(t, b, thisKernel, "")
	})
	t.Run("named on an older kernel", func(t *testing.T) { test(t, box.New(t), olderKernel, "--live .") })
	t.Run("named in a writable grant", func(t *testing.T) { test(t, box.New(t), thisKernel, "--rw . --live data") })
	t.Run("named under tmp", func(t *testing.T) {
		b := box.New(t)
		moveUnderTmp(t, b)
		test(t, b, thisKernel, "--live data")
	})
}

// lockOnHost holds an exclusive flock until the test ends.
func lockOnHost(t *testing.T, path string) {
	t.Helper()
	file, err := os.Open(path)
	if err == nil {
		t.Cleanup(func() { _ = file.Close() })
		err = unix.Flock(int(file.Fd()), unix.LOCK_EX)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestLiveViewsHaveTheHostsLocksAndChanges(t *testing.T) {
	const watch = `import ctypes, fcntl, os
def state(): print(sorted(n for n in ('gone', 'new') if os.path.exists('data/' + n)), open('data/saved').read())
for name in 'held', 'saved':
    try: fcntl.flock(open('data/' + name), fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError: print(name, 'is locked')
try: open('data/saved', 'a')
except OSError: print('read-only')
libc = ctypes.CDLL(None)
events = libc.inotify_init()
assert libc.inotify_add_watch(events, b'data', 0x80) > 0  # IN_MOVED_TO
state()
print(os.read(events, 4096)[16:].rstrip(b'\0').decode(), 'was moved in')
state()`
	inEachLiveView(t, func(t *testing.T, b *box.Box, k kernel, flags string) {
		b.Write("data/saved", "old")
		b.Write("data/gone", "")
		lockOnHost(t, b.Write("data/held", ""))
		p := k.py(b, flags, watch)
		p.WaitFor("old\n")
		b.Outside("cd data; rm gone; touch new; printf fresh > next; mv next saved")
		p.Wait().Prints("held is locked\nread-only\n['gone'] old\nsaved was moved in\n['new'] fresh\n").Silent()
	})
}

// reach prints the ways in which it can use the socket and FIFOs in "data", once it is given a line.
const reach = `import os, socket, sys
def attempt(name, action):
    try: action(); print(name)
    except OSError: pass
print('ready'); input()
own = socket.create_server('/tmp/own', family=socket.AF_UNIX)
attempt('own socket', lambda: socket.socket(socket.AF_UNIX).connect('/tmp/own'))
for age in 'early', 'late':
    attempt(age + ' socket', lambda: socket.socket(socket.AF_UNIX).connect('data/%s.sock' % age))
    attempt(age + ' write', lambda: os.open('data/%s.fifo' % age, os.O_WRONLY | os.O_NONBLOCK))
    attempt(age + ' read', lambda: os.read(os.open('data/%s.fifo' % age, os.O_RDONLY | os.O_NONBLOCK), 1) or os.close(-1))`

// serveChannels makes a socket that listens and a FIFO that holds data.
func serveChannels(t *testing.T, b *box.Box, stem string) {
	t.Helper()
	listener, err := net.Listen("unix", b.Path(stem+".sock"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	b.Own(stem + ".sock")
	b.Outside("mkfifo " + stem + ".fifo")
	fifo, err := os.OpenFile(b.Path(stem+".fifo"), os.O_RDWR, 0)
	if err == nil {
		t.Cleanup(func() { _ = fifo.Close() })
		_, err = fifo.WriteString("xxxx")
	}
	if err != nil {
		t.Fatal(err)
	}
}

// The early socket and FIFO are there at the start; the late ones are made during the run.
func TestReadOnlyViewsGuardSocketsAndFIFOs(t *testing.T) {
	needLiveViews(t)
	for name, c := range map[string]struct {
		kernel   kernel
		underTmp bool
		flags    string
		reached  string
	}{
		"a live view":                   {thisKernel, false, "", "late read\n"},
		"under tmp":                     {thisKernel, true, "", ""},
		"in the private home":           {thisKernel, false, "--ro .:/home/sandbox/p --workdir /home/sandbox/p", ""},
		"in a writable grant":           {thisKernel, false, "--rw . --ro data", ""},
		"in an overlay":                 {thisKernel, false, "--overlay . --ro data", ""},
		"in a grant writable elsewhere": {thisKernel, false, "--rw .:/x --ro data:/x/data", ""},
		"over a directory writable elsewhere": {
			thisKernel, false, "--ro ../other:/o --rw ../other/sub:/x --ro .:/o/sub/p --workdir /o/sub/p", "",
		},
		"an older kernel":           {olderKernel, false, "", ""},
		"--live under tmp":          {thisKernel, true, "--live .", "late write\nlate read\n"},
		"--live on an older kernel": {olderKernel, false, "--live .", "late socket\nlate write\nlate read\n"},
		"--rw":                      {thisKernel, false, "--rw .", "early socket\nearly write\nearly read\nlate socket\nlate write\nlate read\n"},
	} {
		t.Run(name, func(t *testing.T) {
			b := box.New(t)
			b.Mkdir("../other/sub/p")
			if c.underTmp {
				moveUnderTmp(t, b)
			}
			b.Mkdir("data")
			serveChannels(t, b, "data/early")
			p := c.kernel.py(b, c.flags, reach)
			p.WaitFor("ready\n")
			serveChannels(t, b, "data/late")
			p.Send("\n")
			p.Wait().Prints("ready\nown socket\n" + c.reached)
		})
	}
}

func TestLiveViewUnderTmpOpensOnlyALateFIFO(t *testing.T) {
	needLiveViews(t)
	b := box.New(t)
	moveUnderTmp(t, b)
	b.Mkdir("data")
	p := b.StartPy("", reach)
	p.WaitFor("ready\n")
	serveChannels(t, b, "data/late")
	p.Send("\n")
	p.Wait().Prints("ready\nown socket\nlate write\nlate read\n")
}

func TestLiveViewsKeepHiddenWhatTheHostReplaces(t *testing.T) {
	for name, k := range map[string]kernel{"this kernel": thisKernel, "an older kernel": olderKernel} {
		t.Run(name, func(t *testing.T) {
			b := box.New(t)
			for _, path := range []string{".env", "app/conf/key", "other/vault/key", "shown/cover"} {
				b.Write(path, "secret\n")
			}
			b.Write("../stand-in", "")
			b.Write("app/src/file", "old\n")
			flags := "--live . --hide app/conf/key --hide other/vault --ro ../stand-in:" + b.Path("shown/cover")
			p := k.sh(b, flags, "cat app/src/file; read _; grep -rs secret .; cat .env app/conf/key other/vault/key shown/cover 2>/dev/null; cat app/src/file")
			p.WaitFor("old\n")
			b.Outside(`for f in .env shown/cover; do echo secret > next; mv next $f; done
				for d in app/conf other/vault; do rm -r $d; mkdir $d; echo secret > $d/key; done
				echo new > next; mv next app/src/file`)
			p.Send("\n")
			p.Wait().Prints("old\nnew\n")
		})
	}
}

func TestLiveViewsLeaveOutTheHostsProcesses(t *testing.T) {
	b := box.New(t)
	b.Write("root/file", "shown\n")
	proc := b.Mkdir("root/proc")
	if err := unix.Mount("proc", proc, "proc", 0, ""); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Unmount(proc, unix.MNT_DETACH) })
	b.Sh("--live .", "cat root/file; ls root").Prints("shown\nfile\n").Says(proc + " could not be shown")
}

func TestToolchainsAreLive(t *testing.T) {
	needLiveViews(t)
	b := box.New(t)
	b.Need("python3")
	b.Outside("python3 -m venv --without-pip ../venv; echo 'print(1)' > $(echo ../venv/lib/*/site-packages)/m.py")
	b = b.With("PATH=" + b.Home + "/venv/bin:/usr/bin:/bin")
	p := b.StartSh("", "python -c 'import m'; read _; python -c 'import m'")
	p.WaitFor("1\n")
	b.Outside("sed -i s/1/2/ ../venv/lib/*/site-packages/m.py")
	p.Send("\n")
	p.Wait().Prints("1\n2\n").Silent()
}

func TestDoctorSaysHowReadOnlyDirectoriesAreShown(t *testing.T) {
	b := box.New(t)
	report := func(k kernel) string {
		return strings.Join(strings.Fields(k(b, "doctor").Finish().Exits(0).Stdout), " ")
	}
	if got := report(olderKernel); !strings.Contains(got, "warning read-only views") || !strings.Contains(got, "--live") {
		t.Errorf("on an older kernel: %s", got)
	}
	needLiveViews(t)
	if got := report(thisKernel); !strings.Contains(got, "ok read-only views live") {
		t.Errorf("on this kernel: %s", got)
	}
}

func TestCheckSaysWhatLiveGivesUp(t *testing.T) {
	b := box.New(t)
	data := b.Mkdir("data")
	b.Run("check", "--ro", ".", "--live", "data").Exits(0).Shows("ro            "+b.Dir, "live          "+data).Says("--live "+data, "FIFO")
}
