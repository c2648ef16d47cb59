package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

func TestMonitorShowsFlowsRefusalsAndNotices(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Need("curl")
		p := startNamedShell(b, "--quiet", "--allow", "api.internal", "--allow", "GET http://site.test/ping", "--publish", "0:8000")
		p.Send("getent hosts earlier.test; echo asked\n")
		p.WaitFor("asked")
		monitor := b.Start("monitor", runName())
		monitor.WaitFor("port 8000 is published at")
		monitor.WaitFor("blocked earlier.test: no rule allows it; to allow it: egressbox allow " + runName() + " earlier.test")

		p.Send(box.Curl + "api.internal/ping; " + box.Curl + "site.test/$(printf '\\302\\233')2J --path-as-is; getent hosts $(printf 'a\\033[2Jb')\n")
		monitor.WaitFor("allowed api.internal:80 (rule api.internal)")
		monitor.WaitFor("closed api.internal:80")
		monitor.WaitFor("blocked GET site.test:80/")
		monitor.Send("1 once\nyes\n")
		monitor.WaitFor("no open question has the number 1")
		monitor.WaitFor(`"yes" is no answer`)
		p.Send("exit 3\n")
		p.Wait().Exits(3)
		shown := monitor.Wait().Exits(0).Shows("the run has ended with status 3").Stdout
		if strings.ContainsAny(shown, "\x1b\u009b") {
			t.Errorf("a control character was shown: %q", shown)
		}
		b.Run("monitor", runName()).Misuse("no run is named")
		b.Run("monitor").Misuse("takes the name of one run")
	})
}

func TestStoppedOrDeadMonitorStallsNothing(t *testing.T) {
	s := startAsking(t, box.New(t), "")
	dead := s.Start("monitor", s.name)
	p := s.start(box.Curl + "site.test/ping")
	s.awaitQuestion("site.test:80")
	dead.WaitFor("question 1")
	if err := dead.Kill(); err != nil {
		t.Fatal(err)
	}
	if err := s.monitor.Signal(syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	s.sh(`/usr/bin/python3 -c '
import socket
for i in range(8000):
    try: socket.create_connection(("` + lab.Private + `", 1 + i))
    except ConnectionRefusedError: pass'`).Exits(0)
	s.Run("allow", s.name, "site.test").Prints("")
	p.Finish().Prints("pong\n")

	// It has missed lines, but not the question that came among them.
	p = s.start(box.Curl + "api.internal/ping")
	p.WaitForStderr(waitsForAnswer)
	_ = s.monitor.Signal(syscall.SIGCONT)
	s.monitor.WaitFor("lines came too fast")
	s.monitor.Send(fmt.Sprintln(s.awaitQuestion("api.internal:80"), "once"))
	p.Finish().Prints("pong\n")
	_ = s.monitor.Signal(syscall.SIGSTOP)
	s.Run("stop", s.name).Exits(0)
}

func TestMonitorDoesNotKeepASessionFromIdling(t *testing.T) {
	b := box.New(t)
	s := startSession(t, b, "--idle-timeout 2s")
	busy := s.start("read line")
	monitor := b.Start("monitor", s.name)
	s.sh("getent hosts a.test")
	monitor.WaitFor("blocked a.test")
	busy.Finish()
	monitor.Wait().Exits(0).Shows("the run has ended")
}

func TestMonitorTakesKeysOnATerminal(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	s := startSession(t, b, "--ask")
	screen := newTerminal(t, b)
	before := screen.mode()
	first := s.start(box.Curl + "site.test/ping")
	screen.enter("$E monitor "+s.name+"\n", "Allow site.test:80?")
	second := s.start(box.Curl + "forbidden.test")
	screen.expect("Allow site.test:80? (1 more: Tab)")

	// press is as slow as a person who reads the question. A key that still comes too soon is pressed again.
	press := func(key, outcome string) {
		lab.Eventually(t, outcome, func() bool {
			time.Sleep(time.Second)
			screen.enter(key, "")
			lab.Eventually(t, "a response", func() bool {
				return strings.Contains(screen.unread(), outcome) || strings.Contains(screen.unread(), "too soon")
			})
			if strings.Contains(screen.unread(), outcome) {
				return true
			}
			screen.expect("too soon")
			return false
		})
	}
	press("o", "site.test:80: once")
	first.Finish().Prints("pong\n")
	screen.expect("Allow forbidden.test:80?")
	press("r", "forbidden.test:80: refuse")
	second.Finish().Exits(7)
	screen.enter("q", "host> ")
	if screen.mode() != before {
		t.Error("the terminal's mode was not restored")
	}
}

func TestMonitorShowsWhatAFullScreenProgramHoldsBack(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	b.Write("full-screen", "#!/bin/sh\nprintf '\\033[?1049hdrawn\\n'; read key; curl -s site.test; echo tried; read key; printf '\\033[?1049l'\n")
	screen := newTerminal(t, b)
	screen.enter("$E --ask --name "+runName()+" -- ./full-screen\n", "drawn")
	monitor := b.Start("monitor", runName())
	screen.enter("\n", "")
	monitor.WaitFor("question 1: site.test:80")
	monitor.Send("1 refuse\n")
	monitor.WaitFor("blocked site.test:80")
	if drawn := screen.expect("tried"); strings.Contains(drawn, "egressbox") {
		t.Errorf("a notice was drawn into the program: %q", drawn)
	}
	screen.enter("\n", "blocked site.test:80")
	monitor.Wait().Exits(0)
}
