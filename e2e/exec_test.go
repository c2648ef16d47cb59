package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

// A shellSession is one from egressbox start. It ends with the test.
type shellSession struct {
	*box.Box
	name string
}

func startSession(t *testing.T, b *box.Box, flags string) shellSession {
	t.Helper()
	s := shellSession{b, runName()}
	b.Run(append([]string{"start", "--name", s.name}, box.Split(flags)...)...).Prints("")
	t.Cleanup(func() { b.Run("stop", "--grace", "0", s.name) })
	return s
}

func (s shellSession) start(script string, flags ...string) *box.Process {
	return s.Start(append(append([]string{"exec", s.name}, flags...), "--", "sh", "-c", script)...)
}

func (s shellSession) sh(script string, flags ...string) box.Result {
	return s.start(script, flags...).Finish()
}

func sleeping(seconds string) bool { return len(box.Running("sleep", seconds)) > 0 }

func TestExecHasARunsStreamsAndStatuses(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Mkdir("sub")
		s := startSession(t, b, "--env A=session")
		p := s.start("cat; echo err >/dev/stderr; exit 7")
		p.Send("in\xff")
		p.Finish().Exits(7).Shows("in\xff").Says("err")
		s.sh("kill -TERM $$").Exits(143)
		b.Run("exec", s.name, "no-such-program").Exits(127).Says("no-such-program")
		b.Run("exec", s.name, "/etc/passwd").Exits(126)
		b.With("B=caller").Run("exec", "--env", "A=\xff", s.name, "--env", "B", "--workdir", "sub", "sh", "-c", "echo $A $B $PWD", "--env").
			Prints("\xff caller " + b.Path("sub") + "\n")
		s.sh("echo $A$B").Prints("session\n")
		b.Outside("E='" + box.Binary() + " exec " + s.name + "'; seq 500000 >n; $E cat <n | $E cat >m; cmp n m; $E yes | head -1").Prints("y\n")
		b.Outside(box.Binary() + " exec " + s.name + " sh -c 'for i in 1 2; do echo o$i; echo e$i >&2; done' 2>&1").Prints("o1\ne1\no2\ne2\n")
	})
}

func TestSessionCommandsAreMisused(t *testing.T) {
	b := box.New(t)
	s := startSession(t, b, "--deny forbidden.test")
	for line, parts := range map[string][]string{
		"start":                                      {"--name"},
		"start --name " + s.name:                     {"exists already"},
		"start --name other -- true":                 {"takes no command"},
		"start --name other --ro missing":            {"missing"},
		"start --name o --idle-timeout x":            {"--idle-timeout"},
		"start --name o --audit /dev/fd/1":           {"name a file"},
		"exec":                                       {"name and a command"},
		"exec -- true":                               {"name and a command"},
		"exec nobody true":                           {"no run is named"},
		"exec " + s.name:                             {"no command"},
		"exec " + s.name + " --allow a true":         {"--allow"},
		"exec " + s.name + " --workdir /absent true": {"/absent"},
		"allow " + s.name:                            {"name and a rule"},
		"allow " + s.name + " site.test:0":           {"site.test:0"},
		"allow " + s.name + " forbidden.test":        {"no effect"},
		"statr --name x":                             {"did you mean egressbox start"},
		"exce " + s.name + " -- true":                {"did you mean egressbox exec"},
		"alow " + s.name + " a.test":                 {"did you mean egressbox allow"},
	} {
		b.Run(strings.Fields(line)...).Misuse(parts...)
	}
}

func TestExecEndsItsOwnTreeOnly(t *testing.T) {
	b := box.New(t)
	s := startSession(t, b, "")
	s.sh("sleep 4300 &").Prints("") // which keeps the output open
	const tree = "setsid sleep 4301 & sleep 4302"
	for name, end := range map[string]func(*box.Process){
		"SIGINT":  func(p *box.Process) { _ = p.Signal(syscall.SIGINT); p.Wait().Exits(130) },
		"SIGTERM": func(p *box.Process) { _ = p.Signal(syscall.SIGTERM); p.Wait().Exits(143) },
		"SIGKILL": func(p *box.Process) { _ = p.Kill(); p.Wait() },
	} {
		p := s.start(tree)
		lab.Eventually(t, "the tree", func() bool { return sleeping("4301") && sleeping("4302") })
		end(p)
		lab.Eventually(t, "the tree's end at "+name, func() bool { return !sleeping("4301") && !sleeping("4302") })
	}
	s.sh(tree, "--timeout", "300ms").Exits(124).Says("timeout")
	if sleeping("4301") || !sleeping("4300") {
		t.Errorf("the detached child lives: %v; the earlier command's: %v", sleeping("4301"), sleeping("4300"))
	}
}

