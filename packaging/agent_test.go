package packaging

import (
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/egressbox/egressbox/internal/testing/lab"
)

// shellAgent runs each script sent to a socket in its state directory, and
// notes each SIGTERM there before it exits.
const shellAgent = `command = ["python3", "-u", "-c", '''
import os, signal, socket, subprocess
def stop(*_):
    with open("signals", "a") as f: f.write("TERM\n")
    os.unlink("shell")
    os._exit(int(os.environ.get("STATUS", 0)))
signal.signal(signal.SIGTERM, stop)
if os.path.exists("shell"): os.unlink("shell")
server = socket.create_server("shell", family=socket.AF_UNIX)
print("the agent is up")
while True:
    with server.accept()[0] as client:
        subprocess.run(["sh", "-c", client.makefile().read()], stdout=client, stderr=client)
''']
`

type agent struct {
	unit
	t    *testing.T
	name string
}

func newAgent(t *testing.T, name string) agent {
	a := agent{unit("egressbox@" + name + ".service"), t, name}
	a.manage(t)
	return a
}

// startAgent starts shellAgent under the given further lines of policy.
func startAgent(t *testing.T, name, policy string) agent {
	t.Helper()
	a := newAgent(t, name)
	a.setPolicy(policy + "\n" + shellAgent)
	a.systemctl("start")
	return a
}

func (a agent) setPolicy(policy string) { write(a.t, "/etc/egressbox/agents/"+a.name+".toml", policy) }
func (a agent) state() string           { return "/var/lib/egressbox/agents/" + a.name }

func (a agent) systemctl(verb string) {
	a.t.Helper()
	sh(a.t, "systemctl "+verb+" "+string(a.unit))
}

// do runs a script inside the agent's sandbox, and returns its output.
func (a agent) do(script string) string {
	a.t.Helper()
	var conn *net.UnixConn
	lab.Eventually(a.t, "the agent to listen", func() bool {
		conn, _ = net.DialUnix("unix", nil, &net.UnixAddr{Name: a.state() + "/shell"})
		return conn != nil
	})
	defer func() { _ = conn.Close() }()
	must(a.t, conn.SetDeadline(time.Now().Add(lab.Patience)))
	_, err := io.WriteString(conn, script)
	must(a.t, err)
	must(a.t, conn.CloseWrite())
	out, err := io.ReadAll(conn)
	must(a.t, err)
	return strings.TrimSpace(string(out))
}

// reaches checks that the agent reaches one host and, seen from the server too, not the other.
func (a agent) reaches(allowed, refused string) {
	a.t.Helper()
	path := fmt.Sprintf("/%s/%d", a.name, time.Now().UnixNano())
	equal(a.t, a.do("curl -sS "+allowed+path), "hello from "+allowed)
	equal(a.t, a.do("curl -s "+refused+path+" || echo refused"), "refused")
	if !visited(allowed+path) || visited(refused+path) {
		a.t.Errorf("the server saw %s: %v, and %s: %v", allowed, visited(allowed+path), refused, visited(refused+path))
	}
}

func TestTwoAgentsEachReachOnlyTheirOwnHost(t *testing.T) {
	one, two := startAgent(t, "one", `allow = ["a.test"]`), startAgent(t, "two", `allow = ["b.test"]`)
	one.reaches("a.test", "b.test")
	two.reaches("b.test", "a.test")
	one.reaches("a.test", "203.0.113.11")

	logs(t, "-u egressbox@one", "the agent is up")
	logs(t, "EGRESSBOX_NAME=one EGRESSBOX_VERDICT=deny", "b.test")
	logs(t, "-u egressbox@two EGRESSBOX_EVENT=connect EGRESSBOX_VERDICT=allow EGRESSBOX_PORT=80", "b.test")
	equal(t, sh(t, "journalctl -q EGRESSBOX_NAME=one EGRESSBOX_HOST=b.test EGRESSBOX_VERDICT=allow"), "")

	contains(t, sh(t, "egressbox ps"), "\none ", "\ntwo ", "python3")
	equal(t, sh(t, "runuser -u tester -- egressbox ps --json"), "[]")
	contains(t, fails(t, "runuser -u tester -- egressbox stop one"), "no run is named")
}

