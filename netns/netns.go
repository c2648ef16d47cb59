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
	"sync"

	"golang.org/x/sys/unix"
)

// A Namespace is a network namespace with a thread that lives in it. It is safe for concurrent use.
type Namespace struct {
	jobs    chan func() error
	results chan error

	closeOnce sync.Once
	closing   chan struct{} // closed by Close
	left      chan struct{} // closed once the thread takes no more jobs
}

// New starts making a network namespace and returns at once. If that fails, Do says so.
func New() *Namespace {
	ns := &Namespace{
		jobs: make(chan func() error), results: make(chan error),
		closing: make(chan struct{}), left: make(chan struct{}),
	}
	go ns.serve()
	return ns
}

func (ns *Namespace) serve() {
	// Never unlocked, so the runtime gives the thread to no other goroutine, and ends it when serve returns.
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
	defer close(ns.left)
	err := unix.Unshare(unix.CLONE_NEWNET)
	for {
		select {
		case <-ns.closing:
			return
		case job := <-ns.jobs:
			if err != nil {
				ns.results <- fmt.Errorf("create a network namespace: %w", err)
			} else {
				ns.results <- job()
			}
		}
	}
}

// Do calls f in the namespace and waits for it. Goroutines that f starts are outside, and f must
// call neither Do nor Close. After Close, Do returns os.ErrClosed and does not call f.
func (ns *Namespace) Do(f func() error) error {
	select {
	case ns.jobs <- f:
		return <-ns.results
	case <-ns.left:
		return fmt.Errorf("enter a network namespace: %w", os.ErrClosed)
	}
}

// Close waits for a Do in progress, and ends the thread. The kernel frees the namespace once every
// socket and file that was opened in it is closed too. Close may be called more than once.
func (ns *Namespace) Close() error {
	ns.closeOnce.Do(func() { close(ns.closing) })
	<-ns.left
	return nil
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
