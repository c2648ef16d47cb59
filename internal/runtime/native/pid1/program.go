package pid1

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/exitcode"
)

// maxArguments is more than execve takes. Pages that are not written cost nothing.
const maxArguments = 8 << 20

// arguments is memory that init shares with the forked child, which so can wait
// at its execve before the command is known. It holds the program's path, then
// argv, then the strings that argv points to.
type arguments []byte

func newArguments() (arguments, error) {
	return unix.Mmap(-1, 0, maxArguments, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
}

func (a arguments) address(offset int) uintptr { return uintptr(unsafe.Pointer(&a[offset])) }
func (a arguments) path() uintptr              { return a.address(0) }
func (a arguments) argv() uintptr              { return a.address(unix.PathMax) }

// set finds the program that args name, and writes both down. The memory starts
// out as zeros, which end the strings and argv.
func (a arguments) set(args, env []string) error {
	if slices.ContainsFunc(args, func(arg string) bool { return strings.ContainsRune(arg, 0) }) {
		return errors.New("the command holds a NUL byte; remove it")
	}
	program, err := lookPath(args[0], env)
	if err != nil {
		return err
	}
	copy(a[:unix.PathMax-1], program)
	const pointerSize = 8
	next := unix.PathMax + (len(args)+1)*pointerSize
	for i, arg := range args {
		if next+len(arg) >= len(a) {
			return &execError{name: args[0], err: unix.E2BIG}
		}
		binary.NativeEndian.PutUint64(a[unix.PathMax+i*pointerSize:], uint64(a.address(next)))
		next += copy(a[next:], arg) + 1
	}
	return nil
}

// lookPath finds a program as a shell would.
func lookPath(name string, env []string) (string, error) {
	dirs := []string{""}
	if !strings.Contains(name, "/") {
		for _, variable := range env {
			if path, ok := strings.CutPrefix(variable, "PATH="); ok {
				dirs = strings.Split(path, ":")
			}
		}
	}
	failed := &execError{name: name, err: unix.ENOENT}
	for _, dir := range dirs {
		file := name
		if dir != "" {
			file = filepath.Join(dir, name)
		}
		switch info, err := os.Stat(file); {
		case err != nil || name == "":
		case info.Mode().IsRegular() && unix.Access(file, unix.X_OK) == nil:
			return file, nil
		case !info.IsDir() || file == name:
			failed.err = unix.EACCES
		}
	}
	return "", failed
}

// An execError is a command that could not be run, though the sandbox was sound.
type execError struct {
	name  string
	err   error
	found bool
}

func (e *execError) status() int {
	if errors.Is(e.err, unix.ENOENT) {
		return exitcode.NotFound
	}
	return exitcode.NotExecutable
}

func (e *execError) Error() string {
	switch {
	case errors.Is(e.err, unix.ENOENT) && e.found:
		return e.name + ": its interpreter is not in the sandbox; show it with --ro"
	case errors.Is(e.err, unix.ENOENT) && strings.Contains(e.name, "/") && !filepath.IsAbs(e.name):
		dir, _ := os.Getwd()
		return fmt.Sprintf("%s: not found in the sandbox from its working directory, %s; check the name, or give the full path", e.name, dir)
	case errors.Is(e.err, unix.ENOENT):
		return e.name + ": not found in the sandbox; check the name and PATH, or show its directory with --ro"
	case errors.Is(e.err, unix.ENOEXEC):
		return e.name + ": not a program for this machine; a script needs a #! line"
	}
	return fmt.Sprintf("%s: cannot be executed: %v", e.name, e.err)
}