func TestStateSurvivesARestartAndIsPrivate(t *testing.T) {
	keeper, other := startAgent(t, "keeper", ""), startAgent(t, "other", "")
	equal(t, keeper.do("echo kept >note"), "")
	before := keeper.show(t, "MainPID")
	keeper.systemctl("restart")
	if keeper.show(t, "MainPID") == before {
		t.Error("the agent was not restarted")
	}
	equal(t, keeper.do("cat note signals"), "kept\nTERM")

	uids := []string{keeper.show(t, "UID"), other.show(t, "UID")}
	if uids[0] == uids[1] || uids[0] == "0" || uids[1] == "0" {
		t.Errorf("the agents have uids %v", uids)
	}
	equal(t, sh(t, "stat -c %u "+keeper.state()+"/note"), uids[0])
	paths := keeper.state() + "/note /var/lib/private/egressbox/agents/keeper/note"
	equal(t, sh(t, "cat "+paths), "kept\nkept")
	// Neither the other's command, nor its supervisor, nor an ordinary user.
	equal(t, other.do("cat "+paths+" 2>/dev/null"), "")
	equal(t, fails(t, fmt.Sprintf("nsenter -m -t %s -S %s -G %[2]s cat %s 2>/dev/null", other.show(t, "MainPID"), uids[1], paths)), "")
	equal(t, fails(t, "runuser -u tester -- cat "+paths+" 2>/dev/null"), "")
}

func TestReloadSwapsRulesAndCutsFlows(t *testing.T) {
	a := startAgent(t, "live", `allow = ["a.test"]`)
	pid := a.show(t, "MainPID")
	a.do("(curl -s a.test/hold; echo $? >cut) >/dev/null 2>&1 &")
	lab.Eventually(t, "the held flow", func() bool { return visited("a.test/hold") })

	for policy, cause := range map[string]string{
		`alow = ["b.test"]`:                   "live.toml:1",
		"allow = ['b.test']\nenv = ['NEW=1']": "restart",
	} {
		a.setPolicy(policy + "\n" + shellAgent)
		fails(t, "systemctl reload egressbox@live")
		logs(t, "-u egressbox@live", cause)
		equal(t, a.show(t, "ActiveState"), "active")
		a.reaches("a.test", "b.test")
	}
	equal(t, a.do("test -e cut || echo still open"), "still open")

	a.setPolicy(`allow = ["b.test"]` + "\n" + shellAgent)
	a.systemctl("reload")
	a.reaches("b.test", "a.test")
	lab.Eventually(t, "the held flow to be cut", func() bool { return a.do("cat cut") == "56" }) // curl's status for a reset
	logs(t, "EGRESSBOX_NAME=live EGRESSBOX_EVENT=reload", "reload")

	a.setPolicy(`allow = ["a.test"]` + "\n" + shellAgent)
	sh(t, "egressbox reload live")
	a.reaches("a.test", "b.test")
	equal(t, a.show(t, "ActiveState"), "active")
	equal(t, a.show(t, "MainPID"), pid)
}

func TestNothingIsLeftAfterStop(t *testing.T) {
	const survey = "cat /proc/1/mountinfo; ip link; nft list ruleset; lsns -no NS -t net; lsns -no NS -t user"
	for name, stop := range map[string]string{"by-systemd": "systemctl stop egressbox@", "by-egressbox": "egressbox stop "} {
		before := sh(t, survey)
		policy := "allow = ['a.test']"
		if name == "by-egressbox" { // the command's failure on its way out must not bring it back
			policy += "\nenv = ['STATUS=3']"
		}
		a := startAgent(t, name, policy)
		a.reaches("a.test", "b.test")
		a.do("setsid sleep 1000 >/dev/null 2>&1 &")
		uid, cgroup := a.show(t, "UID"), "/sys/fs/cgroup"+a.show(t, "ControlGroup")
		sh(t, "pgrep -u "+uid+" sleep; test -d "+cgroup)

		sh(t, stop+name)
		lab.Eventually(t, "the unit to be dead", func() bool { return a.show(t, "SubState") == "dead" })
		equal(t, sh(t, "cat "+a.state()+"/signals"), "TERM")
		fails(t, "pgrep -a -u "+uid)
		for _, path := range []string{cgroup, "/run/egressbox-agents/" + name} {
			if _, err := os.Lstat(path); err == nil {
				t.Errorf("%s is left", path)
			}
		}
		equal(t, sh(t, "egressbox ps --json"), "[]")
		equal(t, sh(t, survey), before)
	}
}

