package control

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// fakeRun counts the reloads that reach it.
type fakeRun struct {
	command []string
	fault   error
	reloads atomic.Int32
}

func (f *fakeRun) handle(_ *Conn, request Request, _ []*os.File) (Reply, error) {
	if request.Op == OpStatus {
		return Reply{Status: Status{Command: f.command, Refusals: 3}}, nil
	}
	f.reloads.Add(1)
	return Reply{}, f.fault
}

func reload(target string) error {
	_, err := Tell(target, Request{Op: OpReload})
	return err
}

// private gives the test a runtime directory of its own, and returns where sockets go.
func private(t *testing.T) string {
	t.Helper()
	base := t.TempDir()
	t.Setenv("XDG_RUNTIME_DIR", base)
	return filepath.Join(base, "egressbox")
}

// unique keeps a test's names apart from those of real runs.
func unique(name string) string { return fmt.Sprintf("%s-%d", name, os.Getpid()) }

func serve(t *testing.T, name string, f *fakeRun) *Run {
	t.Helper()
	s, err := Listen(name)
	must(t, err)
	t.Cleanup(s.Close)
	go s.Serve(f.handle)
	return &Run{Name: name, UID: os.Geteuid(), dir: s.Dir()}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

func TestStatusAndReload(t *testing.T) {
	private(t)
	f := &fakeRun{command: []string{"sh", strings.Repeat("\x01", 1<<20), "dropped"}, fault: errors.New("bad line 3")}
	run := serve(t, unique("a"), f)
	reply, err := run.ask(Request{Op: OpStatus}, workTimeout)
	must(t, err)
	run.Status = reply.Status
	if run.PID != os.Getpid() || run.Refusals != 3 || len(run.Command) != 2 || !strings.HasSuffix(run.Command[1], "...") {
		t.Errorf("pid %d, refusals %d, %d words", run.PID, run.Refusals, len(run.Command))
	}
	wantError(t, reload(run.Name), "bad line 3")
	wantError(t, reload(fmt.Sprintf("%d/%s", run.UID, run.Name)), "bad line 3")
	wantError(t, reload("12345678/"+run.Name), "no run is named")
}

// Messages of every length around a packet's cross whole, and so do bytes that are not UTF-8.
func TestLongMessagesCrossWhole(t *testing.T) {
	private(t)
	s, err := Listen(unique("a"))
	must(t, err)
	defer s.Close()
	go s.Serve(func(_ *Conn, request Request, _ []*os.File) (Reply, error) {
		return Reply{Entries: []Entry{{Name: request.Path}}}, nil
	})
	paths := []string{"\xff\x00", strings.Repeat("x", maxMessage/2)}
	for length := packetSize - 120; length <= packetSize; length++ {
		paths = append(paths, strings.Repeat("x", length))
	}
	for _, path := range paths {
		reply, err := Tell(unique("a"), Request{Op: OpList, Path: Bytes(path)})
		must(t, err)
		if string(reply.Entries[0].Name) != path {
			t.Errorf("%d bytes came back as %d others", len(path), len(reply.Entries[0].Name))
		}
	}
	_, err = Tell(unique("a"), Request{Op: OpList, Path: Bytes(strings.Repeat("x", maxMessage))})
	wantError(t, err, "a message is over")
}

func TestSilentClientsMakeWayForOthers(t *testing.T) {
	private(t)
	run := serve(t, unique("a"), &fakeRun{})
	var first *net.UnixConn
	for range maxWaiting + 1 {
		socket, err := run.dial()
		must(t, err)
		t.Cleanup(func() { _ = socket.Close() })
		first = cmp.Or(first, socket)
	}
	must(t, reload(run.Name))
	if _, err := first.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the oldest silent client read %v", err)
	}
}

func TestBadNames(t *testing.T) {
	private(t)
	for _, name := range []string{".", "..", "a/b", "-a", "a b", "a\x1b", "é", strings.Repeat("a", 65)} {
		_, err := Listen(name)
		wantError(t, err, "cannot name a run")
	}
	serve(t, strings.Repeat("a", 64), &fakeRun{})
}