func TestLateOutputIsDroppedWithAWord(t *testing.T) {
	s := startSession(t, box.New(t), "")
	s.sh("cd /tmp; (until [ -e go ]; do sleep .01; done; echo late; touch lived) &").Prints("")
	said := s.sh("cd /tmp; touch go; until [ -e lived ]; do sleep .01; done").Prints("").Stderr
	lab.Eventually(t, "the warning", func() bool { return strings.Contains(said+s.sh("true").Stderr, "redirect its output") })
}

func TestOutputThroughAFilterArrives(t *testing.T) {
	b := box.New(t)
	b.Need("bash")
	b.Run("exec", startSession(t, b, "").name, "bash", "-c", "exec > >(touch /tmp/up; exec cat); until [ -e /tmp/up ]; do :; done; seq 3").Prints("1\n2\n3\n")
}

func TestSessionProtectsAgainWhatTheHostReplaces(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Need("git")
		b.Outside("git init -q; chown -R " + fmt.Sprint(b.UID) + " .")
		s := startSession(t, b, "--rw .")
		const replace = "cp -p .git/config new; mv new .git/config"
		b.Outside(replace)
		s.sh("echo evil >>.git/config").Exits(2).Says("Read-only", "the host replaced the protected "+b.Path(".git/config"))

		running := s.start("echo up; read _; echo evil >>.git/config")
		running.WaitFor("up")
		b.Outside(replace)
		running.WaitForStderr("the host replaced")
		running.Finish().Exits(2)
		if strings.Contains(b.Read(".git/config"), "evil") {
			t.Error("the command changed git's configuration")
		}
	})
}

func TestExecSaysWhenItMayHaveReadAnOldFile(t *testing.T) {
	b := box.New(t)
	b.Write(".env", "KEY=1")
	b.Write("code", "1")
	s := startSession(t, b, "")
	s.sh("cat code").Prints("1").Silent()
	b.Outside("sed -i s/1/2/ code")
	for range 2 {
		if result := s.sh("cat code"); result.Stdout != "2" {
			result.Says(b.Path("code"))
		}
	}
}

func TestExecHasATerminal(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		name := startSession(t, b, "").name
		s := newTerminal(t, b)
		before := s.mode()
		s.enter("$E exec "+name+" --env PS1=box'> ' bash --norc\n", "box> ")
		s.enter("echo $TERM$((6*7)); sleep 4303\n", "dumb42")
		awaitSleep(t, "4303", "S")
		s.enter("\x1a", "Stopped")
		s.enter("fg\n", "sleep 4303")
		awaitSleep(t, "4303", "S")
		s.enter("\x03", "box> ")
		if err := pty.Setsize(s.keyboard, &pty.Winsize{Rows: 31, Cols: 97}); err != nil {
			t.Fatal(err)
		}
		s.enter("for i in $(seq 3000); do stty size | grep 97 && break; sleep 0.01; done\n", "31 97")
		s.enter("exit 3\n", "host> ")
		s.enter("echo status $?\n", "status 3")
		if s.mode() != before {
			t.Error("the terminal's mode was not restored")
		}

		s.enter("$E exec "+name+" sh -c 'sleep 4307 >/dev/null 2>&1 &'\n", "host> ")
		s.enter("$E exec "+name+" true\n", "host> ")
		awaitSleep(t, "4307", "S")

		// In a pipeline the keys are the caller's terminal's.
		s.enter("$E exec "+name+" sleep 4304 | cat\n", "\n")
		awaitSleep(t, "4304", "S")
		s.enter("\x1a", "Stopped")
		awaitSleep(t, "4304", "T")
		s.enter("fg\n", "sleep 4304")
		awaitSleep(t, "4304", "S")
		s.enter("\x03", "host> ")
		lab.Eventually(t, "the command's end", func() bool { return !sleeping("4304") })
	})
}

func TestExecEntersANamedRun(t *testing.T) {
	b := box.New(t)
	p := startNamedShell(b)
	s := shellSession{b, runName()}
	s.sh("echo from exec >/tmp/note").Prints("")
	p.Send("cat /tmp/note\n")
	p.WaitFor("from exec")
	if os.Geteuid() == 0 {
		shellSession{box.NewAs(t, box.Root), s.name}.sh("cat /tmp/note; id -u").Prints("from exec\n" + s.sh("id -u").Stdout)
	}
	guest := s.start("echo up; sleep 100")
	guest.WaitFor("up")
	p.Finish().Exits(0)
	guest.Wait().Exits(137)
}

func TestRefusalsGoToTheCommandsRunningThen(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	s := startSession(t, b, "")
	bystander := s.start("echo up; cat")
	bystander.WaitFor("up")
	for range 2 {
		s.sh(box.Curl+"site.test; "+box.Curl+lab.Spare).Says("blocked site.test", "blocked "+lab.Spare)
	}
	bystander.Finish().Says("blocked site.test")
	s.sh("true").Silent()
}

