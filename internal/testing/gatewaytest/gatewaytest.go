// Package gatewaytest runs gateway.Serve for tests, in a child process that has a user and a network
// namespace of its own and nothing else of init's. It lets a test make sockets where the command would.
package gatewaytest

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/egress/gateway"
	"github.com/egressbox/egressbox/internal/initrpc"
	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/policy"
)

const modeVar = "GATEWAYTEST_MODE"

// Main runs a package's tests in the lab, or is the child.
func Main(m *testing.M) {
	mode, err := strconv.ParseUint(os.Getenv(modeVar), 10, 8)
	if err != nil {
		lab.Main(m)
	}
	proc, err := os.Open("/proc")
	if err != nil {
		panic(err)
	}
	go gateway.Serve(initrpc.New(os.NewFile(3, "wire")), policy.NetMode(mode), proc, gateway.Host{})
	_, _ = os.Stdin.Read(make([]byte, 1))
	os.Exit(0)
}

// A Sandbox is the child, which ends with the test.
type Sandbox struct {
	// Conn is for gateway.Connect.
	Conn *initrpc.Conn
	t    testing.TB
	jobs chan func()
}

// Start starts the child.
func Start(t testing.TB, mode policy.NetMode) *Sandbox {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	conn, end, err := initrpc.Pair()
	must(err)
	defer end.Close()
	cmd := exec.Command("/proc/self/exe")
	cmd.Env = append(os.Environ(), fmt.Sprintf("%s=%d", modeVar, mode))
	cmd.ExtraFiles, cmd.Stderr = []*os.File{end}, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	_, err = cmd.StdinPipe()
	must(err)
	must(cmd.Start())
	s := &Sandbox{Conn: conn, t: t, jobs: make(chan func())}
	t.Cleanup(func() {
		close(s.jobs)
		_ = conn.Close()
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})

	ns, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", cmd.Process.Pid))
	must(err)
	defer ns.Close()
	entered := make(chan error)
	go s.enter(ns, entered)
	must(<-entered)
	return s
}

func (s *Sandbox) enter(ns *os.File, entered chan<- error) {
	runtime.LockOSThread()
	if unix.Gettid() == unix.Getpid() { // the main thread stands for the whole process in /proc
		defer runtime.UnlockOSThread()
		other := make(chan error)
		go s.enter(ns, other)
		entered <- <-other
		return
	}
	entered <- unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET)
	for job := range s.jobs {
		job()
	}
}

// Do calls f on a thread in the sandbox's network namespace. f must not end the test.
func (s *Sandbox) Do(f func()) {
	done := make(chan struct{})
	s.jobs <- func() {
		defer close(done)
		f()
	}
	<-done
}

// Dial connects from the sandbox to "address:port". The connection has a deadline, and ends with the test.
func (s *Sandbox) Dial(network, to string) (conn net.Conn, err error) {
	netip.MustParseAddrPort(to) // a lookup would happen on another thread
	s.Do(func() { conn, err = net.DialTimeout(network, to, lab.Patience) })
	if err == nil {
		_ = conn.SetDeadline(time.Now().Add(lab.Patience))
		s.t.Cleanup(func() { _ = conn.Close() })
	}
	return conn, err
}
