// Package box runs the egressbox binary for black-box tests inside the lab (see
// internal/testing/lab for its names, addresses and services).
//
//	func TestHeadline(t *testing.T) {
//		box.Each(t, func(t *testing.T, b *box.Box) { // or b := box.New(t): an ordinary user only
//			b.Need("curl")
//			b.Sh("--allow api.internal", box.Curl+"https://api.internal/ping").Prints("pong\n")
//			b.Refused("--allow api.internal", box.Curl+"https://forbidden.test/").Says("--allow forbidden.test")
//			if b.Far.Asked("forbidden") {
//				t.Error("the name was looked up")
//			}
//
//			p := b.Start("--", "sh", "-c", "echo ready; read line; echo $line")
//			p.WaitFor("ready\n")
//			p.Send("done\n")
//			p.Wait().Prints("ready\ndone\n")
//		})
//	}
//
// Every test fails if a packet reaches forbidden.test, or if a run outlasts its deadline.
//
// The binary is built once from the checkout, with the race detector if
// EGRESSBOX_RACE=1; EGRESSBOX=PATH names a ready one instead. EGRESSBOX_VENV names
// the virtual environment of [Venv]. See also [UnderGVisor].
package box

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/egressbox/egressbox/internal/testing/lab"
)

// Curl starts a curl command line that fails on any error, and never waits for long.
const Curl = "curl -gsSf -m 30 "

// Caller is who starts egressbox.
type Caller string

// Root and Sudo are skipped when an ordinary user runs the tests.
const (
	User Caller = "user"
	Root Caller = "root"
	Sudo Caller = "sudo" // uid 0, with the variables that sudo sets for the ordinary user
)

// Box is one caller with a fresh home. A test may change Dir, Env and Deadline between runs.
type Box struct {
	Caller   Caller
	UID, GID int           // The owner of the test's files: under sudo, the invoker.
	Home     string        // $HOME, mode 700.
	Dir      string        // The working directory, at first Home/work.
	Env      []string      // The whole environment; a later entry wins.
	Deadline time.Duration // For each process.
	Far      *lab.Watcher  // What the far side has seen during the test.

	t *testing.T
}

// New returns a box for an ordinary user.
func New(t *testing.T) *Box {
	t.Helper()
	return NewAs(t, User)
}

// Each runs test as an ordinary user, as root and as if under sudo.
func Each(t *testing.T, test func(t *testing.T, b *Box)) {
	for _, caller := range []Caller{User, Root, Sudo} {
		t.Run(string(caller), func(t *testing.T) { test(t, NewAs(t, caller)) })
	}
}

// NewAs returns a box for one kind of caller.
func NewAs(t *testing.T, caller Caller) *Box {
	t.Helper()
	if caller != User {
		lab.NeedRoot(t)
	}
	dependOnSources()
	user := lab.User()
	b := &Box{Caller: caller, UID: user.UID, GID: user.GID, Deadline: lab.Patience, Far: lab.Watch(t), t: t}
	if caller == Root {
		b.UID, b.GID = 0, 0
	}

	var err error
	b.Home, err = os.MkdirTemp(lab.Dir(), "home-")
	b.check(err)
	b.Own(b.Home)
	b.Dir = b.Mkdir(filepath.Join(b.Home, "work"))
	b.Env = []string{"PATH=/usr/local/bin:/usr/bin:/bin", "LANG=C.UTF-8", "HOME=" + b.Home, "GORACE=atexit_sleep_ms=0"}
	if caller == Sudo {
		b.Env = append(append(b.Env, user.SudoEnv()...), "SUDO_COMMAND="+Binary())
	}
	t.Cleanup(func() {
		if n := b.Far.Leaked(); n > 0 {
			t.Errorf("%d packets reached forbidden.test", n)
		}
	})
	return b
}

// On returns a copy of the box that reports to a subtest.
func (b *Box) On(t *testing.T) *Box {
	sub := b.With()
	sub.t = t
	return sub
}

// With returns a copy of the box with more NAME=VALUE entries in its environment.
func (b *Box) With(env ...string) *Box {
	other := *b
	other.Env = append(append([]string{}, b.Env...), env...)
	return &other
}

// Need is [lab.Need] for tools that are run by name: it looks on the box's PATH.
func (b *Box) Need(tools ...string) {
	b.t.Helper()
	for _, tool := range tools {
		if b.lookPath(tool) == "" {
			lab.Missing(b.t, tool+" is not installed in a system directory")
		}
	}
}

func (b *Box) lookPath(tool string) string {
	var dirs string
	for _, entry := range b.Env {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok {
			dirs = value
		}
	}
	for _, dir := range filepath.SplitList(dirs) {
		if path, err := exec.LookPath(filepath.Join(dir, tool)); err == nil {
			return path
		}
	}
	return ""
}

// Path resolves name against the working directory.
func (b *Box) Path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(b.Dir, name)
}

// Own gives a file to the box's owner.
func (b *Box) Own(name string) {
	b.t.Helper()
	b.check(os.Lchown(b.Path(name), b.UID, b.GID))
}

// Mkdir makes a directory and its parents, and returns its path.
func (b *Box) Mkdir(name string) string {
	b.t.Helper()
	path := b.Path(name)
	if !b.Exists(path) {
		b.Mkdir(filepath.Dir(path))
		b.check(os.Mkdir(path, 0o755))
		b.Own(path)
	}
	return path
}

// Write makes a file and its parents, and returns its path. It is executable if it starts with "#!".
func (b *Box) Write(name, content string) string {
	b.t.Helper()
	path, mode := b.Path(name), fs.FileMode(0o644)
	if strings.HasPrefix(content, "#!") {
		mode = 0o755
	}
	b.Mkdir(filepath.Dir(path))
	b.check(os.WriteFile(path, []byte(content), mode))
	b.Own(path)
	return path
}

// Read returns a file's content.
func (b *Box) Read(name string) string {
	b.t.Helper()
	content, err := os.ReadFile(b.Path(name))
	b.check(err)
	return string(content)
}

// Exists reports whether name exists, even as a dangling link.
func (b *Box) Exists(name string) bool {
	_, err := os.Lstat(b.Path(name))
	return !errors.Is(err, fs.ErrNotExist)
}

// Command prepares any program to run on the lab's host as the caller, in the box's
// directory and environment. Adjust it, then pass it to [Box.StartCmd] or [Box.RunCmd].
func (b *Box) Command(program string, args ...string) *exec.Cmd {
	b.t.Helper()
	cmd := &exec.Cmd{
		Path: program, Args: withRuntime(append([]string{program}, args...)),
		Dir: b.Dir, Env: b.With().Env, SysProcAttr: &syscall.SysProcAttr{},
	}
	if UnderGVisor() {
		cmd.Env = append([]string{"EGRESSBOX_RUNSC=" + Runsc(b.t)}, cmd.Env...)
	}
	if !strings.Contains(program, "/") {
		b.Need(program)
		cmd.Path = b.lookPath(program)
	}
	if b.Caller == User {
		cmd.SysProcAttr.Credential = lab.User().Credential()
	}
	return cmd
}

func (b *Box) check(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}
