// Package sdnotify tells a service manager such as systemd how a run is doing.
package sdnotify

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Manager is the address at which a service manager awaits sd_notify messages.
// It is empty when there is none.
type Manager string

// TakeManager returns the service manager that started this process. It removes
// the address from the environment, so that not even --env can pass it on.
func TakeManager() Manager {
	address := os.Getenv("NOTIFY_SOCKET")
	_ = os.Unsetenv("NOTIFY_SOCKET")
	// A service that merely calls egressbox must not be reported as stopping.
	if main := os.Getenv("SYSTEMD_EXEC_PID"); main != "" && main != strconv.Itoa(os.Getpid()) {
		return ""
	}
	return Manager(address)
}

// Ready says that the command runs under its policy.
func (m Manager) Ready() { m.notify("READY=1") }

// Reloading says that the policy is being read again. Ready follows.
func (m Manager) Reloading() {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // this clock always exists
	m.notify("RELOADING=1\nMONOTONIC_USEC=" + strconv.FormatInt(now.Nano()/1000, 10))
}

// Stopping says that the run is ending.
func (m Manager) Stopping() { m.notify("STOPPING=1") }

// notify ignores failure: a manager that hears nothing reports a timeout itself.
func (m Manager) notify(state string) {
	if m == "" {
		return
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return
	}
	_ = unix.Sendto(fd, []byte(state), 0, &unix.SockaddrUnix{Name: string(m)})
	_ = unix.Close(fd)
}
