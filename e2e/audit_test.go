package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

// auditLine is a line of the log, with its values as text.
type auditLine map[string]string

func readAuditLog(t *testing.T, b *box.Box, name string) (lines []auditLine) {
	t.Helper()
	for text := range strings.Lines(b.Read(name)) {
		var raw map[string]json.RawMessage
		if err := json.Unmarshal([]byte(text), &raw); err != nil {
			t.Fatalf("line %q: %v", text, err)
		}
		line := auditLine{}
		for key, value := range raw {
			line[key] = strings.Trim(string(value), `"`)
		}
		if line["v"] != "1" || line["time"] == "" || line["run"] == "" || line["event"] == "" {
			t.Fatalf("line %q lacks a field", text)
		}
		lines = append(lines, line)
	}
	return lines
}

// countAudited returns how many events have all the key=value pairs in want.
func countAudited(lines []auditLine, want string) (events int) {
	for _, line := range lines {
		if !slices.ContainsFunc(strings.Fields(want), func(pair string) bool {
			key, value, _ := strings.Cut(pair, "=")
			return line[key] != value
		}) {
			count := 1
			_, _ = fmt.Sscan(line["count"], &count)
			events += count
		}
	}
	return events
}

func TestAuditTellsTheWholeRun(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Py("--allow api.internal:7000 --audit log --quiet --env TOKEN=s3cr3t", `import socket
s = socket.create_connection(('api.internal', 7000)); s.sendall(bytes(1234)); s.shutdown(1); s.makefile().read()
for host in 'forbidden.test', '203.0.113.20':
    try: socket.create_connection((host, 80))
    except OSError: pass`, "s3cr3t").Prints("").Silent()
		b.Sh("--audit log --timeout 0.2", "sleep 60").Exits(124)
		lines := readAuditLog(t, b, "log")
		for _, want := range []string{
			"event=dns verdict=allow host=api.internal",
			"event=connect verdict=allow host=api.internal addr=10.77.0.5 port=7000 proto=tcp rule=api.internal:7000",
			"event=close host=api.internal bytes_up=1234 bytes_down=11",
			"event=dns verdict=deny host=forbidden.test",
			"event=connect verdict=deny addr=203.0.113.20 port=80",
			"event=exit exit_code=0", "event=limit limit=timeout", "event=exit exit_code=124",
		} {
			if countAudited(lines, want) == 0 {
				t.Errorf("no %s in\n%s", want, b.Read("log"))
			}
		}
		if lines[0]["event"] != "start" || lines[len(lines)-1]["event"] != "exit" || strings.Contains(b.Read("log"), "s3cr3t") {
			t.Errorf("out of order, or holds a secret:\n%s", b.Read("log"))
		}
	})
}

// askNames sends one query for each of argv[1] new names, and waits for each answer.
const askNames = `import socket, sys
s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM); s.settimeout(30)
s.connect(([l.split()[1] for l in open('/etc/resolv.conf') if l.startswith('nameserver')][0], 53))
for i in range(int(sys.argv[1])):
    s.send(b'\0\1\1\0\0\1\0\0\0\0\0\0\6%06d\4test\0\0\1\0\1' % i); s.recv(512)
print('done')`

func TestAuditOfAFloodIsBoundedAndComplete(t *testing.T) {
	b := box.New(t)
	const names = 10_000
	result := b.Py("--allow api.internal --audit log", askNames, fmt.Sprint(names)).Prints("done\n").Says("not shown")
	lines := readAuditLog(t, b, "log")
	if got := countAudited(lines, "event=dns verdict=deny"); got != names || len(lines) > names/4 || strings.Count(result.Stderr, "\n") > 60 {
		t.Errorf("%d lines account for %d refusals; stderr has %d lines", len(lines), got, strings.Count(result.Stderr, "\n"))
	}
}

func TestRefusalsGoOnWhileNobodyReadsStderr(t *testing.T) {
	b := box.New(t)
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	defer w.Close()
	const fill = "import fcntl, os; os.write(2, bytes(fcntl.fcntl(2, 1032)))\n" // F_GETPIPE_SZ
	cmd := b.Command(box.Binary(), "--allow", "api.internal", "--", "python3", "-c", fill+askNames, "500")
	cmd.Stderr = w
	b.RunCmd(cmd).Prints("done\n")
}

func TestAuditLogSharedByManyRuns(t *testing.T) {
	b := box.New(t)
	const runs, names = 8, 200
	var started []*box.Process
	for range runs {
		started = append(started, b.StartPy("--allow api.internal --audit log", askNames, fmt.Sprint(names)))
	}
	for _, p := range started {
		p.Wait().Prints("done\n")
	}
	lines := readAuditLog(t, b, "log")
	for _, line := range lines {
		if line["event"] == "start" && countAudited(lines, "event=dns run="+line["run"]) != names {
			t.Errorf("run %s lost lines", line["run"])
		}
	}
	if got := countAudited(lines, "event=exit"); got != runs {
		t.Errorf("%d runs ended", got)
	}
}

func TestAuditLogThatCannotBeOpenedRunsNothing(t *testing.T) {
	b := box.New(t)
	b.Sh("--audit absent/log", "echo ran").Misuse("absent")
	b.Sh("--audit /dev/full", "echo ran").Misuse("audit log", "no space")
	b.Sh("--audit journal", "echo ran").Misuse("journald")
}

func TestFullDiskEndsTheRunAndLeavesWholeLines(t *testing.T) {
	b := box.New(t)
	b.Need("unshare", "mount")
	b.Mkdir("small")
	const script = `mount -t tmpfs -o size=8k tmpfs small &&
		unshare --map-user=4242 --map-group=4242 "$0" --allow api.internal --audit small/log --quiet -- python3 -c "$1" 900
		status=$?; cp small/log log; exit $status`
	result := b.RunCmd(b.Command("unshare", "-Urm", "sh", "-c", script, box.Binary(), askNames+"\nimport signal; signal.pause()"))
	result.Exits(125).Says("audit log", "no space")
	if lines := readAuditLog(t, b, "log"); len(lines) < 10 {
		t.Errorf("only %d lines were written first", len(lines))
	}
}

func TestAuditLogFollowsRotation(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		p := b.StartSh("--allow api.internal --audit log", "echo ready; read go; getent hosts api.internal >/dev/null")
		p.WaitFor("ready\n")
		b.Outside("mv log log.1")
		p.Send("\n")
		p.Wait().Exits(0)
		if countAudited(readAuditLog(t, b, "log.1"), "event=start") != 1 || countAudited(readAuditLog(t, b, "log"), "host=api.internal") == 0 {
			t.Errorf("old:\n%snew:\n%s", b.Read("log.1"), b.Read("log"))
		}
	})
}
