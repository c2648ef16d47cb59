package control

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Every sandboxed command, even one run with --user 0, is in a PID namespace
// below its supervisor's and cannot leave it. So a peer is trusted only if it
// is in our own.
//
// The pid that the kernel recorded at connect may have been reused since, so
// it is only a first screen. The proof is a pidfd that the peer passes: one
// names a process for good, and a command can open none for a process outside.
// Reading a pidfd needs no right over the process, so this also works for a
// peer that is root, or hidden by /proc's hidepid.

var errSandboxed = errors.New("the other side is inside a sandbox or another PID namespace")

// screen returns the credentials of conn's peer, unless it is plainly sandboxed.
func screen(conn *net.UnixConn) (*unix.Ucred, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var cred *unix.Ucred
	var credErr error
	err = raw.Control(func(fd uintptr) {
		cred, credErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	if err = errors.Join(err, credErr); err != nil {
		return nil, err
	}
	if cred.Pid == 0 { // it has no pid in our namespace
		return nil, errSandboxed
	}
	peer, err := openProcess(int(cred.Pid))
	if err != nil {
		return nil, err
	}
	defer peer.close()
	return cred, peer.checkOutside(cred.Pid)
}

// process is a pidfd.
type process int

func openProcess(pid int) (process, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	return process(fd), os.NewSyscallError("pidfd_open", err)
}

func (p process) close() { _ = unix.Close(int(p)) }

// An identity is this process: its pidfd, and the number of PID namespaces that it has a pid in.
type identity struct {
	pidfd process
	depth int
}

var ownProcess = sync.OnceValues(func() (identity, error) {
	self, err := openProcess(os.Getpid())
	if err != nil {
		return identity{}, err
	}
	pids, err := self.pids()
	return identity{self, len(pids)}, err
})

// checkOutside fails unless p is the live process pid of our own PID namespace.
func (p process) checkOutside(pid int32) error {
	self, err := ownProcess()
	if err != nil {
		return err
	}
	theirs, err := p.pids()
	if err != nil {
		return err
	}
	if len(theirs) != self.depth || theirs[len(theirs)-1] != strconv.Itoa(int(pid)) {
		return errSandboxed
	}
	return nil
}

// pids returns p's pid in each PID namespace, from that of /proc down to its own.
func (p process) pids() ([]string, error) {
	info, err := os.ReadFile(fmt.Sprintf("/proc/self/fdinfo/%d", p))
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(info)) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == "NSpid:" {
			return fields[1:], nil
		}
	}
	return nil, errors.New("the other side passed something other than a pidfd")
}

// wait reports whether p ends within limit.
func (p process) wait(limit time.Duration) bool {
	for deadline := time.Now().Add(limit); ; {
		left := unix.NsecToTimespec(int64(max(time.Until(deadline), 0)))
		n, err := unix.Ppoll([]unix.PollFd{{Fd: int32(p), Events: unix.POLLIN}}, &left, nil)
		if !errors.Is(err, unix.EINTR) {
			return n == 1
		}
	}
}
