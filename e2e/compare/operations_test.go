package compare

import (
	"bufio"
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

//go:embed actor.py
var actorSource string

const (
	stepsPerSeed = 600
	hostPort     = 7005
)

// A step is one operation of actor.py, done by the command or beside it by the host.
type step struct {
	byHost    bool
	operation []any
}

func byCommand(operation ...any) step { return step{false, operation} }
func byHost(operation ...any) step    { return step{true, operation} }

// path is one of so few that operations often meet. The audit log makes rw/logs a directory that is pinned.
func (d dice) path(tree string) string {
	return tree + pick(d, "", "", "/sub", "/logs") + pick(d, "/a", "/b", "/c")
}

func (d dice) change(tree string) []any {
	path := d.path(tree)
	return pick(d, [][]any{
		{"write", path, d.size(18)}, {"write", path, d.size(18)}, {"append", path, d.size(12)}, {"truncate", path, d.size(12)},
		{"save", path, d.size(18)}, {"save", path, d.size(18)}, {"rename", path, d.path(tree)}, {"link", path, d.path(tree)},
		{"symlink", pick(d, "a", "b", "sub"), path}, {"unlink", path}, {"unlink", path}, {"mkdir", path}, {"rmdir", path},
		{"chmod", path, pick(d, 0o700, 0o755)}, {"query", tree + "/db", fmt.Sprintf("insert into t values (%d)", d.size(20))},
	}...)
}

func (d dice) look(tree string) []any {
	path := d.path(tree)
	return pick(d, [][]any{
		{"read", path}, {"read", path}, {"mapped", path}, {"readlink", path}, {"examine", path}, {"examine", tree + pick(d, "", "/sub")},
		d.lock(path), d.lock(path), {"reread", path}, {"release", path}, {"changes"}, {"query", tree + "/db", "select sum(n) from t"},
	}...)
}

func (d dice) lock(path string) []any { return []any{"hold", path, pick(d, "flock", "lockf", "open")} }

func (d dice) exchange() []any {
	host := pick(d, "api.internal", "six.test")
	return pick(d, [][]any{
		{"connect", host, pick(d, 7001, 7003)}, {"connect", "127.0.0.1", hostPort}, {"connect", "localhost", hostPort},
		{"upload", host, 7000, d.size(23)}, {"upload", host, 7001, d.size(15)}, {"upload", host, 7003, 1},
		{"datagram", host, 7001, d.size(15)}, {"datagram", "127.0.0.1", 7003, d.size(10)},
	}...)
}

func (d dice) steps() []step {
	var steps []step
	for _, tree := range []string{"ro", "rw"} {
		steps = append(steps, byHost("query", tree+"/db", "create table t (n)"), byCommand("watch", tree), byCommand("watch", tree+"/sub"))
	}
	for range stepsPerSeed {
		tree := pick(d, "ro", "rw")
		steps = append(steps, pick(d,
			byCommand(d.look(tree)...), byCommand(d.look(tree)...), byCommand(d.look("ro")...), byCommand(d.change("rw")...), byCommand(d.exchange()...),
			byHost(d.change(tree)...), byHost(d.change("ro")...), byHost(d.look("rw")...),
			pick(d, byHost(d.lock(d.path(tree))...), byHost("release", d.path(tree)), byHost("listen", hostPort)),
		))
	}
	if box.UnderGVisor() {
		steps = slices.DeleteFunc(steps, differsUnderGVisor)
	}
	return steps
}

// differsUnderGVisor is true of locks, inotify and the host's loopback, whose port may be closed. See docs/gvisor.md.
func differsUnderGVisor(s step) bool {
	has := func(word string) bool { return slices.Contains(s.operation, any(word)) }
	return has("flock") || has("lockf") || has("changes") || has("127.0.0.1") || has("localhost")
}

// An actor is a running actor.py.
type actor struct {
	*box.Process
	outcomes *bufio.Scanner
}

func startActor(t *testing.T, b *box.Box, role string, prefix ...string) actor {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	t.Cleanup(func() { _ = reader.Close() })
	args := append(prefix, "python3", "-c", actorSource, role)
	cmd := b.Command(args[0], args[1:]...)
	cmd.Stdout = writer
	outcomes := bufio.NewScanner(reader)
	outcomes.Buffer(nil, 1<<24)
	return actor{b.StartCmd(cmd), outcomes}
}

// play returns the outcome of each step in a fresh tree, with prefix before the command.
func play(t *testing.T, steps []step, prefix ...string) (outcomes []string) {
	b := box.New(t)
	b.Outside("mkdir -p ro/sub ro/logs rw/sub rw/logs; touch rw/logs/audit")
	actors := map[bool]actor{false: startActor(t, b, "command", prefix...), true: startActor(t, b, "host")}
	for _, s := range steps {
		a := actors[s.byHost]
		line, _ := json.Marshal(s.operation)
		_, _ = io.WriteString(a.Stdin, string(line)+"\n")
		if !a.outcomes.Scan() {
			t.Fatalf("no outcome of %s: %v", line, a.Finish())
		}
		outcomes = append(outcomes, a.outcomes.Text())
	}
	for _, a := range actors {
		a.Finish().Exits(0)
	}
	return outcomes
}

// readOnlyFlag is the one with which this kernel shows the host's present state.
func readOnlyFlag() string {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno == 0 && version >= 9 {
		return "--ro"
	}
	return "--live"
}

func TestFilesAndSocketsBehaveAsOutside(t *testing.T) {
	lab.Need(t, "python3")
	flags := box.Split(fmt.Sprint(readOnlyFlag(), " ro --rw rw --audit rw/logs/audit --allow localhost:", hostPort, " --allow udp://localhost:7003",
		" --allow api.internal:7000-7003 --allow six.test:7000-7003 --allow udp://api.internal:7001 --allow udp://six.test:7001 --"))
	eachSeed(t, func(t *testing.T, d dice) {
		steps := d.steps()
		outside, inside := play(t, steps), play(t, steps, append([]string{box.Binary()}, flags...)...)
		for i, s := range steps {
			if inside[i] != outside[i] {
				t.Fatalf("step %d, %+v, gave\n%.300s outside, and\n%.300s inside; before it came %+v", i, s, outside[i], inside[i], steps[max(i-10, 0):i])
			}
		}
	})
}
