// Package toolchain finds the host paths that a program needs in order to run:
// its venv, pyenv, uv, conda or nvm installation, and each symlink on the way.
//
// A symlink or #! line in a project may have been written by hostile code, and
// may point at a key. So what those lead to is shown only if it has the shape of
// a toolchain.
package toolchain

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/host/hostfs"
)

// maxDepth bounds chains such as script, venv, base interpreter.
const maxDepth = 4

// A Host is what the finder knows of its surroundings.
type Host struct {
	// Path is the command's PATH, and Dir its working directory on the host.
	Path, Dir string
	Home      string
	Getenv    func(string) string
	// System reports whether a path is in a directory that is always shown.
	System func(path string) bool
	// Untrusted reports whether a path is in the project: shown anyway, and
	// perhaps written by sandboxed code.
	Untrusted func(path string) bool
	// HoldsHome reports whether a directory is a home, or lies above one.
	HoldsHome func(dir string) bool
}

// Needs is what must be in the sandbox, all at the same paths as on the host.
type Needs struct {
	Paths []string
	Links []hostfs.Link
	// Detours are the directories that a name enters only to leave again: /a in /a/../venv/bin/python.
	// They must exist, and may be empty.
	Detours []string
	// Secrets are files under Paths that may hold credentials.
	Secrets []string
	Env     []string
}

type finder struct {
	Host
	Needs
	// roots remembers which directories were found to be toolchains.
	roots map[string]bool
}

// Find returns the needs of programs, and of the toolchains on the PATH, which
// a shell or a script may start in turn.
func Find(host Host, programs []string) Needs {
	f := &finder{Host: host, roots: map[string]bool{}}
	for _, program := range programs {
		f.program(program, true, 0)
	}
	for _, dir := range filepath.SplitList(host.Path) {
		if filepath.IsAbs(dir) && !host.System(filepath.Clean(dir)) {
			f.binDir(dir, 0)
		}
	}
	f.program("python3", false, 0)
	f.program("node", false, 0)
	if home := host.Getenv("JAVA_HOME"); filepath.IsAbs(home) {
		f.binDir(home+"/bin", 0)
	}
	f.userPackages()
	return f.Needs
}

// program adds the needs of one executable. named is set if the operator chose it.
func (f *finder) program(name string, named bool, depth int) {
	path, err := hostfs.Resolve(f.lookPath(name))
	if err != nil || depth > maxDepth || !executable(path.Real) {
		return
	}
	// A venv's python is a link, and it is the link's place that makes the venv.
	for _, link := range path.Links {
		named = named && !f.Untrusted(link.Path)
		f.binDir(filepath.Dir(link.Path), depth)
	}
	known := f.System(path.Real) || f.binDir(filepath.Dir(path.Real), depth) || f.installed(path.Real, depth) || f.Untrusted(path.Real)
	if !known && !named {
		return
	}
	f.Links = append(f.Links, path.Links...)
	f.Paths = append(f.Paths, path.Real)
	f.detours(name)
	if named {
		f.rustup(filepath.Dir(path.Real))
	}
	if interpreter := interpreterOf(path.Real); interpreter != "" {
		f.program(interpreter, false, depth+1)
	}
}

// installed reports whether a file lies deeper in a toolchain than its bin.
func (f *finder) installed(file string, depth int) bool {
	if prefix, _, found := strings.Cut(file, "/lib/node_modules/"); found {
		return f.binDir(prefix+"/bin", depth)
	}
	return false
}

// binDir adds the toolchain whose programs are in dir, and reports whether there is one.
func (f *finder) binDir(dir string, depth int) bool {
	if !slices.Contains([]string{"bin", "shims", "condabin"}, filepath.Base(dir)) {
		return false
	}
	path, err := hostfs.Resolve(dir)
	if err != nil {
		return false
	}
	root := filepath.Dir(path.Real)
	found, seen := f.roots[root]
	if !seen && !f.System(path.Real) {
		f.roots[root] = false
		found = f.recognise(root, depth)
		f.roots[root] = found
	}
	if found {
		f.Links = append(f.Links, path.Links...)
		f.detours(dir)
	}
	return found
}

// detours adds the directory before each ".." in name. It does not look at the host: the name
// may be from a planted #! line, whose author must not learn what exists there.
func (f *finder) detours(name string) {
	dir := f.Dir
	if filepath.IsAbs(name) {
		dir = "/"
	}
	for part := range strings.SplitSeq(name, "/") {
		if part == ".." && filepath.IsAbs(dir) && dir != "/" {
			f.Detours = append(f.Detours, dir)
		}
		dir = filepath.Join(dir, part)
	}
}

func (f *finder) lookPath(name string) string {
	dirs := filepath.SplitList(f.Path)
	if strings.Contains(name, "/") {
		dirs = []string{""}
	}
	for _, dir := range dirs {
		file := filepath.Join(dir, name)
		if !filepath.IsAbs(file) {
			file = filepath.Join(f.Dir, file)
		}
		if executable(file) {
			return file
		}
	}
	return "/"
}

func executable(path string) bool {
	var stat unix.Stat_t
	return unix.Stat(path, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Mode&0o111 != 0
}

// interpreterOf returns the program that a script's #! line names.
func interpreterOf(script string) string {
	line, isScript := bytes.CutPrefix(head(script), []byte("#!"))
	if !isScript {
		return ""
	}
	line, _, _ = bytes.Cut(line, []byte("\n"))
	for word := range strings.FieldsSeq(string(line)) {
		if filepath.Base(word) != "env" && !strings.HasPrefix(word, "-") && !strings.Contains(word, "=") {
			return word
		}
	}
	return ""
}

// head returns the start of a file. It never waits, be the file a planted FIFO.
func head(path string) []byte {
	file, err := hostfs.Open(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	start := make([]byte, 1024)
	n, _ := file.ReadAt(start, 0)
	return start[:n]
}
