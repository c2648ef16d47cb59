// Package netns makes network namespaces and the veth pairs, addresses and routes in them.
//
// A network namespace belongs to a thread, and the Go scheduler moves goroutines between threads.
// So no thread ever switches back and forth here: [New] gives one thread to the new namespace for
// good, and [Namespace.Do] is the only way onto it. A socket stays in the namespace where it was
// made, whichever thread or process uses it later.
package netns

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// A Namespace is a network namespace with a thread that lives in it. Both last as long as the process.
type Namespace struct {
	jobs    chan func() error
	results chan error
}

// New starts making a network namespace and returns at once. If that fails, Do says so.
func New() *Namespace {
	ns := &Namespace{jobs: make(chan func() error), results: make(chan error)}
	go ns.serve()
	return ns
}

func (ns *Namespace) serve() {
	// Never unlocked, so the runtime gives the thread to no other goroutine.
	runtime.LockOSThread()
	if unix.Gettid() == unix.Getpid() {
		// /proc/self shows the main thread's namespace as the whole process's.
		// Holding it until another thread has the job keeps the job off it.
		moved := make(chan struct{})
		go func() {
			runtime.LockOSThread()
			close(moved)
			ns.serve()
		}()
		<-moved
		runtime.UnlockOSThread()
		return
	}
	err := unix.Unshare(unix.CLONE_NEWNET)
	for job := range ns.jobs {
		if err != nil {
			ns.results <- fmt.Errorf("create a network namespace: %w", err)
			continue
		}
		ns.results <- job()
	}
}

// Do calls f in the namespace and waits for it. Goroutines that f starts are outside,
// and f must not call Do.
func (ns *Namespace) Do(f func() error) error {
	ns.jobs <- f
	return <-ns.results
}

// Open returns the calling thread's network namespace as a file. proc is the root of a procfs.
func Open(proc *os.File) (*os.File, error) {
	fd, err := unix.Openat(int(proc.Fd()), "thread-self/ns/net", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open the network namespace: %w", err)
	}
	return os.NewFile(uintptr(fd), "network namespace"), nil
}

// Sysctl sets net/name in the calling thread's network namespace. proc is the root of a writable procfs.
func Sysctl(proc *os.File, name, value string) error {
	fd, err := unix.Openat(int(proc.Fd()), "sys/net/"+name, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(fd, []byte(value+"\n"))
		_ = unix.Close(fd)
	}
	if err != nil {
		return fmt.Errorf("set sysctl net/%s: %w", name, err)
	}
	return nil
}