func TestLiveRulesOutlastAReloadAndAreAudited(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Need("curl", "socat")
		const policy = "allow = ['site.test:7001']\n"
		b.Write("policy.toml", policy)
		s := startSession(t, b, "--config policy.toml --audit log.jsonl")
		flow := s.start("socat - TCP:site.test:7001")
		flow.Send("echoed\n")
		flow.WaitFor("echoed")

		b.Run("allow", s.name, "api.internal:80", "dual.test").Prints("")
		b.Run("deny", s.name, "site.test").Prints("")
		flow.Wait()
		b.Run("reload", s.name).Prints("")
		s.sh(box.Curl + "api.internal/ping").Prints("pong\n")
		s.sh("socat - TCP:site.test:7001").Exits(1).Says("blocked site.test")
		b.Run("allow", s.name, "site.test").Prints("").Says("withdrew")
		s.sh(box.Curl+"site.test").Says("blocked site.test", "egressbox allow "+s.name+" site.test")
		s.sh("echo again | socat - TCP:site.test:7001").Prints("again\n")

		lines := readAuditLog(t, b, "log.jsonl")
		if countAudited(lines, "event=allow-added") != 2 || countAudited(lines, "event=deny-withdrawn") != 1 ||
			countAudited(lines, "event=deny-added rule=site.test") != 1 || b.Read("policy.toml") != policy {
			t.Errorf("the log:\n%s\nthe policy:\n%s", b.Read("log.jsonl"), b.Read("policy.toml"))
		}
	})
}

func TestSessionIsListedAndStoppedInGoodOrder(t *testing.T) {
	b := box.New(t)
	b.Mkdir("out")
	b.Mkdir("project")
	s := startSession(t, b, "--rw out --overlay project")
	s.sh(`touch project/new; (trap 'sleep .2; echo saved >out/state; exit' TERM; touch out/up; sleep 100 & wait) &`).Prints("")
	lab.Eventually(t, "the server", func() bool { return b.Exists("out/up") })
	b.Run("ps").Shows(s.name, "(session)")
	b.Run("stop", "--grace", "10m", s.name).Prints("").Says("overlay: added " + b.Path("project/new"))
	if b.Read("out/state") != "saved\n" || len(listRuns(t, b, s.name)) > 0 {
		t.Error("the server did not save its state, or the session is still listed")
	}
}

func TestSessionEndsByItself(t *testing.T) {
	b := box.New(t)
	s := startSession(t, b, "--idle-timeout 2s")
	s.sh("sleep 4305 & sleep 3; echo a command keeps it").Prints("a command keeps it\n")
	lab.Eventually(t, "the idle session's end", func() bool { return len(listRuns(t, b, s.name)) == 0 && !sleeping("4305") })

	startSession(t, b, "--timeout 2s").sh("sleep 100").Exits(124).Says("--timeout")
}

func TestStartKeepsNothingOfItsCallers(t *testing.T) {
	b := box.New(t)
	b.Need("bash")
	t.Cleanup(func() { b.Run("stop", runName()) })
	// Each of these waits for the end of a pipe.
	script := `said=$($0 start --name $1 --publish 0:80 --config <(echo 'env = ["A=1"]') 2>&1 7>&1); echo "$said"; $0 exec $1 printenv A`
	b.RunCmd(b.Command("bash", "-c", script, box.Binary(), runName())).Exits(0).Shows("port 80 is published at 127.0.0.1:", "\n1\n")
}

func TestForegroundSessionEndsAtSIGTERM(t *testing.T) {
	b := box.New(t)
	p := b.Start("start", "--foreground", "--name", runName())
	lab.Eventually(t, "the session", func() bool { return len(listRuns(t, b, runName())) == 1 })
	shellSession{b, runName()}.sh("getent hosts site.test").Exits(2)
	p.WaitForStderr("blocked site.test")
	_ = p.Signal(syscall.SIGTERM)
	p.Wait().Exits(0)
}

func TestLimitMemoryEndsOneCommandOfASession(t *testing.T) {
	bothWays(t, func(t *testing.T, b *box.Box) {
		b.Write("greedy.py", holdMemory+"kept = b'x' * (MB << 20); hold()")
		s := startSession(t, b, "--memory 100M")
		modest := s.start("echo up; cat")
		modest.WaitFor("up")
		for range 2 {
			s.sh("sleep 4306 & python3 greedy.py 200; sleep 60").Exits(killed).Says("--memory 100M")
		}
		if sleeping("4306") {
			t.Error("a part of the greedy command lives on")
		}
		s.sh("python3 -u greedy.py 40").Prints("held\n")
		modest.Finish().Prints("up\n")
	})
}
