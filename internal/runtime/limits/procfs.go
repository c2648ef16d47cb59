package limits

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// procfs reads the sandbox's /proc from outside.
type procfs struct{ root *os.File }

const (
	initPID = 1
	// clockTick is USER_HZ, the unit of the times in a stat file.
	clockTick = 10 * time.Millisecond
	// forkedNoExec is PF_FORKNOEXEC in a stat file's flags.
	forkedNoExec = 0x40
)

func (p procfs) open(path string) (*os.File, error) {
	fd, err := unix.Openat(int(p.root.Fd()), path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: "/proc/" + path, Err: err}
	}
	return os.NewFile(uintptr(fd), "/proc/"+path), nil
}

func (p procfs) read(path string) (string, error) {
	f, err := p.open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	text, err := io.ReadAll(f)
	return string(text), err
}

func (p procfs) list(path string) ([]string, error) {
	f, err := p.open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdirnames(0)
}

// field returns the number that follows key on the line that starts with it, or zero.
func field(text, key string) int64 {
	for line := range strings.Lines(text) {
		rest, ok := strings.CutPrefix(line, key)
		if !ok {
			continue
		}
		number, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
		if n, err := strconv.ParseInt(number, 10, 64); err == nil {
			return n
		}
	}
	return 0
}

// unlessGone drops the error that a process causes by ending while it is read.
func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) {
		return nil
	}
	return err
}

// A process is what a stat file says.
type process struct {
	id           identity
	parent       int
	state        byte
	flags        uint64
	own, reaped  time.Duration // CPU time: of its threads, and of the children it waited for
	addressSpace uint64
}

// An identity outlasts the reuse of a PID.
type identity struct {
	pid     int
	started uint64
}

func (p process) dir() string { return strconv.Itoa(p.id.pid) }

// PIDs lists the processes in a sandbox's procfs.
func PIDs(proc *os.File) (pids []int, err error) {
	names, err := procfs{proc}.list(".")
	for _, name := range names {
		if name[0] >= '0' && name[0] <= '9' {
			pid, _ := strconv.Atoi(name)
			pids = append(pids, pid)
		}
	}
	return pids, err
}

// processes returns every process of the sandbox, init included.
func (p procfs) processes() ([]process, error) {
	pids, err := PIDs(p.root)
	if err != nil {
		return nil, err
	}
	var all []process
	for _, pid := range pids {
		if one, err := p.stat(strconv.Itoa(pid)); err == nil {
			all = append(all, one)
		} else if unlessGone(err) != nil {
			return nil, err
		}
	}
	return all, nil
}

func (p procfs) stat(dir string) (process, error) {
	text, err := p.read(dir + "/stat")
	if err != nil {
		return process{}, err
	}
	return parseStat(text)
}

func parseStat(text string) (process, error) {
	// The process chooses its name, which may hold spaces and brackets; nothing after it can.
	pid, _, _ := strings.Cut(text, " ")
	fields := strings.Fields(text[strings.LastIndexByte(text, ')')+1:])
	n, err := strconv.Atoi(pid)
	if err != nil || len(fields) < 21 {
		return process{}, fmt.Errorf("unreadable stat file %q", text)
	}
	// Fields are numbered as in proc_pid_stat(5).
	number := func(field int) uint64 {
		value, _ := strconv.ParseUint(fields[field-3], 10, 64)
		return value
	}
	return process{
		id:           identity{n, number(22)},
		parent:       int(number(4)),
		state:        fields[0][0],
		flags:        number(9),
		own:          time.Duration(number(14)+number(15)) * clockTick,
		reaped:       time.Duration(number(16)+number(17)) * clockTick,
		addressSpace: number(23),
	}, nil
}
