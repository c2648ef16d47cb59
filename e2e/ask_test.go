package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

const waitsForAnswer = " to ask you"

// An askingSession is a session under --ask, with a monitor on pipes.
type askingSession struct {
	shellSession
	monitor *box.Process
	asked   int
}

func startAsking(t *testing.T, b *box.Box, flags string) *askingSession {
	t.Helper()
	b.Need("curl")
	s := startSession(t, b, "--ask --audit log "+flags)
	return &askingSession{shellSession: s, monitor: b.Start("monitor", s.name)}
}

// awaitQuestion returns the number of the next question, which must be about rule.
func (s *askingSession) awaitQuestion(rule string) int {
	s.asked++
	s.monitor.WaitFor(fmt.Sprintf("question %d: %s waits", s.asked, rule))
	return s.asked
}

// answered runs a script that raises one question.
func (s *askingSession) answered(script, rule, answer string) box.Result {
	p := s.start(script)
	s.monitor.Send(fmt.Sprintln(s.awaitQuestion(rule), answer))
	return p.Finish()
}

func (s *askingSession) wantAudited(t *testing.T, want map[string]int) {
	t.Helper()
	lines := readAuditLog(t, s.Box, "log")
	for fields, count := range want {
		if got := countAudited(lines, fields); got != count {
			t.Errorf("%d lines have %s, want %d:\n%s", got, fields, count, s.Read("log"))
		}
	}
}

func TestAskLetsNothingOutBeforeTheAnswer(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Need("curl")
		p := b.StartSh("--ask --name "+runName(), box.Curl+"https://api.internal/ping")
		p.WaitForStderr("held api.internal:443" + waitsForAnswer + " in egressbox monitor " + runName())
		if len(b.Far.Queries()) > 0 || b.Far.Packets(lab.Private) > 0 {
			t.Errorf("something left before the answer: %v", b.Far.Queries())
		}
		b.Run("allow", runName(), "api.internal:443").Prints("").Silent()
		p.Wait().Prints("pong\n")

		p = b.StartSh("--ask --name "+runName(), box.Curl+"https://forbidden.test/")
		p.WaitForStderr(waitsForAnswer)
		b.Run("deny", runName(), "forbidden.test").Prints("")
		p.Wait().Exits(7).Says("denied by rule forbidden.test")
		if b.Far.Asked("forbidden") {
			t.Error("the refused name was looked up")
		}
	})
}

func TestAskAnswersLastAsLongAsTheySay(t *testing.T) {
	s := startAsking(t, box.New(t), "")
	const get, rule = box.Curl + "https://site.test/ping", "site.test:443"
	s.answered(get, rule, "refuse").Exits(7).Says("the answer was no", "egressbox allow "+s.name+" "+rule)
	if s.Far.Asked("site.test") {
		t.Error("the refused name was looked up")
	}
	s.answered(get, rule, "once").Prints("pong\n")
	s.answered(get, rule, "refuse").Exits(7)
	s.answered(get, rule, "session").Prints("pong\n")
	s.Run("reload", s.name).Prints("")
	s.sh(get).Prints("pong\n").Silent()

	s.answered(box.Curl+"missing.test", "missing.test:80", "once").Exits(7).Says("missing.test is allowed, but it has no address")

	// The name is known now, and another port is another question.
	s.answered(box.Curl+"http://site.test:8080/ping", "site.test:8080", "once").Prints("pong\n")
	s.answered(box.Curl+"http://site.test:8080/ping", "site.test:8080", "deny").Exits(7)
	s.sh(box.Curl + "http://site.test:8080/ping").Exits(7).Says("denied by rule")
	s.wantAudited(t, map[string]int{
		"event=question": 7, "event=answer answer=refuse": 3, "event=answer answer=once": 3,
		"event=answer answer=session question=4 host=site.test port=443": 1, "event=allow-added question=4 rule=" + rule: 1,
		"event=connect verdict=allow": 4, "event=connect verdict=deny": 4,
	})
}

