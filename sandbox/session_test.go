package sandbox_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/sandbox"
)

// A buffer may be read while a command writes to it.
type buffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func (b *buffer) await(t *testing.T, text string) {
	t.Helper()
	lab.Eventually(t, fmt.Sprintf("the text %q", text), func() bool { return strings.Contains(b.String(), text) })
}

type session struct {
	*sandbox.Session
	t    *testing.T
	said *buffer
}

func newSession(t *testing.T, flags ...string) session {
	t.Helper()
	if !slices.Contains(flags, "--workdir") {
		flags = append(flags, "--workdir", "/home/sandbox")
	}
	cfg, err := sandbox.LoadPolicy(append([]string{"--env", "PATH=/usr/bin:/bin"}, flags...)...)
	if err != nil {
		t.Fatal(err)
	}
	s := session{t: t, said: &buffer{}}
	s.Session, err = sandbox.NewSession(t.Context(), cfg, sandbox.SessionOptions{Notify: func(line string) { _, _ = fmt.Fprintln(s.said, line) }})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func shell(script string) sandbox.Command {
	return sandbox.Command{Args: []string{"sh", "-c", script}}
}

// start gives the command one buffer for its output and errors.
func (s session) start(command sandbox.Command) (*sandbox.Process, *buffer) {
	s.t.Helper()
	output := &buffer{}
	if command.Stdout = output; command.Terminal == nil {
		command.Stderr = output
	}
	p, err := s.Exec(s.t.Context(), command)
	if err != nil {
		s.t.Fatal(err)
	}
	return p, output
}

func (s session) wait(p *sandbox.Process) sandbox.Exit {
	s.t.Helper()
	exit, err := p.Wait()
	if err != nil {
		s.t.Fatal(err)
	}
	return exit
}

// output runs a command that must succeed.
func (s session) output(command sandbox.Command) string {
	s.t.Helper()
	p, output := s.start(command)
	if exit := s.wait(p); exit.Code != 0 {
		s.t.Fatalf("%q: %+v, with output %q; egressbox said %q", command.Args, exit, output, s.said)
	}
	return output.String()
}

func (s session) prints(command sandbox.Command, want string) {
	s.t.Helper()
	if got := s.output(command); got != want {
		s.t.Errorf("%q printed %q, want %q", command.Args, got, want)
	}
}

func TestSessionKeepsFilesAndServers(t *testing.T) {
	lab.Need(t, "socat")
	s := newSession(t)
	s.prints(shell(`echo kept >page
		for at in TCP-LISTEN:8000 UNIX-LISTEN:socket ABSTRACT-LISTEN:name; do
			socat $at,fork SYSTEM:'cat page' >/dev/null 2>&1 &
		done; echo $! >pid`), "")
	s.prints(shell(`for at in TCP:127.0.0.1:8000 UNIX-CONNECT:socket ABSTRACT-CONNECT:name; do
		socat -u $at,retry=300,interval=0.1 -; done; kill $(cat pid)`), "kept\nkept\nkept\n")
}

func TestEachCommandHasItsOwnStreamsEnvironmentAndDirectory(t *testing.T) {
	s := newSession(t, "--env", "SHARED=all", "--env", "OWN=policy")
	s.output(shell("mkdir $(seq 20)"))
	var all sync.WaitGroup
	for i := 1; i <= 20; i++ {
		all.Go(func() {
			var stdout, stderr bytes.Buffer
			input := strings.Repeat(fmt.Sprintln(i), 50_000)
			command := shell(`cat; echo $SHARED $OWN $PWD >&2; exit $OWN`)
			command.Stdin, command.Stdout, command.Stderr = strings.NewReader(input), &stdout, &stderr
			command.Env, command.Dir = []string{fmt.Sprint("OWN=", i)}, fmt.Sprint(i)
			p, err := s.Exec(t.Context(), command)
			if err != nil {
				t.Error(err)
				return
			}
			exit, err := p.Wait()
			if want := fmt.Sprintf("all %d /home/sandbox/%[1]d\n", i); err != nil || exit.Code != i || stdout.String() != input || stderr.String() != want {
				t.Errorf("command %d: %+v, %v, %d bytes of output, stderr %q", i, exit, err, stdout.Len(), &stderr)
			}
		})
	}
	all.Wait()
	s.prints(shell("echo $OWN $PWD"), "policy /home/sandbox\n")
}

func TestWaitDoesNotWaitForWhatACommandLeftRunning(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "output"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	var memory buffer
	piped := make(chan []byte)
	go func() {
		text, _ := io.ReadAll(reader)
		piped <- text
	}()
	for name, to := range map[string]struct {
		io.Writer
		read func() string
	}{
		"writer": {&memory, memory.String},
		"file":   {file, func() string { text, _ := os.ReadFile(file.Name()); return string(text) }},
		"pipe":   {writer, func() string { _ = writer.Close(); return string(<-piped) }},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSession(t)
			command := shell(`mkfifo go done; (read _ <go; head -c 1000000 /dev/zero && echo survived >done) & seq 100000`)
			command.Stdout = to.Writer
			p, err := s.Exec(t.Context(), command)
			if err != nil {
				t.Fatal(err)
			}
			if exit, got := s.wait(p), to.read(); exit.Code != 0 || strings.Count(got, "\n") != 100000 {
				t.Errorf("%+v, with %d lines", exit, strings.Count(got, "\n"))
			}
			s.prints(shell("echo >go; cat done"), "survived\n")
			s.said.await(t, "which nothing reads any more")
		})
	}
}

