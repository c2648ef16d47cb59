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
	// more adds what lies elsewhere, or what no pattern describes.
	more func(f *finder, root string, depth int)
	// partial is set if the root's bin may also hold programs that are not the toolchain's.
	partial bool
}

var (
	// A venv may be made in the project's own directory, so it is never shown whole.
	venvParts = []string{"pyvenv.cfg", "bin", "lib", "lib64", "include", "share"}
	asdfParts = []string{"bin", "lib", "version.txt", "defaults", "help.txt"}
	// The rest of pnpm's store is a cache of every project's packages.
	pnpmParts = []string{"bin", "global", "store/v*/links", ".tools", "nodejs", "nodejs_current"}

	// secrets are where package managers keep tokens inside a toolchain, or tell their users to.
	secrets = []string{
		".condarc", "condarc", "condarc.d", "conda-meta/state", "etc/conda/activate.d/env_vars.sh",
		"pip.conf", "bin/postactivate", "etc/npmrc", "versions/*/pip.conf", "versions/*/etc/npmrc", "global/*/.npmrc", "global/v*/*/.npmrc",
		"envs/*/.condarc", "envs/*/conda-meta/state", "envs/*/etc/conda/activate.d/env_vars.sh", "envs/*/pip.conf",
	}
)

// shapes returns the kinds of toolchain. The first that fits counts.
func shapes() []shape {
	return []shape{
		{marks: []string{"pyvenv.cfg"}, parts: venvParts, shared: []string{"pyvenv.cfg", "bin/python*", "lib/python3*"}, more: (*finder).venvBase},
		{marks: []string{"conda-meta"}},
		{marks: []string{"shims", "versions"}, more: (*finder).pyenvVersions}, // pyenv, rbenv, nodenv
		{marks: []string{"shims", "installs"}, parts: []string{"shims", "installs", "plugins"}, more: (*finder).miseOrASDF},
		{marks: []string{"bin/asdf", "lib/utils.bash"}, parts: asdfParts},
		{marks: []string{"tools/image", "layout.v*"}, parts: []string{"bin", "tools", "layout.v*"}, more: (*finder).volta},
		{marks: []string{"codex-package.json"}},
		{marks: []string{"lib/python3*/os.py"}, shared: []string{"lib/python3*", "lib/libpython3*", "bin/python3*"}},
		{marks: []string{"lib/pypy3*/os.py"}},
		{marks: []string{"bin/node", "include/node"}, shared: []string{"lib/node_modules", "bin/node", "bin/np[mx]"}, more: (*finder).npmPrograms},
		{marks: []string{"bin/go", "pkg/tool"}},
		{marks: []string{"bin/java", "release"}},
		{marks: []string{"Cellar"}, parts: []string{"Cellar", "bin", "lib", "opt", "share"}}, // Homebrew
		// Maven's conf/settings.xml, and Gradle's init.d and gradle.properties, are places for passwords.
		{marks: []string{"bin/mvn", "bin/m2.conf", "boot"}, parts: []string{"bin", "boot", "lib", "conf/logging", "conf/toolchains.xml"}},
		{marks: []string{"bin/gradle", "lib/gradle-*.jar"}, parts: []string{"bin", "lib"}},
		{marks: []string{"bin/ruby", "lib/ruby"}, parts: []string{"bin", "lib", "include"}},
		{marks: []string{"bin/rustc", "lib/rustlib"}, parts: []string{"bin", "lib", "libexec"}},
		{marks: []string{"global/v*/*/pnpm-lock.yaml"}, parts: pnpmParts, more: (*finder).pnpmPrograms},
		{marks: []string{"global/[0-9]*/pnpm-lock.yaml"}, parts: pnpmParts, more: (*finder).pnpmPrograms},
		{marks: []string{"pnpm", ".tools"}, parts: pnpmParts, more: (*finder).pnpmPrograms},
		{
			marks: []string{"lib/node_modules"}, // npm's --prefix
			parts: []string{"lib/node_modules"}, shared: []string{"lib/node_modules"}, more: (*finder).npmPrograms, partial: true,
		},
	}
}

// recognise adds the toolchain at root, and reports whether there is one that all of root's programs belong to.
func (f *finder) recognise(root string, depth int) bool {
	i := slices.IndexFunc(f.shapes, func(s shape) bool {
		return !slices.ContainsFunc(s.marks, func(mark string) bool { return len(match(root, mark)) == 0 })
	})
	if i < 0 {
		return false
	}
	found := f.shapes[i]
	parts, shared := found.parts, f.shared(root)
	switch {
	case shared:
		parts = found.shared
	case parts == nil:
		parts = []string{"."}
	}
	if parts == nil {
		return false
	}
	f.showParts(root, parts...)
	f.keepSecret(root, secrets...)
	if found.more != nil {
		found.more(f, root, depth)
	}
	return !shared && !found.partial
}

// showParts adds what matches the patterns under root.
func (f *finder) showParts(root string, patterns ...string) {
	for _, pattern := range patterns {
		for _, path := range match(root, pattern) {
			f.show(path)
		}
	}
}

// keepSecret hides what matches the patterns under root.
func (f *finder) keepSecret(root string, patterns ...string) {
	for _, pattern := range patterns {
		f.Secrets = append(f.Secrets, match(root, pattern)...)
	}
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
	for line := range strings.Lines(string(head(venv+"/pyvenv.cfg", maxHead))) {
		if key, dir, _ := strings.Cut(line, "="); strings.TrimSpace(key) == "home" && depth < maxDepth {
			// The line may be planted, and another project's venv is no base.
			if bin, err := hostfs.Resolve(strings.TrimSpace(dir)); err == nil && match(filepath.Dir(bin.Real), "pyvenv.cfg") == nil {
				f.binDir(strings.TrimSpace(dir), depth+1)
			}
		}
	}
}

// userPackages adds what `pip install --user` installed, which Python would
// otherwise look for in the sandbox's own home.
func (f *finder) userPackages() {
	base, err := hostfs.Resolve(f.Home + "/.local")
	if err != nil || f.Home == "" || f.planted(base) {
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
