package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

const (
	bitLeftOut = "a setuid or setgid bit was left out"
	// rights prints the ids, and the one value that all five capability sets have.
	rights   = `id -u; id -g; grep ^Cap /proc/self/status | cut -f2 | sort -u`
	noRights = "0\n0\n0000000000000000\n"
)

// setuidFiles lists what has a setuid or setgid bit below dir, which may change meanwhile.
func setuidFiles(dir string) (found []string) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil {
			if info, err := entry.Info(); err == nil && info.Mode()&(fs.ModeSetuid|fs.ModeSetgid) != 0 {
				found = append(found, path)
			}
		}
		return nil
	})
	return found
}

func TestFakeRootIsRootOnlyInName(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Sh("--fake-root", rights).Prints(noRights).Silent()
		b.Sh("--fake-root --rw .", "touch f; chown 12:34 f && chown -h 5 f && stat -c %u:%g f").Prints("0:0\n").Silent()
		if info, err := os.Stat(b.Path("f")); err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != b.UID {
			t.Errorf("on the host, the file is not uid %d's: %+v, %v", b.UID, info, err)
		}
		b.Refused("--rw .", "chown 12:34 f")
		b.Refused("--fake-root", "touch /usr/f")
		b.Refused("--fake-root", "touch /tmp/f; chmod 0 /tmp/f; cat /tmp/f")
		b.Py("--fake-root", "import os; os.setuid(1)").Exits(1)
	})
}

// chmodCases prints, for each way to call chmod, the errno or the mode that results. Its argument is the mode.
var chmodCases = fmt.Sprintf(`
import ctypes, errno, os, sys, threading
libc = ctypes.CDLL(None, use_errno=True)
mode = int(sys.argv[1], 8)
def fchmodat2(dir, path, flags):
    if libc.syscall(%d, dir, path, mode, flags): raise OSError(ctypes.get_errno(), '')
def in_thread():
    thread = threading.Thread(target=os.chmod, args=('d/f', mode)); thread.start(); thread.join()
def undumpable():
    libc.prctl(%d, 0); os.chmod('d/f', mode)
os.mkdir('d'); os.mkdir('closed'); open('closed/f', 'w'); os.chmod('closed', 0); os.symlink('d/f', 'link')
fd, d, handle = os.open('d/f', os.O_CREAT, 0), os.open('d', os.O_PATH), os.open('d/f', os.O_PATH)
for name, call in {
    'relative': lambda: os.chmod('d/f', mode),
    'absolute': lambda: os.chmod(os.path.abspath('d/f'), mode, dir_fd=999),
    'descriptor': lambda: os.fchmod(fd, mode),
    'directory': lambda: os.chmod('f', mode, dir_fd=d),
    'link': lambda: os.chmod('link', mode),
    'glibc': lambda: os.chmod('d/f', mode, follow_symlinks=False),
    'proc': lambda: os.chmod(f'/proc/self/fd/{handle}', mode),
    'dev': lambda: os.chmod(f'/dev/fd/{fd}', mode),
    'thread': in_thread,
    'missing': lambda: os.chmod('d/missing', mode),
    'empty': lambda: os.chmod('', mode),
    'slash': lambda: os.chmod('d/f/', mode),
    'long': lambda: os.chmod('x/' * 3000, mode),
    'closed': lambda: os.chmod('closed/f', mode),
    'read-only': lambda: os.chmod('/usr/bin/env', mode),
    'no descriptor': lambda: os.fchmod(999, mode),
    'no directory': lambda: os.chmod('f', mode, dir_fd=999),
    'fchmodat2': lambda: fchmodat2(d, b'f', 0x100),
    'fchmodat2 empty': lambda: fchmodat2(handle, b'', 0x1000),
    'fchmodat2 link': lambda: fchmodat2(-100, b'link', 0x100),
    'fchmodat2 flags': lambda: fchmodat2(d, b'f', 1),
    'fchmodat2 null': lambda: fchmodat2(d, None, 0),
    'undumpable': undumpable,
}.items():
    if name.startswith('fchmodat2') and libc.syscall(%[1]d, -1, None, 0, 0) and ctypes.get_errno() == errno.ENOSYS: continue
    os.fchmod(fd, 0)
    try: call(); print(name, oct(os.stat(fd).st_mode & 0o7777))
    except OSError as e: print(name, errno.errorcode[e.errno])
os.chmod('closed', 0o700)`, unix.SYS_FCHMODAT2, unix.PR_SET_DUMPABLE)