func TestCommandThatCannotRunLeavesTheSessionWhole(t *testing.T) {
	s := newSession(t)
	s.output(shell("echo text >plain; mkdir sub locked; chmod 0 locked; printf '#!/bin/sh\necho $0' >sub/x; chmod +x sub/x"))
	for _, c := range []struct {
		command sandbox.Command
		code    int
		says    string
	}{
		{sandbox.Command{Args: []string{"no-such\x1b"}}, 127, `no-such\x1b: not found`},
		{sandbox.Command{Args: []string{"./x"}}, 127, "working directory, /home/sandbox;"},
		{sandbox.Command{Args: []string{"./plain"}}, 126, "cannot be executed"},
		{sandbox.Command{Args: []string{"true", strings.Repeat("x", 9<<20)}}, 126, "too long"},
		{sandbox.Command{Args: []string{"true"}, Dir: "missing"}, 125, "/home/sandbox/missing: no such file"},
		{sandbox.Command{Args: []string{"true"}, Dir: "plain"}, 125, "not a directory"},
		{sandbox.Command{Args: []string{"true"}, Dir: "locked"}, 125, "/home/sandbox/locked: permission denied"},
		{sandbox.Command{Args: []string{"true"}, Env: []string{"A=\x00"}}, 125, "NUL"},
		{sandbox.Command{Args: []string{"true"}, Files: map[string][]byte{"/usr/x": nil}}, 125, "private directories"},
		{sandbox.Command{Args: []string{"cat"}, Stdin: iotest.ErrReader(errors.New("broken disk"))}, 125, "input was cut short: broken disk"},
	} {
		p, _ := s.start(c.command)
		if exit, err := p.Wait(); exit.Code != c.code || !strings.Contains(fmt.Sprint(exit.Message, err), c.says) {
			t.Errorf("want %d and %q: got %+v, %v", c.code, c.says, exit, err)
		}
	}
	for _, command := range []sandbox.Command{
		{}, {Args: []string{"true"}, Timeout: -1}, {Args: []string{"true"}, Env: []string{"=x"}},
		{Args: []string{"true"}, Terminal: &sandbox.TerminalSize{}, Stderr: io.Discard},
	} {
		if _, err := s.Exec(t.Context(), command); err == nil {
			t.Errorf("%+v was started", command)
		}
	}
	s.prints(sandbox.Command{Args: []string{"./x"}, Dir: "sub"}, "./x\n")
}

