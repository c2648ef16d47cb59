// Package cgroup makes a run's control groups, on v1 or v2, wherever the caller has the
// right to. Under sudo, call Sweep and Set's methods through privilege.AsRoot.
package cgroup

import (
	"errors"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// The controllers that a Set can provide.
const (
	CPU    = "cpu"
	Memory = "memory"
	PIDs   = "pids"
	// CPUAccounting is v1's controller for CPU time. v2 counts it in every cgroup.
	CPUAccounting = "cpuacct"
)

// Remedy is how a user comes by a cgroup.
const Remedy = "run as root, or under `systemd-run --user --scope -p Delegate=yes` with that controller " +
	"delegated; a container needs a writable /sys/fs/cgroup"

// notOffered is an error that says why the host has no cgroup for this user.
type notOffered string

func (e notOffered) Error() string { return string(e) }

// NotOffered tells an error of Group that comes from how the host is set up, and
// so comes in every run, from one that means that something has gone wrong.
func NotOffered(err error) bool {
	_, marked := errors.AsType[notOffered](err)
	return marked || errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EROFS)
}

// A Set is one run's groups: one for v2, and one for each v1 hierarchy. The zero value is empty.
type Set struct {
	find   *finder
	groups []*Group
}

// Group returns the run's group that has the controller, making it if need be. On v2
// that may move this process, and those that share its cgroup, to another.
func (s *Set) Group(controller string) (*Group, error) {
	if s.find == nil {
		s.find = newFinder()
	}
	if s.find.err != nil {
		return nil, s.find.err
	}
	parent, err := s.find.parent(controller)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(s.groups, func(g *Group) bool { return g.parent == parent }); i >= 0 {
		return s.groups[i], nil
	}
	g, err := newGroup(parent)
	if err == nil {
		s.groups = append(s.groups, g)
	}
	return g, err
}

// JoinFiles returns the files to which a process with one thread writes "0" to enter the groups.
// A group that is divided is left out: a process enters one of its parts.
func (s *Set) JoinFiles() []*os.File {
	var files []*os.File
	for _, g := range s.groups {
		if !g.divided {
			files = append(files, g.join)
		}
	}
	return files
}

// Remove removes the groups, whose processes must be dead.
func (s *Set) Remove() error {
	var errs []error
	for _, g := range s.groups {
		errs = append(errs, g.remove())
	}
	s.groups = nil
	return errors.Join(errs...)
}