func TestOneOfManyRacersGetsAKilledRunsName(t *testing.T) {
	dir, name := private(t), unique("a")
	dead, err := Listen(name)
	must(t, err)
	must(t, dead.listener.Close()) // as SIGKILL would

	var winners atomic.Int32
	var wg sync.WaitGroup
	for range 16 {
		wg.Go(func() {
			if s, err := Listen(name); err == nil {
				winners.Add(1)
				t.Cleanup(s.Close)
			} else if !strings.Contains(err.Error(), "exists already") {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if winners.Load() != 1 || len(find([]string{dir}, false, "")) != 1 {
		t.Errorf("%d runs got the name", winners.Load())
	}
}

func TestCloseLeavesASuccessorsSocket(t *testing.T) {
	dir, name := private(t), unique("a")
	first, err := Listen(name)
	must(t, err)
	must(t, os.Remove(filepath.Join(dir, name+suffix)))
	serve(t, name, &fakeRun{})
	first.Close()
	must(t, reload(name))
}

func TestPlantedDirectoriesAreRefused(t *testing.T) {
	base := t.TempDir()
	good, open, link := filepath.Join(base, "good"), filepath.Join(base, "open"), filepath.Join(base, "link")
	must(t, errors.Join(os.Mkdir(good, 0o700), os.Mkdir(open, 0o700), os.Chmod(open, 0o777), os.Symlink(good, link)))
	d, err := openOwn(good, os.Geteuid())
	must(t, err)
	d.close()
	_, err = openOwn(open, os.Geteuid())
	wantError(t, err, "open to other users")
	_, err = openOwn(link, os.Geteuid())
	wantError(t, err, "not a directory")
	_, err = openOwn(good, os.Geteuid()+1)
	wantError(t, err, "belongs to uid")
}

func TestLinksMisdirectNothing(t *testing.T) {
	dir, f := private(t), &fakeRun{}
	run := serve(t, unique("a"), f)
	socket := filepath.Join(dir, run.Name+suffix)
	must(t, os.Symlink(socket, filepath.Join(dir, unique("soft")+suffix)))
	must(t, os.Link(socket, filepath.Join(dir, unique("hard")+suffix)))
	wantError(t, reload(unique("soft")), "no run is named")
	wantError(t, reload(unique("hard")), "belongs to the run")
	must(t, reload(run.Name))
	if f.reloads.Load() != 1 {
		t.Errorf("%d reloads, want 1", f.reloads.Load())
	}
}

func TestSilentRunTimesOut(t *testing.T) {
	dir := private(t)
	s, err := Listen(unique("a"))
	must(t, err)
	defer s.Close()
	_, err = find([]string{dir}, false, "")[0].ask(Request{Op: OpStatus}, time.Millisecond)
	wantError(t, err, "does not answer")
}

// A peer whose pid passes the screen, as after pid reuse, still has to prove itself.
func TestRequestNeedsTheSendersOwnPidfd(t *testing.T) {
	private(t)
	f := &fakeRun{}
	run := serve(t, unique("a"), f)
	self, err := openProcess(os.Getpid())
	must(t, err)
	defer self.close()
	parent, err := openProcess(os.Getppid())
	must(t, err)
	defer parent.close()

	for _, fds := range [][]int{nil, {int(os.Stdin.Fd())}, {int(parent)}, {int(parent), int(self)}, {int(self)}} {
		conn, err := run.dial()
		must(t, err)
		_, _, err = conn.WriteMsgUnix(fmt.Appendf(nil, `{"op":"reload","name":%q}`, run.Name), unix.UnixRights(fds...), nil)
		must(t, err)
		_, err = conn.Read(make([]byte, maxMessage))
		if honest := slices.Equal(fds, []int{int(self)}); honest != (err == nil) || honest != (f.reloads.Load() == 1) {
			t.Errorf("descriptors %v: read error %v after %d reloads", fds, err, f.reloads.Load())
		}
		must(t, conn.Close())
	}
}

func TestProcessInANestedPIDNamespaceIsNotOutside(t *testing.T) {
	for _, flags := range []uintptr{0, unix.CLONE_NEWUSER | unix.CLONE_NEWPID} {
		cmd := exec.Command("sleep", "60")
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: flags}
		must(t, cmd.Start())
		p, err := openProcess(cmd.Process.Pid)
		must(t, err)
		if err := p.checkOutside(int32(cmd.Process.Pid)); (err == nil) != (flags == 0) {
			t.Errorf("clone flags %#x: %v", flags, err)
		}
		must(t, cmd.Process.Kill())
		if !p.wait(time.Minute) || cmd.Wait() == nil || p.checkOutside(int32(cmd.Process.Pid)) == nil {
			t.Error("a dead process passes for live")
		}
		p.close()
	}
}

func FuzzNameStaysInItsDirectory(f *testing.F) {
	for _, seed := range []string{"web", "a.b-c_d", "../x", "a\x00", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if checkName(name) == nil && (filepath.Dir(filepath.Join("/d", name)) != "/d" || fmt.Sprintf("%+q", name) != `"`+name+`"`) {
			t.Errorf("%q was accepted", name)
		}
	})
}