type failingWriter struct{}

func (failingWriter) Write([]byte) (int, error) { return 0, errors.New("disk full") }

func TestOutputThatCannotBeWrittenIsAnError(t *testing.T) {
	s := newSession(t)
	p, err := s.Exec(t.Context(), sandbox.Command{Args: []string{"echo"}, Stdout: failingWriter{}})
	if err != nil {
		t.Fatal(err)
	}
	if exit, err := p.Wait(); exit.Code != 125 || err == nil || !strings.Contains(err.Error(), "disk full") {
		t.Errorf("%+v, %v", exit, err)
	}

	unread, stalled := io.Pipe()
	defer unread.Close()
	if p, err = s.Exec(t.Context(), sandbox.Command{Args: []string{"echo"}, Stdout: stalled, Timeout: time.Second}); err != nil {
		t.Fatal(err)
	}
	if exit := s.wait(p); exit.Code != 124 {
		t.Errorf("with a stalled writer: %+v", exit)
	}
	s.said.await(t, "nothing was reading it")
}

func TestEachCommandHasItsOwnTerminal(t *testing.T) {
	s := newSession(t)
	type user struct {
		keys    *io.PipeWriter
		process *sandbox.Process
		screen  *buffer
	}
	var users []user
	for i := range uint16(2) {
		keys, typist := io.Pipe()
		defer typist.Close()
		command := shell(`stty size </dev/tty; read word; stty size; echo "got $word" >/dev/tty; read _; exec sleep 100`)
		command.Stdin, command.Terminal = keys, &sandbox.TerminalSize{Rows: 10 + i, Columns: 80}
		p, screen := s.start(command)
		screen.await(t, fmt.Sprint(10+i, " 80\r\n"))
		users = append(users, user{typist, p, screen})
	}
	s.prints(shell("true 2>/dev/null </dev/tty || echo none"), "none\n")
	for i, u := range users {
		if err := u.process.Resize(sandbox.TerminalSize{Rows: 50, Columns: 100}); err != nil {
			t.Error(err)
		}
		_, _ = fmt.Fprintln(u.keys, i)
		u.screen.await(t, fmt.Sprint("50 100\r\ngot ", i))
		_, _ = io.WriteString(u.keys, "\x03")
		if exit := s.wait(u.process); exit.Code != 130 {
			t.Errorf("after Ctrl-C: %+v", exit)
		}
	}

	command := shell(`stty -echo; cat >typed; trap '' HUP; sleep 100 & seq 20000`)
	command.Stdin, command.Terminal = strings.NewReader("no newline"), &sandbox.TerminalSize{Rows: 24, Columns: 80}
	if screen := s.output(command); strings.Count(screen, "\r\n") != 20000 {
		t.Errorf("the screen had %d lines", strings.Count(screen, "\r\n"))
	}
	s.prints(shell("cat typed"), "no newline")
}

func TestWhatIsLeftOnATerminalOutlivesItsCommand(t *testing.T) {
	s := newSession(t, "--memory", "1G")
	for range 10 {
		command := shell(`(until [ -e go ]; do sleep .05; done; echo >>lived) >/dev/null 2>&1 &`)
		command.Terminal = &sandbox.TerminalSize{Rows: 24, Columns: 80}
		s.output(command)
	}
	s.prints(shell(`touch go lived; for i in $(seq 600); do [ $(wc -l <lived) = 10 ] || sleep .05; done; wc -l <lived`), "10\n")
	lab.Eventually(t, "no process but init and ps", func() bool {
		return strings.Count(s.output(sandbox.Command{Args: []string{"ps", "-e", "-o", "pid="}}), "\n") == 2
	})
}

