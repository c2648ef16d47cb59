package pid1

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/host/hostfs"
	"github.com/egressbox/egressbox/internal/initrpc"
	"github.com/egressbox/egressbox/internal/runtime"
	"github.com/egressbox/egressbox/internal/runtime/native/diskuse"
)

// watchDisk begins to keep the plan's DiskSize. No command may have run.
func (s *server) watchDisk() (err error) {
	var places []diskuse.Place
	if s.root.Upper != nil {
		places = append(places, diskuse.Place{Dir: s.root.Upper, Inside: "/"})
	}
	if s.Plan.Scratch != "" {
		dir, err := hostfs.Open(s.Plan.Scratch, unix.O_PATH|unix.O_DIRECTORY, 0)
		if err != nil {
			return err
		}
		places = append(places, diskuse.Place{Dir: dir, Inside: s.Plan.Scratch})
	}
	if len(places) == 0 {
		return nil
	}
	if s.disk, err = diskuse.New(s.proc, s.Plan.DiskSize, places, s.GVisor != nil); err != nil {
		return err
	}
	go func() {
		<-s.ready
		err := s.disk.Watch(s.empty)
		s.mu.Lock()
		defer s.mu.Unlock()
		if err != nil && !s.over {
			s.endForDisk(err)
		}
	}()
	return nil
}

// checkDisk comes between a command's end and its Exited, so that a writer who is quicker than the watch does not succeed.
func (s *server) checkDisk(role runtime.Role, signal syscall.Signal) {
	if s.disk == nil || signal == unix.SIGKILL { // whoever has killed it is not kept waiting
		return
	}
	look := s.disk.Glance
	if role == runtime.Main {
		look = s.disk.Measure
	}
	if err := look(); err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.endForDisk(err)
	}
}

// endForDisk must be called with mu held.
func (s *server) endForDisk(cause error) {
	s.diskFull = true
	s.end(unix.SIGKILL)
	if errors.Is(cause, diskuse.ErrOver) {
		cause = nil
	}
	s.send(DiskFull{Unmeasured: initrpc.NewError(cause)})
}
