package sandbox_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/sandbox"
)

// Each of these leaves a process that holds a lock, prints "ready", and waits. All end by themselves in time.
var hiders = map[string]string{
	"setsid": `setsid sh -c '(exec sleep 100) &'; echo ready; sleep 100`,
	"forking and exiting": `python3 -c '
import os, time
end = time.time() + 60
for i in range(10**6):
    if os.fork() or time.time() > end: os._exit(0)
    if i == 100: print("ready", flush=True)'; sleep 100`,
	"first thread gone": `python3 -c '
import ctypes, os, threading, time
def rest():
    while open("/proc/self/stat").read().split()[2] != "Z": time.sleep(.01)
    print("ready", flush=True); time.sleep(100)
if not os.fork():
    os.setsid(); threading.Thread(target=rest).start(); ctypes.CDLL(None).pthread_exit(0)'; sleep 100`,
	"undumpable": `python3 -c '
import ctypes, os, time
if not os.fork():
    os.setsid(); ctypes.CDLL(None).prctl(4, 0); print("ready", flush=True); time.sleep(100)'; sleep 100`,
	"stopped": `setsid sleep 100 & kill -STOP $!; echo ready; sleep 100`,
}

func TestKillEndsTheWholeTreeAndNoOther(t *testing.T) {
	lab.Need(t, "python3")
	lab.Need(t, "flock")
	s := newSession(t)
	s.output(shell("exec 9>left; flock 9; setsid sleep 100 >/dev/null 2>&1 &"))
	neighbour, _ := s.start(shell("while :; do /bin/true; done"))
	for name, script := range hiders {
		t.Run(name, func(t *testing.T) {
			s := session{s.Session, t, s.said}
			p, output := s.start(shell("exec 9>lock; flock 9; " + script))
			output.await(t, "ready")
			p.Kill()
			if exit := s.wait(p); exit.Code != 137 || exit.Signal != syscall.SIGKILL {
				t.Errorf("%+v", exit)
			}
			s.prints(shell("flock -w 10 lock echo free; flock -n left true || echo held"), "free\nheld\n")
		})
	}
	neighbour.Signal(syscall.SIGTERM)
	if exit := s.wait(neighbour); exit.Signal != syscall.SIGTERM {
		t.Errorf("the other command: %+v", exit)
	}
}

// The kernel hides the namespaces of such a process even from init.
func TestKillFindsAProgramThatCannotBeRead(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs a file of another user's")
	}
	lab.Need(t, "flock")
	dir := t.TempDir()
	program, err := os.ReadFile("/bin/sleep")
	hidden := filepath.Join(dir, "sleep")
	if err := errors.Join(err, os.WriteFile(hidden, program, 0o711), os.Chown(hidden, 12345, 12345)); err != nil {
		t.Fatal(err)
	}
	s := newSession(t, "--live", dir+":/opt/x") // an overlay cannot run what it cannot read
	const start = `/opt/x/sleep 100 & until grep -q sleep /proc/$!/comm; do sleep .01; done; echo ready`
	other, output := s.start(shell("exec 9>other; flock 9; " + start + "; wait"))
	output.await(t, "ready")
	unreadable, _ := s.start(sandbox.Command{Args: []string{"/opt/x/sleep", "100"}})
	p, output := s.start(shell("exec 9>lock; flock 9; (" + start + "); " + start + "; wait"))
	output.await(t, "ready\nready")
	p.Kill()
	s.wait(p)
	s.prints(shell("flock -w 10 lock echo free"), "free\n")
	for _, spared := range []*sandbox.Process{other, unreadable} {
		spared.Signal(syscall.SIGTERM)
		if exit := s.wait(spared); exit.Signal != syscall.SIGTERM {
			t.Errorf("command %d: %+v", spared.Number(), exit)
		}
	}
}

func TestTimeoutAndContextEndOneCommand(t *testing.T) {
	s := newSession(t)
	p, _ := s.start(sandbox.Command{Args: []string{"sleep", "100"}, Timeout: 50 * time.Millisecond})
	if exit := s.wait(p); exit != (sandbox.Exit{Code: 124, Limit: sandbox.LimitTimeout}) {
		t.Errorf("after its timeout: %+v", exit)
	}

	ctx, cancel := context.WithCancel(t.Context())
	p, err := s.Exec(ctx, sandbox.Command{Args: []string{"sleep", "100"}})
	if cancel(); err != nil {
		t.Fatal(err)
	}
	if exit, err := p.Wait(); exit.Code != 137 || !errors.Is(err, context.Canceled) {
		t.Errorf("after its context: %+v, %v", exit, err)
	}
	if _, err := s.Exec(ctx, shell("true")); !errors.Is(err, context.Canceled) {
		t.Errorf("with a context that is done: %v", err)
	}

	p, _ = s.start(shell("sleep 100 >/dev/null 2>&1 & echo $! >pid"))
	s.wait(p)
	p.Kill()
	s.output(shell("kill $(cat pid)"))
}

