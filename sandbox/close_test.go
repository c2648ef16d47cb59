package sandbox_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/sandbox"
)

// fillConnection sends until nothing more is taken, and exits with that unread.
const fillConnection = `
import socket, sys
s = socket.create_connection((sys.argv[1], 9000)); s.settimeout(.3)
try:
    for _ in range(4096): s.sendall(bytes(65536))
except TimeoutError: pass`

func TestCloseReportsDataThatTheTimeoutCutOff(t *testing.T) {
	lab.Need(t, "python3")
	lab.Serve(t, lab.Spare+":9000", func(*net.TCPConn) { <-t.Context().Done() })
	s := newSession(t, "--allow", lab.Spare+":9000", "--timeout", "5s")
	s.wait(must(s.Exec(t.Context(), sandbox.Command{Args: []string{"python3", "-c", fillConnection, lab.Spare}})))
	err := s.Close()
	if result, _ := s.Wait(); err == nil || result.Limit != sandbox.LimitTimeout {
		t.Errorf("Close returned %v, after %+v", err, result)
	}
}

// A stopped init stands for processes that are slow to die.
func TestCloseReportsOverlayChangesThatItCouldNotList(t *testing.T) {
	dir := t.TempDir()
	s := newSession(t, "--overlay", dir, "--workdir", dir)
	s.output(shell("echo work >new"))
	if err := syscall.Kill(onlyInit(t), syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	if err := s.Close(); err == nil || !strings.Contains(err.Error(), "changes") {
		t.Errorf("Close returned %v", err)
	}
}

func TestStuckNotifyHoldsUpNeitherWaitNorClose(t *testing.T) {
	cfg := must(sandbox.LoadPolicy("--workdir", "/home/sandbox"))
	s := must(sandbox.NewSession(t.Context(), cfg, sandbox.SessionOptions{Notify: func(string) { <-t.Context().Done() }}))
	p := must(s.Exec(t.Context(), sandbox.Command{Args: []string{"no-such-program"}}))
	exit, err := p.Wait()
	if err := errors.Join(err, s.Close()); err != nil || exit.Code != 127 {
		t.Errorf("%+v, %v", exit, err)
	}
}

// onlyInit returns the PID of this process's one child.
func onlyInit(t *testing.T) int {
	t.Helper()
	var children []string
	for _, stat := range must(filepath.Glob("/proc/[0-9]*/stat")) {
		text, _ := os.ReadFile(stat)
		if fields := strings.Fields(string(text)); len(fields) > 3 && fields[3] == fmt.Sprint(os.Getpid()) {
			children = append(children, fields[0])
		}
	}
	if len(children) != 1 {
		t.Fatalf("the test's children are %v", children)
	}
	return must(strconv.Atoi(children[0]))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