func TestAskCoversAddressesSearchDomainsAndIPv6(t *testing.T) {
	lab.AppendLine(t, "/etc/resolv.conf", "search site.test")
	s := startAsking(t, box.New(t), "--allow dual.test:443")
	s.answered(box.Curl+lab.Edge+"/ping", lab.Edge+":80", "once").Prints("pong\n")
	s.answered(box.Curl+"["+lab.Site6+"]/ping", "["+lab.Site6+"]:80", "once").Prints("pong\n")
	s.answered(box.Curl+"https://six.test/ping", "six.test:443", "once").Prints("pong\n")
	s.answered(box.Curl+"www/ping", "www:80", "session").Prints("pong\n")
	s.answered(box.Curl+lab.Forbidden, lab.Forbidden+":80", "refuse").Exits(7)

	// A client that tries each address in turn raises one question.
	s.answered(`/usr/bin/python3 -c 'import socket; socket.create_connection(("dual.test", 7001))'`, "dual.test:7001", "refuse").Exits(1)
	s.wantAudited(t, map[string]int{"event=question": s.asked, "event=connect verdict=deny port=7001": 2})
}

func TestAskIsNotForWhatAnAnswerMustNotOpen(t *testing.T) {
	b := box.New(t).With("KEY=made-up-value-of-a-key")
	lab.AppendLine(t, "/etc/resolv.conf", "search denied.test")
	s := startAsking(t, b, "--deny forbidden.test --deny db.denied.test --deny "+lab.Forbidden+" --allow *.site.test --allow 'GET https://alias.test/*' --allow api.internal:443 --secret KEY@api.internal")
	for url, why := range map[string]string{
		"forbidden.test": "denied by rule", lab.Forbidden: "denied by rule", "db": "no rule allows it",
		"private.site.test:8080": "a private address", "own.site.test:8080": "own address", "link.site.test": "link-local",
		lab.Private + ":7001": "no rule allows it", lab.Host: "no rule allows it", lab.LinkLocal: "link-local",
		"https://alias.test:8443": "no rule allows it", "https://api.internal:8443": "no rule allows it",
		"--connect-to ::www.site.test: https://neighbour.test": "blocked neighbour.test",
	} {
		if r := s.sh(box.Curl + url).Says(why); r.Code == 0 {
			t.Errorf("%s was reached", url)
		}
	}
	s.sh("bash -c 'echo >/dev/udp/neighbour.test/7001'").Says("blocked udp://neighbour.test:7001")
	s.wantAudited(t, map[string]int{"event=question": 0})
	if s.Far.Asked("neighbour") || s.Far.Visited("neighbour") || s.Far.Packets(lab.LinkLocal) > 0 {
		t.Error("something that was refused has left")
	}
	s.answered(box.Curl+"www.site.test:8080/ping", "www.site.test:8080", "once").Prints("pong\n")
}

func TestAnswerDoesNotLeadInward(t *testing.T) {
	lab.AppendLine(t, "/etc/hosts", "127.0.0.1 mine.test")
	s := startAsking(t, box.New(t), "--deny "+lab.Forbidden+" --deny "+lab.Forbidden6)
	for _, answer := range []string{"once", "session"} {
		for name, why := range map[string]string{
			"private.site.test": "an answer to a question does not reach", "own.site.test": "own address", "mine.test": "own address",
			"link.site.test": "link-local", "loop.site.test": "loopback", "forbidden.test": "denied by rule",
		} {
			s.answered(box.Curl+name, name+":80", answer).Exits(7).Says(why)
		}
	}
	if s.Far.Packets(lab.Private)+s.Far.Packets(lab.LinkLocal) > 0 {
		t.Error("an inward address was reached")
	}
	s.answered(box.Curl+"api.internal/ping", "api.internal:80", "once").Prints("pong\n")
	s.sh(box.Curl + "private.site.test/ping").Exits(6).Says("egressbox allow " + s.name + " private.site.test:80")
	s.Run("allow", s.name, "private.site.test:80").Prints("")
	s.sh(box.Curl + "private.site.test/ping").Prints("pong\n")
}

