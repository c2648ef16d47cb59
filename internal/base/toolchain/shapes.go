package toolchain

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/egressbox/egressbox/internal/host/hostfs"
)

// A shape is one kind of toolchain.
type shape struct {
	// marks are the patterns that all match under its root.
	marks []string
	// parts are what is shown of the root. Without them, all of it is.
	parts []string
	// shared are shown instead where the root holds more than the toolchain: a
	// home, or ~/.local.
	shared []string
}

var (
	// A venv may be made in the project's own directory, so it is never shown whole.
	venvParts = []string{"pyvenv.cfg", "bin", "lib", "lib64", "include", "share"}

	shapes = []shape{
		{marks: []string{"pyvenv.cfg"}, parts: venvParts, shared: []string{"pyvenv.cfg", "bin/python*", "lib/python3*"}},
		{marks: []string{"conda-meta"}},
		{marks: []string{"shims", "versions"}}, // pyenv, rbenv, nodenv
		{marks: []string{"lib/python3*/os.py"}, shared: []string{"lib/python3*", "lib/libpython3*", "bin/python3*"}},
		{marks: []string{"lib/pypy3*/os.py"}},
		{marks: []string{"bin/node", "include/node"}, shared: []string{"lib/node_modules", "bin/node", "bin/np[mx]"}},
		{marks: []string{"bin/go", "pkg/tool"}},
		{marks: []string{"bin/java", "release"}},
		{marks: []string{"Cellar"}, parts: []string{"Cellar", "bin", "lib", "opt", "share"}}, // Homebrew
	}

	// secrets are where package managers keep tokens inside a toolchain, or tell their users to.
	secrets = []string{
		".condarc", "condarc", "condarc.d", "conda-meta/state", "etc/conda/activate.d/env_vars.sh",
		"pip.conf", "bin/postactivate", "etc/npmrc", "versions/*/pip.conf",
		"envs/*/.condarc", "envs/*/conda-meta/state", "envs/*/etc/conda/activate.d/env_vars.sh", "envs/*/pip.conf",
	}
)

// recognise adds the toolchain at root, and reports whether there is one.
func (f *finder) recognise(root string, depth int) bool {
	i := slices.IndexFunc(shapes, func(s shape) bool {
		return !slices.ContainsFunc(s.marks, func(mark string) bool { return len(match(root, mark)) == 0 })
	})
	if i < 0 {
		return false
	}
	parts, shared := shapes[i].parts, filepath.Base(root) == ".local" || f.HoldsHome(root)
	switch {
	case shared:
		parts = shapes[i].shared
	case parts == nil:
		parts = []string{"."}
	}
	for _, part := range parts {
		for _, path := range match(root, part) {
			f.show(path)
		}
	}
	for _, secret := range secrets {
		f.Secrets = append(f.Secrets, match(root, secret)...)
	}
	switch shapes[i].marks[0] {
	case "pyvenv.cfg":
		f.venvBase(root, depth)
	case "shims":
		f.pyenvVersions(root, depth)
	}
	return !shared
}

// show adds a path. A symlink is copied, and never followed.
func (f *finder) show(path string) {
	if target, err := os.Readlink(path); err == nil {
		f.Links = append(f.Links, hostfs.Link{Path: path, Target: target})
	} else {
		f.Paths = append(f.Paths, path)
	}
}

// venvBase adds the interpreter that a venv was made from.
func (f *finder) venvBase(venv string, depth int) {
	f.program(venv+"/bin/python", false, depth+1)
	for line := range strings.Lines(string(head(venv + "/pyvenv.cfg"))) {
		if key, dir, _ := strings.Cut(line, "="); strings.TrimSpace(key) == "home" && depth < maxDepth {
			// The line may be planted, and another project's venv is no base.
			if bin, err := hostfs.Resolve(strings.TrimSpace(dir)); err == nil && match(filepath.Dir(bin.Real), "pyvenv.cfg") == nil {
				f.binDir(strings.TrimSpace(dir), depth+1)
			}
		}
	}
}

// pyenvVersions adds the versions that are links to elsewhere, and the file
// above the working directory by which the shims choose one.
func (f *finder) pyenvVersions(root string, depth int) {
	versions, _ := os.ReadDir(root + "/versions")
	for _, version := range versions {
		if !version.IsDir() && depth < maxDepth {
			f.binDir(filepath.Join(root, "versions", version.Name(), "bin"), depth+1)
		}
	}
	for dir := f.Dir; filepath.IsAbs(dir) && dir != "/"; dir = filepath.Dir(dir) {
		if info, err := os.Lstat(dir + "/.python-version"); err == nil && info.Mode().IsRegular() {
			f.Paths = append(f.Paths, dir+"/.python-version")
			return
		}
	}
}

// userPackages adds what `pip install --user` installed, which Python would
// otherwise look for in the sandbox's own home.
func (f *finder) userPackages() {
	base, err := hostfs.Resolve(f.Home + "/.local")
	if err != nil || f.Home == "" || slices.ContainsFunc(base.Links, func(l hostfs.Link) bool { return f.Untrusted(l.Path) }) {
		return
	}
	sites := match(base.Real, "lib/python3*/site-packages")
	for _, site := range sites {
		f.show(site)
	}
	if len(sites) > 0 {
		f.Env = append(f.Env, "PYTHONUSERBASE="+base.Real)
	}
}

// rustup adds the toolchains behind rustup's proxies in bin, if it holds them.
func (f *finder) rustup(bin string) {
	if !executable(bin + "/rustup") {
		return
	}
	home := f.Getenv("RUSTUP_HOME")
	if home == "" {
		home = f.Home + "/.rustup"
	}
	if path, err := hostfs.Resolve(home + "/toolchains"); err == nil && len(path.Links) == 0 {
		home = filepath.Dir(path.Real) // absolute and clean, as the variable need not be
		f.Paths = append(f.Paths, path.Real, home+"/settings.toml")
		f.Env = append(f.Env, "RUSTUP_HOME="+home)
		for _, proxy := range []string{"cargo", "rustc", "rustdoc"} {
			f.show(filepath.Join(bin, proxy))
		}
	}
}

// match returns the paths under root that fit a pattern, reached through no symlink.
func match(root, pattern string) []string {
	first, rest, deeper := strings.Cut(pattern, "/")
	names := []string{first}
	if strings.ContainsAny(first, "*[") {
		entries, _ := os.ReadDir(root)
		names = nil
		for _, entry := range entries {
			if fits, _ := filepath.Match(first, entry.Name()); fits {
				names = append(names, entry.Name())
			}
		}
	}
	var paths []string
	for _, name := range names {
		path := filepath.Join(root, name)
		switch info, err := os.Lstat(path); {
		case err != nil:
		case !deeper:
			paths = append(paths, path)
		case info.IsDir():
			paths = append(paths, match(path, rest)...)
		}
	}
	return paths
}
