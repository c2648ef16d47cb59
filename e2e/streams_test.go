package e2e

import (
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

// eachInput runs a bash script with text as its standard input, from each kind of source.
func eachInput(t *testing.T, text, script string, check func(box.Result)) {
	for _, kind := range []string{"file", "pipe", "socket"} {
		t.Run(kind, func(t *testing.T) {
			b := scriptBox(t)
			cmd := b.Command("bash", "--norc", "-c", script)
			var reader, writer *os.File
			var err error
			switch kind {
			case "file":
				reader, err = os.Open(b.Write("input", text))
			case "pipe":
				reader, writer, err = os.Pipe()
			case "socket":
				var ends [2]int
				ends, err = unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
				reader, writer = os.NewFile(uintptr(ends[0]), "socket"), os.NewFile(uintptr(ends[1]), "socket")
			}
			if err != nil {
				t.Fatal(err)
			}
			defer reader.Close()
			if writer != nil {
				go func() {
					defer writer.Close()
					_, _ = io.WriteString(writer, text)
				}()
			}
			cmd.Stdin = reader
			check(b.RunCmd(cmd))
		})
	}
}

// scriptBox returns a box in which $E is egressbox, and ./wait_for FILE waits until that exists.
func scriptBox(t *testing.T) *box.Box {
	b := box.New(t).With("E=" + box.Program())
	b.Write("wait_for", "#!/bin/sh\nfor _ in $(seq 3000); do [ -e $1 ] && exit; sleep 0.01; done; exit 9")
	return b
}

func TestParallelJobsLeaveTheLoopItsInput(t *testing.T) {
	// Each job is running before the loop reads on, and until it has ended.
	const script = `while read x; do $E --rw . -- bash -c "touch up$x; ./wait_for go" <&0 & ./wait_for up$x; echo $x; done
touch go; wait`
	eachInput(t, "1\n2\n3\n4\n", script, func(r box.Result) { r.Prints("1\n2\n3\n4\n").Silent() })
}

func TestEachRunTakesOnlyWhatItReads(t *testing.T) {
	text := "one\n" + strings.Repeat("x", 300_001) + "two\nthree\n"
	const script = `$E -- true; $E -- sh -c 'read x; echo $x'; $E -- head -c 300001 | wc -c; $E -- sh -c 'read x; echo $x'; cat`
	eachInput(t, text, script, func(r box.Result) { r.Prints("one\n300001\ntwo\nthree\n").Silent() })
}

func TestInputThatTheCallerHasReadIsWithdrawn(t *testing.T) {
	const script = `cat >job.py <<END
import fcntl, struct, termios, time
def await_bytes(n):
    while struct.unpack('i', fcntl.ioctl(0, termios.FIONREAD, b'1234'))[0] != n: time.sleep(0.01)
await_bytes(8); open('up', 'w'); await_bytes(4); print(input())
END
$E --rw . -- python3 job.py <&0 & ./wait_for up; read x; wait $!`
	eachInput(t, "one\ntwo\n", script, func(r box.Result) { r.Prints("two\n").Silent() })
}

func TestInputThatIsReadTwiceIsAnError(t *testing.T) {
	// While egressbox is stopped, it cannot withdraw the line that the caller reads.
	const script = `$E --rw . -- bash -c 'until read -t 0; do sleep 0.01; done; touch up; ./wait_for go; read x; touch done' <&0 &
./wait_for up; kill -STOP $!; until ! grep -q '^State:.[^T]' /proc/$!/task/*/status; do sleep 0.01; done
read x; touch go; ./wait_for done; kill -CONT $!; wait $!`
	eachInput(t, "one\ntwo\n", script, func(r box.Result) { r.Exits(125).Says("another process read from it") })
}

func TestMessagesOnInputStayWhole(t *testing.T) {
	b := box.New(t)
	b.Write("caller.py", `import socket, subprocess, sys
ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
for message in b'one\n', b'two\n', b'three\n': ours.send(message)
for command in ['true'], ['sh', '-c', 'read x; echo $x; read x; echo $x']: subprocess.run([sys.argv[1], '--', *command], stdin=theirs, check=True)
print(theirs.recv(99))`)
	b.Outside("python3 caller.py " + box.Binary()).Prints("one\ntwo\nb'three\\n'\n")
}

func TestInputThatEndsInAResetIsAnError(t *testing.T) {
	b := box.New(t)
	b.Write("caller.py", `import socket, struct, subprocess, sys
server = socket.create_server(('127.0.0.1', 0))
client = socket.create_connection(server.getsockname())
run = subprocess.Popen([sys.argv[1], '--', 'cat'], stdin=server.accept()[0], stdout=subprocess.PIPE)
client.send(b'half\n')
run.stdout.readline()
if sys.argv[2] == 'reset': client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 0))
client.close()
for unconnected in socket.socket(), socket.socket(socket.AF_UNIX): subprocess.run([sys.argv[1], '--', 'cat'], stdin=unconnected, check=True)
sys.exit(run.wait())`)
	b.RunCmd(b.Command("python3", "caller.py", box.Binary(), "reset")).Exits(125).Says("input was cut short", "connection reset")
	b.RunCmd(b.Command("python3", "caller.py", box.Binary(), "close")).Exits(0).Silent()
}

func TestParallelRunsKeepWritesWhole(t *testing.T) {
	box.NativeOnly(t, "only lines of up to 4 KiB stay whole")
	b := scriptBox(t)
	// A record has no newline, so that only the ends of the writes can keep it whole.
	b.Write("write.py", `import os, sys
letter, size, count, end = sys.argv[1].encode(), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4].encode().replace(b'n', b'\n')
for i in range(count): os.write(1 + i % 2, letter * (size - 1) + end)`)
	const jobs = `jobs() { for c in a b c; do $E -- python3 write.py $c "$@" 2>&1 & done; wait; }; kinds() { tr . '\n' | sort | uniq -c | awk '{print $1}'; }; `
	for script, want := range map[string]string{
		"jobs 100 20000 . | kinds":                   "20000\n",
		"jobs 3000 2000 . | kinds":                   "2000\n",
		"jobs 4096 2000 . | kinds":                   "2000\n",
		"jobs 100 20000 . >>small; kinds <small":     "20000\n",
		"jobs 5000 3000 n >>lines; kinds <lines":     "3000\n",
		"jobs 300000 5 . >>large; kinds <large":      "5\n",
		"jobs 70001 10 . >one-open; kinds <one-open": "10\n",
	} {
		b.RunCmd(b.Command("bash", "-c", jobs+script)).Prints(strings.Repeat(want, 3))
	}
}

func TestClosingAStreamReachesTheFarEnd(t *testing.T) {
	b := scriptBox(t)
	for _, script := range []string{
		`$E --rw . -- bash -c 'echo out; exec >&-; ./wait_for go' | { cat; touch go; }`,
		`$E --rw . --quiet -- bash -c 'echo out >&2; exec >&- 2>&-; ./wait_for go' 2>&1 | { cat; touch go; }`,
		`{ yes 2>/dev/null; touch go; } | $E --rw . -- bash -c 'read x; exec <&-; ./wait_for go; echo out'`,
		// The very first write after the reader has left fails.
		`$E --rw . -- python3 -c 'import os, select; p = select.poll(); p.register(1, 0); p.poll(); open("go", "w")' | true; ./wait_for go; echo out`,
	} {
		b.RunCmd(b.Command("bash", "-o", "pipefail", "-c", "rm -f go; "+script)).Prints("out\n")
	}
}

func TestRefusalIsExplainedAfterTheCommandHasClosedItsOutput(t *testing.T) {
	b := box.New(t)
	const command = ` -- sh -c 'exec >/dev/null 2>&1; sleep 0.2; getent hosts forbidden.test' `
	b.Outside(box.Binary() + command + "2>&1 | cat").Shows("--allow forbidden.test")
	b.Outside(box.Binary()+" --quiet --audit /dev/stdout"+command+"| cat").Shows("forbidden.test", `"exit"`)
}
