package control

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/host/privilege"
)

const (
	// statusTimeout is how long a suspended run may hold up a listing.
	statusTimeout = 3 * time.Second
	// workTimeout covers reading the largest policy, or a run's teardown, on a busy host.
	workTimeout = 30 * time.Second
	// maxAsking bounds the descriptors that a listing holds at once.
	maxAsking = 64
)

// Run is a named run. Name, UID and PID are vouched for by the kernel; the rest
// is text from the run, to be escaped before it is shown.
type Run struct {
	Name string `json:"name"`
	UID  int    `json:"uid"`
	PID  int    `json:"pid,omitempty"`
	Status
	// Error says why the run gave no status.
	Error string `json:"error,omitempty"`

	dir string
}

// List returns the caller's named runs; for root, everyone's.
func List() []Run {
	runs := visible("")
	slots := make(chan struct{}, maxAsking)
	var wg sync.WaitGroup
	for i := range runs {
		slots <- struct{}{}
		wg.Go(func() {
			defer func() { <-slots }()
			if err := runs[i].ask(request{Op: opStatus}, statusTimeout); err != nil {
				runs[i].Error = err.Error()
			}
		})
	}
	wg.Wait()
	return runs
}

// Reload has a run read its policy again. The target is NAME or UID/NAME.
func Reload(target string) error {
	return tell(target, request{Op: opReload})
}

// Stop has a run's command sent SIGTERM, and killed after grace. It returns when the run is over.
func Stop(target string, grace time.Duration) error {
	return tell(target, request{Op: opStop, Grace: grace})
}

func tell(target string, req request) error {
	run, err := lookUp(target)
	if err != nil {
		return err
	}
	if err := run.ask(req, workTimeout); err != nil {
		return fmt.Errorf("%s %s: %w", req.Op, target, err)
	}
	return nil
}

// lookUp finds the one run that target means. It never picks among several:
// any user can give a run the name of another's.
func lookUp(target string) (*Run, error) {
	owner, name, qualified := strings.Cut(target, "/")
	if !qualified {
		name = target
	}
	if err := checkName(name); err != nil {
		return nil, err
	}
	runs := slices.DeleteFunc(visible(name), func(r Run) bool { return qualified && strconv.Itoa(r.UID) != owner })
	switch len(runs) {
	case 0:
		return nil, fmt.Errorf("no run is named %q; \"egressbox ps\" lists those that you can control", target)
	case 1:
		return &runs[0], nil
	}
	var choices []string
	for _, run := range runs {
		choices = append(choices, fmt.Sprintf("%d/%s", run.UID, name))
	}
	return nil, fmt.Errorf("several runs are named %q; say whose: %s", name, strings.Join(choices, " or "))
}

// visible returns the live runs that the caller may control, or those called name.
func visible(name string) (runs []Run) {
	paths := ownPaths(os.Geteuid())
	if !privilege.Root() {
		return find(paths, false, name)
	}
	_ = privilege.AsRoot(func() error { // without root, nothing is found
		runs = find(slices.Concat(paths, ownPaths(0), everyonesPaths()), true, name)
		return nil
	})
	return runs
}

// find returns the live runs in paths, sorted; with a name, only those so called.
func find(paths []string, anyOwner bool, name string) []Run {
	runs := []Run{}
	seen := map[[2]uint64]bool{}
	for _, path := range paths {
		d, err := openDirectory(path)
		if err != nil {
			continue
		}
		if id := [2]uint64{d.stat.Dev, d.stat.Ino}; !seen[id] && (anyOwner || int(d.stat.Uid) == os.Geteuid()) {
			seen[id] = true
			names := []string{name}
			if name == "" {
				names = d.names()
			}
			for _, name := range names {
				if d.live(name) {
					runs = append(runs, Run{Name: name, UID: int(d.stat.Uid), Status: Status{Command: []string{}}, dir: path})
				}
			}
		}
		d.close()
	}
	slices.SortFunc(runs, func(a, b Run) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.UID, b.UID)) })
	return runs
}

// ask makes one request, and keeps the status that comes back.
func (r *Run) ask(req request, timeout time.Duration) error {
	conn, err := r.dial()
	if err != nil {
		return fmt.Errorf("connect to the run: %w", err)
	}
	defer func() { _ = conn.Close() }()
	cred, err := screen(conn)
	if err != nil {
		return err
	}
	if int(cred.Uid) != r.UID {
		return fmt.Errorf("its socket is served by uid %d", cred.Uid)
	}
	r.PID = int(cred.Pid)

	req.Name = r.Name
	_ = conn.SetDeadline(time.Now().Add(timeout))
	if err := send(conn, req); err != nil {
		return explain(err)
	}
	// The run may be gone before its reply is read, and then the reply proves nothing.
	var rep reply
	supervisor, err := receive(conn, cred.Pid, &rep)
	if req.Op == opStop && err != nil && errors.Is(unix.Kill(r.PID, 0), unix.ESRCH) {
		return nil
	}
	if err != nil {
		return explain(err)
	}
	defer supervisor.close()
	switch {
	case rep.Error != "":
		return errors.New(rep.Error)
	case req.Op == opStop && !supervisor.wait(max(req.Grace, req.Grace+workTimeout)):
		return fmt.Errorf("the run has not ended; its supervisor is pid %d", r.PID)
	}
	r.Status = rep.Status
	return nil
}

func (r *Run) dial() (*net.UnixConn, error) {
	var socket *os.File
	err := privilege.AsRoot(func() error {
		d, err := openOwn(r.dir, r.UID)
		if err != nil {
			return err
		}
		defer d.close()
		socket, err = d.connect(r.Name, unix.SOCK_SEQPACKET)
		return err
	})
	if err != nil {
		return nil, err
	}
	defer func() { _ = socket.Close() }()
	conn, err := net.FileConn(socket)
	unixConn, _ := conn.(*net.UnixConn)
	return unixConn, err
}

func explain(err error) error {
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return errors.New("the run does not answer; it may be suspended")
	case errors.Is(err, io.EOF), errors.Is(err, unix.ECONNRESET), errors.Is(err, unix.EPIPE):
		return errors.New("the run has just ended, or takes no orders from this process")
	}
	return err
}
