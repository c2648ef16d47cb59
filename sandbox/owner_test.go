package sandbox_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/sandbox"
)

// These tests hold promise 13: only the owner steers a session, and each command is confined as the first.

// confinement prints all that a process has given up, and tries what only Landlock refuses.
const confinement = `grep -E '^(Uid|Gid|Groups|Cap|NoNewPrivs|Seccomp|SigBlk|SigIgn|Umask)' /proc/self/status
	cat /proc/self/limits /proc/self/cgroup /proc/self/uid_map /proc/self/gid_map; ls /proc/self/fd; hostname; env | sort
	kill -0 1 2>/dev/null; echo signal to init: $?; unshare -U true 2>/dev/null; echo unshare: $?`

func TestEveryCommandIsConfinedAsTheFirst(t *testing.T) {
	flags := []string{"--workdir", "/home/sandbox", "--env", "PATH=/usr/bin:/bin", "--pids", "50", "--open-files", "99", "--memory", "1G"}
	cfg, err := sandbox.LoadPolicy(flags...)
	if err != nil {
		t.Fatal(err)
	}
	alone, _ := run(t, cfg, shell(confinement))
	if !strings.Contains(alone, "CapBnd:\t0000000000000000") || !strings.Contains(alone, "unshare: 1") {
		t.Fatalf("a Sandbox's command:\n%s", alone)
	}
	s := newSession(t, flags[4:]...)
	namespaces := shell("cd /proc/self/ns; readlink user mnt net pid ipc")
	first := s.output(namespaces)
	for range 3 {
		s.prints(shell(confinement), alone)
		s.prints(namespaces, first)
	}
}

// Until its execve, a new process is a copy of init, whose descriptors lead out of the root.
func TestPlantedLinksDoNotLeadToInitsFiles(t *testing.T) {
	dir := t.TempDir()
	s := newSession(t, "--overlay", dir)
	s.output(shell("for n in $(seq 3 60); do ln -s /proc/self/fd/$n $n; done; ln -s /tmp harmless"))
	s.prints(sandbox.Command{Args: []string{"pwd"}, Dir: "harmless"}, "/tmp\n")
	for n := 3; n <= 60; n++ {
		p, output := s.start(sandbox.Command{Args: []string{"/bin/ls"}, Dir: fmt.Sprint(n)})
		if exit, err := p.Wait(); err == nil {
			t.Errorf("a command started in init's descriptor %d: %+v, %q", n, exit, output)
		}
	}
}

// snoop tries every way into init and into the processes that it forks, until the file "stop" exists.
const snoop = `
import os, signal, time
print("ready", flush=True)
end, seen = time.time() + 60, 0
while not os.path.exists("stop") and time.time() < end:
    last = int(open("/proc/loadavg").read().split()[-1])
    for pid in (1, last):
        for part in ("mem", "environ", "fd/3", "fd/4", "exe", "root"):
            try:
                fd = os.open(f"/proc/{pid}/{part}", os.O_RDONLY | os.O_NONBLOCK)
            except OSError:
                continue
            os.close(fd)
            try:
                if open(f"/proc/{pid}/cmdline").read().startswith("egressbox-init"): print("opened", pid, part)
            except OSError:
                pass
    for thread in os.listdir("/proc/1/task"):
        for number in (signal.SIGTERM, signal.SIGKILL, signal.SIGSTOP, signal.SIGSEGV):
            try: os.kill(int(thread), number)
            except OSError: pass
`

func TestRunningCommandCannotReachInitOrANewCommand(t *testing.T) {
	lab.Need(t, "python3")
	s := newSession(t)
	p, output := s.start(sandbox.Command{Args: []string{"python3", "-c", snoop}})
	output.await(t, "ready")
	for range 200 {
		s.prints(sandbox.Command{Args: []string{"echo", "whole"}}, "whole\n")
	}
	s.output(shell(": >stop"))
	if exit := s.wait(p); exit.Code != 0 || output.String() != "ready\n" {
		t.Errorf("%+v, %s", exit, output)
	}
}

// The kernel lets a command lower the limits of any process with its uid.
func TestLimitsPutOnInitReachNoLaterCommand(t *testing.T) {
	lab.Need(t, "prlimit")
	s := newSession(t)
	s.output(shell("sleep 100 >/dev/null 2>&1 & prlimit --pid $! --fsize=0"))
	s.output(shell("prlimit --pid 1 --fsize=0"))
	if _, err := s.Exec(t.Context(), shell("true")); err == nil || !strings.Contains(err.Error(), "resource limits") {
		t.Errorf("the next command: %v", err)
	}
}

func TestCommandThatStopsOrKillsEveryoneHoldsNothingUp(t *testing.T) {
	for _, signal := range []string{"STOP", "KILL"} {
		s := newSession(t)
		vandal, output := s.start(shell("echo ready; i=0; while [ $((i+=1)) -lt 100000000 ]; do kill -" + signal + " -1; done 2>/dev/null"))
		output.await(t, "ready")
		for range 20 {
			if p, err := s.Exec(t.Context(), sandbox.Command{Args: []string{"sleep", "100"}}); err == nil {
				p.Kill()
				_, _ = p.Wait()
			}
		}
		vandal.Kill()
		s.wait(vandal)
		s.prints(shell("echo whole"), "whole\n")
	}
}

func TestFilesOfACommandFollowNoPlantedLink(t *testing.T) {
	dir := t.TempDir()
	s := newSession(t, "--rw", dir+":/data")
	s.output(shell("ln -s /data /tmp/dir; ln -s /data/file /tmp/file"))
	for _, path := range []string{"/tmp/dir/file", "/tmp/dir/new/file", "/tmp/file"} {
		p, _ := s.start(sandbox.Command{Args: []string{"true"}, Files: map[string][]byte{path: []byte("x")}})
		if _, err := p.Wait(); err == nil {
			t.Errorf("%s was written", path)
		}
	}
	if left, _ := filepath.Glob(dir + "/*"); len(left) > 0 {
		t.Errorf("the host has %v", left)
	}
	s.prints(sandbox.Command{Args: []string{"cat", "/tmp/a/b"}, Files: map[string][]byte{"/tmp/a/b": []byte("x")}}, "x")
}

func TestStandInThatIsStagedFailsThatCommand(t *testing.T) {
	lab.Need(t, "git")
	dir := t.TempDir()
	cfg, err := sandbox.LoadPolicy("--rw", dir, "--workdir", dir)
	if err != nil {
		t.Fatal(err)
	}
	run(t, cfg, shell("git init -q"))
	if err := os.WriteFile(dir+"/.env", []byte("KEY=secret\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	s := newSession(t, "--rw", dir, "--workdir", dir)
	s.prints(shell("echo before"), "before\n")
	p, output := s.start(shell("GIT_CONFIG_NOSYSTEM=1 git add .env"))
	if exit := s.wait(p); exit.Code != 125 {
		t.Errorf("%+v, %q", exit, output)
	}
	s.said.await(t, "put a blank stand-in for the hidden .env")
	s.prints(shell("echo after"), "after\n")
}