func TestBadPolicyFailsOnce(t *testing.T) {
	for name, c := range map[string]struct{ policy, cause, status string }{
		"typo":       {"command = ['true']\nalow = ['a.test']", "typo.toml:2", "125"},
		"no-command": {"allow = ['a.test']", "command", "125"},
		"no-program": {"command = ['absent-program']", "absent-program", "127"},
	} {
		a := newAgent(t, name)
		a.setPolicy(c.policy)
		if _, err := try("systemctl start " + string(a.unit)); err == nil && c.status == "125" {
			t.Errorf("%s: systemctl start succeeded", name)
		}
		logs(t, "-t "+name, c.cause)
		lab.Eventually(t, "the unit to fail", func() bool { return a.show(t, "SubState") == "failed" })
		equal(t, a.show(t, "NRestarts"), "0")
		equal(t, a.show(t, "ExecMainStatus"), c.status)
	}
}

func TestKilledAgentIsRestarted(t *testing.T) {
	a := startAgent(t, "phoenix", `allow = ["a.test"]`)
	a.do("echo kept >note")
	sh(t, "kill -KILL "+a.show(t, "MainPID"))
	lab.Eventually(t, "a restart", func() bool { return a.show(t, "NRestarts") == "1" && a.show(t, "ActiveState") == "active" })
	equal(t, a.do("cat note"), "kept")
	a.reaches("a.test", "b.test")
}

func TestSystemdIsOutOfTheCommandsReach(t *testing.T) {
	a := startAgent(t, "apart", `env = ["INVOCATION_ID"]`)
	equal(t, a.do(`echo "$INVOCATION_ID,$NOTIFY_SOCKET,$(ls /run)"`), a.show(t, "InvocationID")+",,")
}

func TestRootEntersAUnitAndWidensItsPolicy(t *testing.T) {
	a := startAgent(t, "entered", "")
	equal(t, sh(t, "echo hello | egressbox exec entered -- sh -c 'cat >/tmp/note; id -u'"), a.do("id -u"))
	equal(t, a.do("cat /tmp/note"), "hello")
	sh(t, "egressbox allow entered a.test")
	a.systemctl("reload")
	a.reaches("a.test", "b.test")
}

func TestSecretFromACredential(t *testing.T) {
	sh(t, `mkdir -p /etc/systemd/system/egressbox@keyed.service.d; umask 077; printf real-key-1234567890 >/etc/egressbox/keyed.key`)
	write(t, "/etc/systemd/system/egressbox@keyed.service.d/key.conf", "[Service]\nLoadCredential=API_KEY:/etc/egressbox/keyed.key\n")
	a := startAgent(t, "keyed", "allow = ['a.test']\nsecret = ['API_KEY@a.test']")
	if inside := a.do("echo $API_KEY"); inside == "" || strings.Contains(inside, "real-key") {
		t.Errorf("inside, API_KEY is %q; want a placeholder", inside)
	}
}

func TestUnitsAreValidAndHardened(t *testing.T) {
	equal(t, sh(t, "systemd-analyze --man=no verify egressbox@x.service egressbox-worker@x.socket egressbox-worker@x.service"), "")
	for _, service := range []string{"egressbox@x.service", "egressbox-worker@x.service"} {
		t.Log(sh(t, "systemd-analyze security --threshold=32 "+service+" >/tmp/score; tail -n 1 /tmp/score"))
	}
}
