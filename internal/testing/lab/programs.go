package lab

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Patience is how long a test waits for something that should happen at once. Only
// a failing test uses it up, so it allows for an emulated, busy machine.
const Patience = 90 * time.Second

const pollInterval = 10 * time.Millisecond

// Need returns the path of a tool. Without it the test is skipped, or fails if CI=true.
func Need(t testing.TB, tool string) string {
	t.Helper()
	path, err := LookPath(tool)
	if err != nil {
		Missing(t, tool+" is not installed")
	}
	return path
}

// Missing skips a test for want of something that scripts/test installs, or fails it if CI=true.
func Missing(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s, and CI may not skip", why)
	}
	t.Skipf("%s; scripts/test provides or names it", why)
}

// NeedRoot skips the test for an ordinary user.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
}

// LookPath also looks in the sbin directories, which an ordinary user's PATH may lack.
func LookPath(tool string) (string, error) {
	for _, dir := range []string{"", "/usr/sbin/", "/sbin/"} {
		if path, err := exec.LookPath(dir + tool); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed", tool)
}

// Eventually waits until done returns true, and fails the test if it never does.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !done(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Admin runs a tool such as ip, nft or iptables with full rights over the lab's host,
// and returns its output. The test must undo what it changes.
func Admin(t testing.TB, tool string, args ...string) string {
	t.Helper()
	mustBeInside(t)
	var stderr bytes.Buffer
	cmd := exec.Command(Need(t, tool), args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return string(out)
}

// Daemon is [StartDaemon] until the test ends.
func Daemon(t testing.TB, addr, tool string, args ...string) {
	t.Helper()
	stop, err := StartDaemon(addr, exec.Command(Need(t, tool), args...))
	check(t, err)
	t.Cleanup(stop)
}

// StartDaemon runs a server, which must stay in the foreground, on the far side. It
// returns once addr accepts a TCP connection.
func StartDaemon(addr string, cmd *exec.Cmd) (stop func(), err error) {
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.WaitDelay = time.Second // A child in a session of its own may hold the pipe.
	if err := OnFarSide(cmd.Start); err != nil {
		return nil, err
	}
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	stop = func() {
		_ = unix.Kill(-cmd.Process.Pid, unix.SIGKILL)
		<-exited
	}
	giveUp := time.After(Patience)
	for {
		if conn, err := net.DialTimeout("tcp", addr, time.Second); err == nil {
			_ = conn.Close()
			return stop, nil
		}
		select {
		case <-time.After(pollInterval):
			continue
		case <-exited:
		case <-giveUp:
		}
		stop()
		return nil, fmt.Errorf("%s never listened on %s: %v\n%s", cmd, addr, cmd.ProcessState, &output)
	}
}

var launcher struct {
	once sync.Once
	jobs chan func(error)
}

// StartUnprivileged starts cmd without the capabilities that the lab lends an
// ordinary user, so that it runs as it would outside. It changes nothing for root.
func StartUnprivileged(cmd *exec.Cmd) error {
	launcher.once.Do(func() {
		launcher.jobs = make(chan func(error))
		go func() {
			runtime.LockOSThread() // Capabilities belong to a thread.
			err := dropInheritable()
			for job := range launcher.jobs {
				job(err)
			}
		}()
	})
	done := make(chan error)
	launcher.jobs <- func(err error) {
		if err == nil {
			err = cmd.Start()
		}
		done <- err
	}
	return <-done
}

// dropInheritable empties the ambient set too, which cannot be wider.
func dropInheritable() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	err := unix.Capget(&header, &sets[0])
	sets[0].Inheritable, sets[1].Inheritable = 0, 0
	return errors.Join(err, unix.Capset(&header, &sets[0]))
}
