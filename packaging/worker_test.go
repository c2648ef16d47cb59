package packaging

import (
	"encoding/json"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/egressbox/egressbox/internal/testing/lab"
)

type answer struct {
	Stdout, Stderr string
	Returncode     int
	Blocked        []string
}

// client is one connection to a worker's socket.
type client struct {
	t    *testing.T
	conn net.Conn
}

func workerSocket(name string) string { return "/run/egressbox-workers/" + name + ".sock" }

// startWorker starts a worker's socket, and returns the service behind it.
func startWorker(t *testing.T, name, policy string) unit {
	t.Helper()
	write(t, "/etc/egressbox/workers/"+name+".toml", policy)
	socket, service := unit("egressbox-worker@"+name+".socket"), unit("egressbox-worker@"+name+".service")
	service.manage(t)
	socket.manage(t)
	sh(t, "systemctl start "+string(socket))
	return service
}

func dial(t *testing.T, name string) client {
	t.Helper()
	conn, err := net.Dial("unix", workerSocket(name))
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(lab.Patience)))
	return client{t, conn}
}

func (c client) send(script string) client {
	c.t.Helper()
	must(c.t, json.NewEncoder(c.conn).Encode(map[string]string{"language": "sh", "code": script}))
	return c
}

func (c client) receive() (a answer) {
	c.t.Helper()
	must(c.t, json.NewDecoder(c.conn).Decode(&a))
	return a
}

func TestWorkerSocketsHaveAPolicyEach(t *testing.T) {
	one, two := startWorker(t, "one", `allow = ["a.test"]`), startWorker(t, "two", `allow = ["b.test"]`)
	for name, hosts := range map[string][2]string{"one": {"a.test", "b.test"}, "two": {"b.test", "a.test"}} {
		got := dial(t, name).send(fmt.Sprintf("curl -s %s; curl -s %s/from-worker", hosts[0], hosts[1])).receive()
		equal(t, got.Stdout, "hello from "+hosts[0])
		contains(t, strings.Join(got.Blocked, " "), hosts[1])
		if visited(hosts[1] + "/from-worker") {
			t.Errorf("worker %s reached %s", name, hosts[1])
		}
	}
	if uid := one.show(t, "UID"); uid == two.show(t, "UID") || uid == "0" {
		t.Errorf("the workers share uid %s, or it is root's", uid)
	}
	logs(t, "-u egressbox-worker@one EGRESSBOX_VERDICT=deny", "b.test")
	equal(t, dial(t, "one").send("pwd; ls -A; touch file").receive().Stdout, "/var/tmp\n")
	equal(t, dial(t, "one").send("ls -A").receive().Stdout, "")

	write(t, "/etc/egressbox/workers/one.toml", `allow = ["b.test"]`)
	sh(t, "systemctl restart egressbox-worker@one")
	equal(t, dial(t, "one").send("curl -s a.test; curl -s b.test").receive().Stdout, "hello from b.test")
}

func TestWorkerServesManyClientsAtOnce(t *testing.T) {
	const clients = 16
	service := startWorker(t, "crowd", `scratch = "/var/lib/egressbox/workers/crowd"`)
	var all []client
	for i := range clients {
		// No task ends until all are running.
		all = append(all, dial(t, "crowd").send(fmt.Sprintf(`touch %d; until [ $(ls | wc -l) = %d ]; do sleep 0.2; done; echo %[1]d`, i, clients)))
	}
	for i, c := range all {
		equal(t, c.receive().Stdout, fmt.Sprintln(i))
	}

	// A client that hangs up takes its task along, and no one else's.
	uid := service.show(t, "UID")
	running := func(seconds string) bool {
		_, err := try("pgrep -u " + uid + " -xf 'sleep " + seconds + "'")
		return err == nil
	}
	all[0].send("sleep 1000")
	all[1].send("sleep 1001")
	lab.Eventually(t, "both tasks", func() bool { return running("1000") && running("1001") })
	must(t, all[0].conn.Close())
	lab.Eventually(t, "the abandoned task to end", func() bool { return !running("1000") })
	equal(t, fmt.Sprint(running("1001")), "true")

	sh(t, "systemctl stop egressbox-worker@crowd.socket")
	lab.Eventually(t, "the worker to stop", func() bool { return service.show(t, "SubState") == "dead" })
	fails(t, "pgrep -a -u "+uid)
	fails(t, "ls "+workerSocket("crowd"))
}

func TestOnlyTheGroupMayUseAWorker(t *testing.T) {
	startWorker(t, "gated", "")
	use := fmt.Sprintf(`python3 -c 'import socket
s = socket.socket(socket.AF_UNIX); s.connect(%q); s.sendall(b"{\"code\": \"print(6 * 7)\"}\n"); print(s.makefile().readline())'`, workerSocket("gated"))
	contains(t, fails(t, "runuser -u tester -- "+use), "Permission denied")
	contains(t, sh(t, "runuser -u tester -g tester -G egressbox -- "+use), `"42\n"`)
}

func TestWorkerWithABadPolicyDropsItsClient(t *testing.T) {
	service := startWorker(t, "broken", "alow = []")
	if n, err := dial(t, "broken").conn.Read(make([]byte, 1)); n > 0 || strings.Contains(err.Error(), "timeout") {
		t.Fatalf("read %d bytes: %v", n, err)
	}
	logs(t, "-t broken", "broken.toml:1")
	equal(t, service.show(t, "SubState"), "failed")

	write(t, "/etc/egressbox/workers/broken.toml", "")
	equal(t, dial(t, "broken").send("echo mended").receive().Stdout, "mended\n")
}

func TestWorkerThatCannotMakeASandboxTellsItsClient(t *testing.T) {
	startWorker(t, "lost", `ro = ["/absent"]`)
	got := dial(t, "lost").receive()
	equal(t, fmt.Sprint(got.Returncode), "125")
	contains(t, got.Stderr, "/absent")
}
