package e2e

import (
	"path/filepath"
	"regexp"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

// protocolClient is a client that is written from docs/protocol.md alone.
const protocolClient = `
import json, os, socket, sys
path, name = sys.argv[1:]
def connect():
    s = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    s.connect(path)
    return s
def send(message, *fds):
    s = connect()
    body = message if isinstance(message, bytes) else json.dumps({"version": 1, "name": name, **message}).encode()
    if "gvisor" in os.uname().release: s.send(body)  # no descriptor leaves gVisor
    else: socket.send_fds(s, [body], [os.pidfd_open(os.getpid()), *fds])
    return s
def last(s):
    while "event" in (reply := json.loads(s.recv(65536))): pass
    return reply
def run(script, *fds, **more):
    streams = ["null", "pipe" if fds else "null", "null"]
    return send({"op": "exec", "args": ["sh", "-c", script], "streams": streams, **more}, *fds)
`

func speak(t *testing.T, flags, code string) box.Result {
	t.Helper()
	b := box.New(t)
	b.Need("python3")
	dir := withRuntimeDir(b)
	s := startSession(t, b, flags)
	return b.RunCmd(b.Command("python3", "-c", protocolClient+code, filepath.Join(dir, s.name+".sock"), s.name))
}

func TestProtocolRefusesBadRequestsWithTheCause(t *testing.T) {
	speak(t, "", `
r, w = os.pipe()
file, sock = os.open("leak", os.O_WRONLY | os.O_CREAT), socket.socket()
for s, cause in [
    (send(b"{"), "malformed"), (send(b"[]"), "malformed"), (send(b"{} {}"), "malformed"),
    (send({"op": "status", "version": 2, "new": 1}), "version 2"),
    (send({"op": "dance"}), "does not know"),
    (run("true", user=0), '"user"'),
    (run("true", timeout=-1), "negative"),
    (run("true", env=["HOME"]), "NAME=VALUE"),
    (run("true", args=[]), "no command"),
    (run("true", args=["echo", "a\0b"]), "NUL"),
    (run("true", streams=["pipe"]), "three"),
    (run("true", streams=["pipe", "null", "null"]), "no descriptor"),
    (run("true", r), "wrong end"), (run("true", file), "not a pipe"), (run("true", sock.fileno()), "not a pipe"),
    (run("true", w, w), "more descriptors"), (run("true", file, streams=["null", "shared", "null"]), "not a pipe"),
    (send({"op": "discard"}, file), "not a pipe"),
    (send({"op": "call", "resident": "r"}, r, w), "needs 4 pipes"),
    (send({"op": "allow"}), "no rule"),
]:
    error = last(s).get("error", "")
    assert cause in error, (cause, error)
print(last(run("exit 3"))["exit"]["code"])
`).Prints("3\n")
}

func TestProtocolClientHarmsNoOther(t *testing.T) {
	speak(t, "", `
silent = [connect() for _ in range(200)]
half = send(b" " * 65536)
r, w = os.pipe()
unread = run("yes", w)
deaf = run("for i in $(seq 200); do getent hosts $i.site.test; done; touch /tmp/done; sleep 100")
unanswered = run("true", streams=["terminal"] * 3)
listing = send({"op": "list", "path": "/usr/bin"})
rude = run("sleep 100")
rude.recv(65536); rude.send(b"nonsense")
print(last(rude)["exit"]["code"])
print(last(run("until [ -e /tmp/done ]; do sleep .01; done"))["exit"]["code"])
print(last(send({"op": "stop"})).get("error"))
`).Prints("137\n0\nNone\n")
}

func TestProtocolPagesExampleRuns(t *testing.T) {
	b := box.New(t)
	b.Need("python3")
	page, err := filepath.Abs("../docs/protocol.md")
	if err != nil {
		t.Fatal(err)
	}
	example := regexp.MustCompile("(?s)```python\n(.*?)```").FindStringSubmatch(b.Read(page))[1]
	withRuntimeDir(b)
	b.Run("start", "--name", "work").Prints("")
	defer b.Run("stop", "work")
	b.RunCmd(b.Command("python3", "-c", example)).Prints("hello\n0\n")
}

func TestCommandCannotSteerItsSession(t *testing.T) {
	b := box.New(t)
	b.Need("python3", "curl")
	dir := withRuntimeDir(b)
	base := filepath.Dir(dir)
	s := startSession(t, b, "--rw "+base)
	b.Outside("ln " + filepath.Join(dir, s.name+".sock") + " " + base + "/link")
	const widen = `
try: print("obeyed" if send({"op": "allow", "rules": ["api.internal"]}).recv(65536) else "refused")
except ConnectionError: print("refused")`
	client := []string{"python3", "-c", protocolClient + widen, base + "/link", s.name}
	b.Run(append([]string{"exec", s.name}, client...)...).Prints("refused\n")
	s.sh(box.Curl + "api.internal/ping").Exits(6)
	b.RunCmd(b.Command(client[0], client[1:]...)).Prints("obeyed\n")
	s.sh(box.Curl + "api.internal/ping").Prints("pong\n")
}
