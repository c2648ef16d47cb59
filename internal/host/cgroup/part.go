package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A Part is a cgroup below a Group, for one command of a session. It has no limit of its own.
// It is there so that a kill at the Group's memory limit hits one command, and tells which.
type Part struct{ cgroup }

// Divide prepares a group with the memory controller for parts. It must follow LimitMemory.
func (g *Group) Divide() error {
	g.divided = true
	if g.v2 {
		return errors.Join(g.write("memory.oom.group", 0), g.write("cgroup.subtree_control", "+"+Memory))
	}
	return g.write("memory.use_hierarchy", 1)
}

// NewPart returns a part, and the file to which a process with one thread writes "0" to enter it.
func (g *Group) NewPart(number uint64) (_ *Part, join *os.File, err error) {
	p := &Part{g.child(fmt.Sprint("command-", number))}
	if err := os.Mkdir(p.dir, 0o755); err != nil {
		return nil, nil, err
	}
	if p.v2 {
		err = p.write("memory.oom.group", 1)
	}
	if err == nil {
		join, err = p.openJoinFile()
	}
	if err != nil {
		return nil, nil, errors.Join(err, unix.Rmdir(p.dir))
	}
	return p, join, nil
}

// Kill ends the part's processes. On v1 the kernel kills only one of them.
func (p *Part) Kill() {
	for deadline := time.Now().Add(removePatience); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		members, _ := p.read("cgroup.procs")
		if members == "" {
			return
		}
		for member := range strings.FieldsSeq(members) {
			if pid, _ := strconv.Atoi(member); pid > 0 {
				_ = unix.Kill(pid, unix.SIGKILL)
			}
		}
	}
}

// Remove reports false if the part still holds a process.
func (p *Part) Remove() bool { return !errors.Is(unix.Rmdir(p.dir), unix.EBUSY) }

// removeWithParts removes a group's directory.
func removeWithParts(dir string) error {
	if err := unix.Rmdir(dir); !errors.Is(err, unix.EBUSY) {
		return err
	}
	entries, _ := os.ReadDir(dir) // what is not removed makes the last call fail
	for _, entry := range entries {
		if entry.IsDir() {
			_ = unix.Rmdir(filepath.Join(dir, entry.Name()))
		}
	}
	return unix.Rmdir(dir)
}