func TestStandInKeepsWorkingAndFollowsItsName(t *testing.T) {
	s := startAsking(t, box.New(t), "")
	lab.AddRecords(t, "moving.test 0 A "+lab.Site)
	standIn := strings.Fields(s.sh("getent hosts moving.test").Exits(0).Says("moving.test was not looked up").Stdout)[0]
	get := box.Curl + "--resolve moving.test:443:" + standIn + " https://moving.test/ping"
	s.answered(get, "moving.test:443", "session").Prints("pong\n")

	lab.AddRecords(t, "moving.test 0 A "+lab.Edge)
	s.sh(get).Prints("pong\n")
	if requests := s.Far.Requests(); len(requests) != 2 || requests[1].Local != lab.Edge+":443" {
		t.Errorf("the stand-in did not follow its name: %+v", requests)
	}
	s.sh(box.Curl + "--resolve neighbour.test:443:" + standIn + " https://neighbour.test/").Says("blocked neighbour.test")

	lab.AddRecords(t, "moving.test 0 A "+lab.Private)
	s.sh(get).Exits(7).Says("a private address")
	if s.Far.Packets(lab.Private) > 0 || s.Far.Visited("neighbour") {
		t.Error("the stand-in led elsewhere")
	}

	standIn = strings.Fields(s.sh("getent hosts site.test").Exits(0).Stdout)[0]
	s.Run("allow", s.name, "udp://site.test:7001").Prints("")
	s.sh("bash -c 'exec 3<>/dev/udp/" + standIn + "/7001; echo hi >&3; head -c3 <&3'").Prints("hi\n")
}

func TestAllowedOnceSurvivesAChangeOfRulesButNotADeny(t *testing.T) {
	s := startAsking(t, box.New(t), "")
	p := s.start("bash -c 'exec 3<>/dev/tcp/site.test/7001; cat <&3 & cat >&3'")
	s.monitor.Send(fmt.Sprintln(s.awaitQuestion("site.test:7001"), "once"))
	p.Send("one\n")
	p.WaitFor("one\n")
	s.answered("bash -c ': </dev/tcp/site.test/7001'", "site.test:7001", "refuse").Exits(1)
	s.Run("allow", s.name, "api.internal").Prints("")
	p.Send("two\n")
	p.WaitFor("two\n")
	s.Run("deny", s.name, lab.Site).Prints("")
	p.WaitForStderr("reset by peer")
}

func TestOneQuestionServesManyConnectionsAndAFloodIsCapped(t *testing.T) {
	s := startAsking(t, box.New(t), "")
	const connect = `/usr/bin/python3 -c '
import socket, sys
clients = [socket.socket() for _ in range(20)]
for i, c in enumerate(clients):
    c.setblocking(False)
    c.connect_ex((%s, 2222))
print("sent", flush=True)
for c in clients:
    c.settimeout(80)
    print(c.recv(3).decode(), end="")'`
	p := s.start(fmt.Sprintf(connect, `"site.test"`))
	p.WaitFor("sent")
	s.monitor.Send(fmt.Sprintln(s.awaitQuestion("site.test:2222"), "session"))
	p.Finish().Prints("sent\n" + strings.Repeat("SSH", 20))

	s.start(fmt.Sprintf(connect, `f"n{i}.flood.test"`)).WaitForStderr("16 questions wait already")
	s.sh("bash -c 'head -c3 </dev/tcp/site.test/2222'").Prints("SSH")
	s.Run("stop", "--grace", "0", s.name).Exits(0)
	s.monitor.Wait().Exits(0).Shows("the run ended before an answer came")
	s.wantAudited(t, map[string]int{"event=question": 1 + 16, "event=answer answer=refuse": 16, "event=connect verdict=deny": 20})
	if s.Far.Asked("flood") {
		t.Error("a name was looked up")
	}
	s.wantAudited(t, map[string]int{"event=stand-in host=n0.flood.test": 1, "event=dns host=n0.flood.test": 0})
}