func TestSignalReachesOneCommandsGroup(t *testing.T) {
	s := newSession(t)
	other, _ := s.start(sandbox.Command{Args: []string{"sleep", "100"}})
	p, output := s.start(shell(`trap 'echo caught' INT; sh -c 'echo ready; exec sleep 100'; echo $?`))
	output.await(t, "ready")
	p.Signal(syscall.SIGINT)
	if exit := s.wait(p); exit.Code != 0 || output.String() != "ready\ncaught\n130\n" {
		t.Errorf("%+v, %q", exit, output)
	}
	other.Signal(syscall.SIGUSR1)
	if exit := s.wait(other); exit.Signal != syscall.SIGUSR1 {
		t.Errorf("the other command: %+v", exit)
	}
}

func TestContextEndsTheSession(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	s, err := sandbox.NewSession(ctx, allow(t, "api.internal"), sandbox.SessionOptions{})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	p, err := s.Exec(t.Context(), sandbox.Command{Args: []string{"sleep", "100"}})
	if err != nil {
		t.Fatal(err)
	}
	cancel()
	<-s.Done()
	if exit, err := p.Wait(); exit.Code != 137 || err != nil {
		t.Errorf("%+v, %v", exit, err)
	}
}

func ended(p *sandbox.Process) bool {
	select {
	case <-p.Done():
		return true
	default:
		return false
	}
}

// Each command stays under the limit, and together they pass it.
func TestLimitsSpanTheSession(t *testing.T) {
	lab.Need(t, "python3")
	python := func(code string) sandbox.Command { return sandbox.Command{Args: []string{"python3", "-c", code}} }
	for limit, c := range map[string]struct {
		value   string
		command sandbox.Command
		code    int
	}{
		"cpu-time": {"1s", python("import time\nwhile time.process_time() < .5: pass\ntime.sleep(100)"), 137},
		"timeout":  {"2s", shell("sleep 100"), 124},
	} {
		t.Run(limit, func(t *testing.T) {
			s := newSession(t, "--"+limit, c.value)
			var all []*sandbox.Process
			for range 4 {
				if p, err := s.Exec(t.Context(), c.command); err == nil {
					all = append(all, p)
				} else if !errors.Is(err, sandbox.ErrEnded) {
					t.Fatal(err)
				}
			}
			if result, err := s.Wait(); err != nil || result.Limit != limit || result.ExitCode != c.code {
				t.Errorf("the session: %+v, %v", result, err)
			}
			for _, p := range all {
				if exit := s.wait(p); exit.Limit != limit || exit.Code != c.code {
					t.Errorf("command %d: %+v", p.Number(), exit)
				}
			}
		})
	}

	t.Run("memory", func(t *testing.T) {
		s := newSession(t, "--memory", "200M")
		var all []*sandbox.Process
		for range 4 {
			p, output := s.start(python("import time; held = b'x' * (70 << 20); print('up', flush=True); time.sleep(100)"))
			lab.Eventually(t, "the command's memory, or its end", func() bool { return output.String() != "" || ended(p) })
			all = append(all, p)
		}
		lab.Eventually(t, "two kills", func() bool { return len(slices.DeleteFunc(slices.Clone(all), ended)) <= 2 })
		for _, p := range all {
			if ended(p) && s.wait(p) != (sandbox.Exit{Code: 137, Signal: syscall.SIGKILL, Limit: sandbox.LimitMemory}) {
				t.Errorf("command %d: %+v", p.Number(), s.wait(p))
			}
		}
		s.prints(shell("echo alive"), "alive\n")
	})

	t.Run("memory while no command runs", func(t *testing.T) {
		s := newSession(t, "--memory", "100M")
		s.output(shell(`(sleep 1; python3 -c "import time; held = b'x' * (300 << 20); time.sleep(100)") >/dev/null 2>&1 &`))
		s.said.await(t, "what an earlier command left running was killed")
		s.prints(shell("pgrep python || echo none"), "none\n")
	})

	const fill = `
import os, time
for made in range(20):
    try:
        if not os.fork(): os.close(1); os.close(2); time.sleep(100); os._exit(0)
    except BlockingIOError: break
    if made == 5: made = 6; break
print(made)`
	t.Run("pids", func(t *testing.T) {
		s := newSession(t, "--pids", "10")
		s.prints(python(fill), "6\n")
		s.prints(python(fill), "3\n")
	})
	// Without --pids there is no cgroup, and RLIMIT_NPROC alone must count all the commands' tasks.
	t.Run("rlimit", func(t *testing.T) {
		s := newSession(t)
		const lower = "import resource; resource.setrlimit(resource.RLIMIT_NPROC, (10, 10))"
		s.prints(python(lower+fill), "6\n")
		s.prints(python(lower+fill), "3\n")
	})
}