// The kernel does a chmod without those bits, so it is the reference for what init does.
func TestFakeRootSetsAModeWithoutItsSetuidBits(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		run := func(mode string) box.Result {
			return b.Py("--fake-root --rw . --workdir "+b.Mkdir(mode), chmodCases, mode)
		}
		want := run("751").Exits(0).Silent().Shows("relative 0o751", "closed EACCES", "undumpable 0o751").Stdout
		for _, mode := range []string{"4751", "2751", "6751"} {
			if r := run(mode).Prints(want); strings.Count(r.Stderr, bitLeftOut) != 1 {
				t.Errorf("want one warning\n%s", r)
			}
		}
		b.Py("--fake-root --rw .", "import os; os.open('new', os.O_CREAT, 0o4755)").Exits(1).Says("PermissionError")
		if found := setuidFiles(b.Dir); found != nil {
			t.Errorf("setuid or setgid on the host: %q", found)
		}
	})
}

func TestFakeRootChangesNoFileOfInits(t *testing.T) {
	b := box.New(t)
	own := b.Path("egressbox") // The user's own, so that init could change its mode.
	b.Outside("cp " + box.Binary() + " " + own)
	b.RunCmd(b.Command(own, "--fake-root", "--workspace", "--", "python3", "-c", `
import os
for i, target in enumerate(['/proc/self/exe', '/proc/1/exe', '/proc/self/net/dev'] + [f'/proc/self/fd/{n}' for n in range(3, 64)]):
    os.symlink(target, str(i))
    try: os.chmod(str(i), 0o4700); print(target)
    except OSError: pass`)).Prints("")
	b.Outside("stat -c %a " + own).Prints("755\n")
}

func TestFakeRootKeepsSetgidOnlyWhereItMay(t *testing.T) {
	b := box.New(t)
	b.Sh("--fake-root --permit setgid --workspace", "touch f g; chmod 6755 f; chmod 2755 g; stat -c %a f g").Prints("2755\n2755\n").Says(bitLeftOut)
	b.Outside("mkdir team plain; touch file; chmod 2755 team file")
	b.Sh("--fake-root --rw .", "chmod g+w team; stat -c %a team").Prints("2775\n").Silent()
	b.Sh("--fake-root --rw .", "chmod g+ws plain file; stat -c %a plain file").Prints("775\n775\n").Says(bitLeftOut)
}

func TestFakeRootRefusesAListener(t *testing.T) {
	b := box.New(t)
	call := fmt.Sprint(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
	b.Py("", rawCalls, call).Prints("EFAULT\n")
	b.Py("--fake-root", rawCalls, call).Prints("EBUSY\n")
}

func TestFakeRootHoldsForEachCommandOfASession(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Need("python3")
		s := startSession(t, b, "--fake-root --rw .")
		s.sh("touch a b; chmod 4711 a; stat -c %a a").Prints("711\n").Says(bitLeftOut)
		flood := s.start(`exec python3 -uc "
import os, threading
def flood():
    for _ in range(1000000): os.chmod('a', 0o6700)
for _ in range(64): threading.Thread(target=flood, daemon=True).start()
print('ready'); input()"`)
		flood.WaitFor("ready\n")
		s.sh(rights + "; chown 7 b && chmod 6750 b; stat -c %a b").Prints(noRights + "750\n")
		if found := setuidFiles(b.Dir); found != nil {
			t.Errorf("setuid or setgid on the host: %q", found)
		}
		flood.Send("\n")
		flood.Wait().Exits(0)
	})
}

func TestFakeRootCopiesSetuidFiles(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Write("in/program", "#!/bin/sh\necho ran\n")
		b.Mkdir("out")
		if err := os.Chmod(b.Path("in/program"), os.ModeSetuid|os.ModeSetgid|0o751); err != nil {
			t.Fatal(err)
		}
		b.Sh("--fake-root --ro in:/in --rw out:/out --workdir /out", `set -e; test -u /in/program
cp -a /in/program copied; install -o 7 -m 4751 /in/program installed; tar -C /in -c program | tar -x
stat -c %a *; ./copied`).Prints("751\n751\n751\nran\n").Says(bitLeftOut)
		if found := setuidFiles(b.Path("out")); found != nil {
			t.Errorf("setuid or setgid on the host: %q", found)
		}
	})
}
