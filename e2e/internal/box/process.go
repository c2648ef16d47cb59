package box

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/egressbox/egressbox/internal/testing/lab"
)

// pipeGrace is how long a process's output may stay open after it has exited.
const pipeGrace = 10 * time.Second

// Process is a running program. It is killed at its deadline, and when the test ends.
type Process struct {
	*os.Process
	Stdin io.WriteCloser // Nil if the command came with its own.

	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr buffer
	exited         chan struct{}
	overdue        atomic.Bool
}

// Start starts egressbox with args.
func (b *Box) Start(args ...string) *Process {
	b.t.Helper()
	return b.StartCmd(b.Command(Binary(), args...))
}

// StartSh is [Box.Sh] without the wait.
func (b *Box) StartSh(flags, script string) *Process {
	b.t.Helper()
	return b.Start(append(Split(flags), "--", "sh", "-c", script)...)
}

// StartPy is [Box.Py] without the wait.
func (b *Box) StartPy(flags, code string, args ...string) *Process {
	b.t.Helper()
	b.Need("python3")
	return b.Start(append(append(Split(flags), "--", "python3", "-uc", code), args...)...)
}

// StartCmd starts a [Box.Command]. The standard streams that it leaves nil become pipes.
func (b *Box) StartCmd(cmd *exec.Cmd) *Process {
	b.t.Helper()
	p := &Process{t: b.t, cmd: cmd, exited: make(chan struct{})}
	if cmd.Stdin == nil {
		var err error
		p.Stdin, err = cmd.StdinPipe()
		b.check(err)
	}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	cmd.WaitDelay = pipeGrace
	b.check(lab.StartUnprivileged(cmd))
	p.Process = cmd.Process

	deadline := time.AfterFunc(b.Deadline, func() {
		p.overdue.Store(true)
		_ = p.Kill()
	})
	go func() {
		_ = cmd.Wait() // The outcome is in cmd.ProcessState.
		deadline.Stop()
		close(p.exited)
	}()
	b.t.Cleanup(func() {
		_ = p.Kill()
		<-p.exited
	})
	return p
}

// Stdout returns the output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr returns the error output so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Send writes to standard input.
func (p *Process) Send(text string) {
	p.t.Helper()
	if _, err := io.WriteString(p.Stdin, text); err != nil {
		p.t.Fatalf("write to standard input: %v\n%s", err, p.Wait())
	}
}

// WaitFor waits until standard output contains text.
func (p *Process) WaitFor(text string) {
	p.t.Helper()
	p.waitUntilIn(&p.stdout, text)
}

// WaitForStderr waits until standard error contains text.
func (p *Process) WaitForStderr(text string) {
	p.t.Helper()
	p.waitUntilIn(&p.stderr, text)
}

func (p *Process) waitUntilIn(stream *buffer, text string) {
	p.t.Helper()
	for !strings.Contains(stream.String(), text) {
		select {
		case <-time.After(5 * time.Millisecond):
		case <-p.exited:
			if !strings.Contains(stream.String(), text) {
				p.t.Fatalf("exited without writing %q\n%s", text, p.Wait())
			}
		}
	}
}

// Wait waits for the process to exit. Standard input stays open meanwhile.
func (p *Process) Wait() Result {
	p.t.Helper()
	<-p.exited
	r := Result{
		Stdout: p.Stdout(), Stderr: p.Stderr(), t: p.t, args: p.cmd.Args,
		Code: lab.ExitCode(p.cmd.ProcessState.Sys().(syscall.WaitStatus)),
	}
	if p.overdue.Load() {
		p.t.Fatalf("killed at the deadline\n%s", r)
	}
	if strings.Contains(r.Stderr, "WARNING: DATA RACE") {
		p.t.Errorf("data race\n%s", r)
	}
	return r
}

// Finish closes standard input, and waits.
func (p *Process) Finish() Result {
	p.t.Helper()
	if p.Stdin != nil {
		_ = p.Stdin.Close()
	}
	return p.Wait()
}

// buffer may be read while it is written.
type buffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}