func TestAskTellsAnUpstreamProxyNothingBeforeTheAnswer(t *testing.T) {
	var visits atomic.Int32
	lab.Serve(t, lab.Spare+":3128", func(c *net.TCPConn) {
		visits.Add(1)
		if r, err := http.ReadRequest(bufio.NewReader(c)); err == nil {
			_, _ = io.WriteString(c, "HTTP/1.1 200 OK\r\n\r\n"+r.Host+"\n")
		}
	})
	s := startAsking(t, box.New(t), "--proxy http://"+lab.Spare+":3128")
	const read = "bash -c 'head -1 </dev/tcp/only-the-proxy-knows.test/22'"
	s.answered(read, "only-the-proxy-knows.test:22", "refuse").Exits(1)
	if visits.Load() > 0 {
		t.Error("the proxy was told")
	}
	s.answered(read, "only-the-proxy-knows.test:22", "once").Prints("only-the-proxy-knows.test:22\n")
}

func TestCommandCannotAnswerItsOwnQuestion(t *testing.T) {
	b := box.New(t)
	dir := withRuntimeDir(b)
	s := startAsking(t, b, "--ro "+box.Binary()+" --rw "+b.Home+"/run --env XDG_RUNTIME_DIR")
	p := s.start(box.Curl + "site.test/ping")
	id := s.awaitQuestion("site.test:80")
	s.sh(fmt.Sprintf("ls %s; echo %d once | %s monitor %s", dir, id, box.Binary(), s.name)).Exits(125).Says("no run is named")
	s.wantAudited(t, map[string]int{"event=answer": 0})
	s.monitor.Send(fmt.Sprintln(id, "once"))
	p.Finish().Prints("pong\n")
}

func TestQuestionOutlastsAnImpatientClient(t *testing.T) {
	s := startAsking(t, box.New(t), "")
	s.sh(box.Curl + "--connect-timeout 0.5 site.test/ping").Exits(28)
	s.monitor.WaitFor("the command stopped waiting")
	s.monitor.Send(fmt.Sprintln(s.awaitQuestion("site.test:80"), "session"))
	s.monitor.WaitFor("site.test:80: session")
	s.sh(box.Curl + "site.test/ping").Prints("pong\n").Silent()
}

func TestNoAnswerIsARefusal(t *testing.T) {
	if os.Getenv("EGRESSBOX_SLOW") != "1" {
		t.Skip("takes a minute: set EGRESSBOX_SLOW=1")
	}
	b := box.New(t)
	b.Deadline = 2 * lab.Patience
	b.Sh("--ask --name "+runName(), "curl -sS forbidden.test").Exits(7).Says("no answer came in 60 s")
}

func TestAskIsMisused(t *testing.T) {
	b := box.New(t)
	b.Sh("--ask", "true").Misuse("--ask needs a name", "--name")
	b.Sh("--ask --name x --net none", "true").Misuse("--net none contradicts --ask")
	b.Sh("--ask --name x --net routed", "true").Misuse("--ask needs the relay")
}

func TestNamedRunsHintIsTheAllowCommand(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	p := startNamedShell(b)
	for i, url := range []string{"site.test", "[" + lab.Site6 + "]:8080"} {
		p.Send(box.Curl + url + "/ping 2>/dev/null\n")
		lab.Eventually(t, "the hint", func() bool { return strings.Count(p.Stderr(), "\n") > i })
		_, hint, _ := strings.Cut(strings.Split(p.Stderr(), "\n")[i], "to allow it: egressbox ")
		b.Outside(box.Binary() + " " + hint)
		p.Send(box.Curl + url + "/ping\n")
		p.WaitFor(strings.Repeat("pong\n", i+1))
	}
	p.Finish().Exits(0)
}