func TestEveryReaderOfATerminalSeesTheEndOfItsInput(t *testing.T) {
	s := newSession(t)
	// cat takes one Ctrl-D. A line editor loses any that was typed before it took over the terminal.
	command := shell(`cat; cat; bash --norc -i; echo ended`)
	command.Stdin, command.Terminal = strings.NewReader("line\n"), &sandbox.TerminalSize{Rows: 24, Columns: 80}
	command.Timeout = 30 * time.Second
	if screen := s.output(command); !strings.HasSuffix(screen, "ended\r\n") {
		t.Errorf("the screen had %q", screen)
	}
}

func TestSessionIsLoggedAndEndsOnce(t *testing.T) {
	lab.Need(t, "curl")
	log := filepath.Join(t.TempDir(), "log")
	s := newSession(t, "--allow", "api.internal", "--audit", log)
	s.prints(shell("curl -sS api.internal/ping; curl -s forbidden.test; true"), "pong\n")
	running, _ := s.start(sandbox.Command{Args: []string{"sleep", "100"}})
	if err := s.Close(); err != nil {
		t.Error(err)
	}
	if exit := s.wait(running); exit.Code != 137 {
		t.Errorf("the running command: %+v", exit)
	}
	if result, err := s.Wait(); err != nil || result.ExitCode != 0 || !slices.Equal(result.Blocked, []string{"forbidden.test"}) {
		t.Errorf("the session: %+v, %v", result, err)
	}
	if _, err := s.Exec(t.Context(), shell("true")); !errors.Is(err, sandbox.ErrEnded) {
		t.Errorf("after Close: %v", err)
	}
	text, _ := os.ReadFile(log)
	rest := string(text)
	for _, want := range []string{
		`"start"}`, `"exec","process":1,"program":"sh"}`, `"connect"`, `"done","process":1,"exit_code":0}`,
		`"exec","process":2,"program":"sleep"}`, `"done","process":2,"exit_code":137}`, `"exit","exit_code":0}`,
	} {
		var found bool
		if _, rest, found = strings.Cut(rest, `"event":`+want); !found {
			t.Fatalf("no %s in its place:\n%s", want, text)
		}
	}
}

func TestSessionReloads(t *testing.T) {
	lab.Need(t, "curl")
	s := newSession(t, "--allow", "site.test")
	const get = "curl -s api.internal/ping || echo refused"
	s.prints(shell(get), "refused\n")
	cfg, err := sandbox.LoadPolicy("--workdir", "/home/sandbox", "--env", "PATH=/usr/bin:/bin", "--allow", "api.internal")
	if err := errors.Join(err, s.Reload(cfg)); err != nil {
		t.Fatal(err)
	}
	s.prints(shell(get), "pong\n")
}

func TestCommandsLeaveNothingBehind(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // finalizers would hide a leak
	descriptors := func() (n int) {
		// The lab's PID namespace holds only this process and its sandboxes.
		open, _ := filepath.Glob("/proc/[0-9]*/fd/*")
		return len(open)
	}
	use := func(s session) {
		s.prints(sandbox.Command{Args: []string{"cat"}, Stdin: strings.NewReader("x")}, "x")
		s.output(sandbox.Command{Args: []string{"true"}, Terminal: &sandbox.TerminalSize{}})
		for _, command := range []sandbox.Command{{Args: []string{"missing"}}, {Args: []string{"sleep", "100"}, Timeout: time.Millisecond}} {
			p, _ := s.start(command)
			s.wait(p)
		}
	}
	settles := func(what string, step func()) {
		step() // fills what is cached
		files, goroutines := descriptors(), runtime.NumGoroutine()
		for range 10 {
			step()
		}
		lab.Eventually(t, what+" to be released", func() bool { return descriptors() <= files && runtime.NumGoroutine() <= goroutines })
	}
	s := newSession(t)
	settles("commands", func() { use(s) })
	settles("sessions", func() {
		s := newSession(t)
		use(s)
		_ = s.Close()
	})
}
