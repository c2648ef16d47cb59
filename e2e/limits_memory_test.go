package e2e

import (
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

// holdMemory is the frame for a way to hold MB megabytes. Under the limit it prints "held";
// over it, it waits to be killed.
const holdMemory = `
import ctypes, mmap, os, subprocess, sys, threading, time
libc = ctypes.CDLL(None)
MB = int(sys.argv[1])
def fill(write):
    for _ in range(MB): write(b'x' * (1 << 20))
def hold():
    time.sleep(0.6 if MB < 100 else 60); print('held'); os._exit(0)
`

func TestLimitMemory(t *testing.T) {
	bothWays(t, func(t *testing.T, b *box.Box) {
		const code = holdMemory + "kept = b'x' * (MB << 20); hold()"
		b.Py("--memory 100M", code, "60").Prints("held\n").Silent()
		// The shell would carry on if only the greedy process were killed.
		b.Write("greedy.py", code)
		b.Sh("--memory 100M", "python3 greedy.py 200; sleep 60").Exits(killed).Says("--memory 100M")
	})
}

// Each way holds 60 MB under a limit of 100, so counting it twice fails too.
func TestLimitMemoryWhereverItIsKept(t *testing.T) {
	ways := map[string]string{
		"across processes": `
for _ in range(4):
    r, w = os.pipe()
    if os.fork() == 0: kept = b'x' * (MB << 18); os.write(w, b'.'); time.sleep(80)
    os.read(r, 1)
hold()`,
		"shared by fork": `
kept = b'x' * (MB << 20)
for _ in range(4):
    if os.fork() == 0: time.sleep(80)
hold()`,
		"mapped tmpfs file": `
f = open('/dev/shm/f', 'w+b', 0); fill(f.write); m = mmap.mmap(f.fileno(), 0); m.find(b'y', 0); hold()`,
		"deleted tmpfs file": `f = open('/tmp/f', 'wb', 0); os.unlink('/tmp/f'); fill(f.write); hold()`,
		"memfd":              `f = open(os.memfd_create('m'), 'wb', 0); fill(f.write); hold()`,
		"mapped memfd": `
f = open(os.memfd_create('m'), 'wb', 0); fill(f.write); m = mmap.mmap(f.fileno(), 0); m.find(b'y', 0); hold()`,
		"shared anonymous": `m = mmap.mmap(-1, MB << 20); fill(m.write); hold()`,
		"detached System V": `
libc.shmat.restype = ctypes.c_void_p
for _ in range(MB // 10):
    at = libc.shmat(libc.shmget(0, 10 << 20, 0o600), None, 0)
    ctypes.memset(at, 1, 10 << 20); libc.shmdt(ctypes.c_void_p(at))
hold()`,
		"non-dumpable": `libc.prctl(4, 0, 0, 0, 0); kept = b'x' * (MB << 20); hold()`,
		"main thread gone": `
def work():
    while open('/proc/self/stat').read().split()[2] != 'Z': time.sleep(0.01)
    kept = b'x' * (MB << 20); hold()
threading.Thread(target=work).start(); libc.pthread_exit(None)`,
	}
	bothWaysOnce(t, func(t *testing.T, b *box.Box) {
		for name, code := range ways {
			t.Run(name, func(t *testing.T) {
				b.On(t).Py("--memory 100M", holdMemory+code, "60").Prints("held\n").Silent()
				b.On(t).Py("--memory 100M", holdMemory+code, "160").Exits(killed).Says("--memory 100M")
			})
		}
	})
}

func TestLimitMemoryHiddenMemfd(t *testing.T) {
	bothWaysOnce(t, func(_ *testing.T, b *box.Box) {
		b.Py("--memory 100M", holdMemory+`
libc.prctl(4, 0, 0, 0, 0); f = open(os.memfd_create('m'), 'wb', 0); fill(f.write); hold()`, "160").Exits(killed).Says("--memory")
	})
}

func TestLimitMemoryCountsOnlyRealMemory(t *testing.T) {
	bothWaysOnce(t, func(_ *testing.T, b *box.Box) {
		b.Py("--memory 100M", holdMemory+"m = mmap.mmap(-1, 8 << 30, mmap.MAP_PRIVATE, 0); hold()", "0").Prints("held\n")
		// The child of vfork shows its parent's memory for as long as the FIFO holds it up.
		b.Py("--memory 100M", holdMemory+`
kept = b'x' * (MB << 20)
os.mkfifo('/tmp/fifo'); subprocess.Popen('sleep 1; : >/tmp/fifo', shell=True)
os.posix_spawn('/bin/true', ['true'], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, '/tmp/fifo', os.O_RDONLY, 0)])
hold()`, "60").Prints("held\n")
	})
}

// Both runtimes reserve gigabytes of address space at start.
func TestLimitMemoryRunsNode(t *testing.T) {
	bothWaysOnce(t, func(_ *testing.T, b *box.Box) {
		b.Need("node")
		const code = "const kept = Buffer.alloc(process.argv[1] << 20, 1); new WebAssembly.Memory({initial: 1});" +
			"setTimeout(() => console.log(kept.length >> 20), process.argv[1] > 512 ? 60000 : 300)"
		b.Run("--memory", "512M", "--", "node", "-e", code, "200").Prints("200\n")
		b.Run("--memory", "512M", "--", "node", "-e", code, "700").Exits(killed).Says("--memory 512M")
	})
}

func TestLimitMemoryRunsJava(t *testing.T) {
	bothWaysOnce(t, func(_ *testing.T, b *box.Box) {
		b.Need("java")
		b.Write("Main.java", `class Main { public static void main(String[] a) throws Exception {
			byte[] kept = new byte[100 << 20]; Thread.sleep(300); System.out.println(kept.length >> 20); } }`)
		b.Run("--memory", "512M", "--", "java", "Main.java").Prints("100\n")
	})
}
