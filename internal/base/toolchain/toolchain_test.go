package toolchain

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/internal/host/hostfs"
)

// In these tables ~ is a fresh home, the project is ~/work, and lists are apart by spaces.
// A file is "name", "name=content", "dir/" or "link->target".
const (
	python = "~/py/bin/python3 ~/py/lib/python3.13/os.py "
	conda  = "~/conda/bin/conda ~/conda/conda-meta/ "
	rust   = "~/.cargo/bin/rustup ~/.cargo/bin/cargo->rustup ~/.cargo/credentials.toml "
)

// find returns the needs of a program, with ~ for the home.
func find(t *testing.T, files, program string, env map[string]string) (paths, links, secrets, variables string) {
	t.Helper()
	home, err := filepath.EvalSymlinks(t.TempDir())
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	check(err)
	expand := strings.NewReplacer("~", home).Replace
	check(os.Mkdir(home+"/work", 0o755))
	t.Chdir(home + "/work")
	for file := range strings.FieldsSeq(expand(files)) {
		file, content, _ := strings.Cut(file, "=")
		name, target, isLink := strings.Cut(file, "->")
		check(os.MkdirAll(filepath.Dir(name), 0o755))
		if isLink {
			check(os.Symlink(target, name))
		} else if !strings.HasSuffix(name, "/") {
			check(os.WriteFile(name, []byte(content), 0o755))
		}
	}
	needs := Find(Host{
		Path: expand(env["PATH"]), Dir: home + "/work", Home: home,
		Getenv:    func(name string) string { return expand(env[name]) },
		System:    func(path string) bool { return hostfs.Within(path, home+"/usr") },
		Untrusted: func(path string) bool { return hostfs.Within(path, home+"/work") },
		Shown:     func(path string) bool { return hostfs.Within(path, home+"/work") },
		Hidden:    func(string) bool { return false },
		HoldsHome: func(dir string) bool { return hostfs.Within(home, dir) },
	}, []string{expand(program)})
	var linkPaths []string
	for _, link := range needs.Links {
		linkPaths = append(linkPaths, link.Path)
	}
	list := func(items []string) string {
		return strings.ReplaceAll(strings.Join(slices.Compact(slices.Sorted(slices.Values(items))), " "), home, "~")
	}
	return list(needs.Paths), list(linkPaths), list(needs.Secrets), list(needs.Env)
}

func TestFind(t *testing.T) {
	type env = map[string]string
	for name, c := range map[string]struct {
		files, program             string
		env                        env
		paths, links, secrets, set string
	}{
		"a lone program, without its neighbours": {files: "~/bin/tool ~/bin/other", program: "tool", env: env{"PATH": "~/bin"}, paths: "~/bin/tool"},
		"each hop of a link":                     {files: "~/opt/tool ~/b->opt/tool ~/a->b", program: "~/a", paths: "~/opt/tool", links: "~/a ~/b"},
		"a script's interpreter":                 {files: python + "run=#!~/py/bin/python3", program: "./run", paths: "~/py ~/py/bin/python3 ~/work/run"},
		"a script that is its own interpreter":   {files: "run=#!~/work/run", program: "./run", paths: "~/work/run"},
		"a venv and its base": {
			files: python + "~/v/pyvenv.cfg ~/v/bin/python->~/py/bin/python3 ~/v/lib/ ~/v/notes ~/v/pip.conf ~/v/bin/postactivate", program: "~/v/bin/python",
			paths: "~/py ~/py/bin/python3 ~/v/bin ~/v/lib ~/v/pyvenv.cfg", links: "~/v/bin/python", secrets: "~/v/bin/postactivate ~/v/pip.conf",
		},
		"conda on the PATH": {
			files: conda + "~/conda/.condarc ~/conda/envs/a/conda-meta/state ~/conda/envs/a/etc/conda/activate.d/env_vars.sh", env: env{"PATH": "~/conda/bin"},
			paths: "~/conda", secrets: "~/conda/.condarc ~/conda/envs/a/conda-meta/state ~/conda/envs/a/etc/conda/activate.d/env_vars.sh",
		},
		"pyenv and its version file": {files: "~/.pyenv/shims/ ~/.pyenv/versions/ ~/.python-version", env: env{"PATH": "~/.pyenv/shims"}, paths: "~/.pyenv ~/.python-version"},
		"a JDK":                      {files: "~/jdk/bin/java ~/jdk/release", env: env{"JAVA_HOME": "~/jdk"}, paths: "~/jdk"},
		"a home that is a prefix":    {files: "~/bin/python3 ~/lib/python3.13/os.py ~/lib/notes", env: env{"PATH": "~/bin"}, paths: "~/bin/python3 ~/lib/python3.13"},
		"a home that looks like one": {files: "~/bin/ ~/conda-meta/", env: env{"PATH": "~/bin"}},
		"pip install --user":         {files: "~/.local/lib/python3.13/site-packages/ ~/.local/share/", paths: "~/.local/lib/python3.13/site-packages", set: "PYTHONUSERBASE=~/.local"},
		"rustup": {
			files: rust + "~/.rustup/toolchains/ ~/.rustup/settings.toml", env: env{"PATH": "~/.cargo/bin"}, links: "~/.cargo/bin/cargo", set: "RUSTUP_HOME=~/.rustup",
			paths: "~/.cargo/bin/rustup ~/.rustup/settings.toml ~/.rustup/toolchains",
		},
		"rustup with a relative home": {
			files: rust + "~/r/toolchains/ ~/r/settings.toml", program: "~/.cargo/bin/cargo", env: env{"RUSTUP_HOME": "../r/", "HOME": "/in"},
			links: "/in/.cargo/bin/cargo /in/.cargo/bin/rustup ~/.cargo/bin/cargo", set: "RUSTUP_HOME=~/r",
			paths: "~/.cargo/bin/rustup ~/r/settings.toml ~/r/toolchains",
		},
		"a planted link":         {files: "~/.ssh/key run->~/.ssh/key", program: "./run"},
		"a planted interpreter":  {files: "~/.ssh/key run=#!~/.ssh/key", program: "./run", paths: "~/work/run"},
		"a planted part of venv": {files: "~/.ssh/key v/pyvenv.cfg v/bin/ v/lib->~/.ssh", env: env{"PATH": "~/work/v/bin"}, paths: "~/work/v/bin ~/work/v/pyvenv.cfg", links: "~/work/v/lib"},
		"a planted base":         {files: "~/.ssh/bin/ v/pyvenv.cfg=home=~/.ssh/bin v/bin/", env: env{"PATH": "~/work/v/bin"}, paths: "~/work/v/bin ~/work/v/pyvenv.cfg"},
	} {
		t.Run(name, func(t *testing.T) {
			paths, links, secrets, set := find(t, c.files, c.program, c.env)
			if got, want := [...]string{paths, links, secrets, set}, [...]string{c.paths, c.links, c.secrets, c.set}; got != want {
				t.Errorf("paths, links, secrets and variables:\n got %q\nwant %q", got, want)
			}
		})
	}
}

func TestInterpreterOf(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	for script, want := range map[string]string{
		"#!/bin/sh -e\nls\n":                 "/bin/sh",
		"#! /usr/bin/env python3\r\n":        "python3",
		"#!/usr/bin/env -S A=1 node --flag":  "node",
		"#!\n/bin/sh\n":                      "",
		"print('no line of that kind') #!/a": "",
	} {
		if err := os.WriteFile(dir+"/script", []byte(script), 0o644); err != nil {
			t.Fatal(err)
		}
		if got := interpreterOf(dir + "/script"); got != want {
			t.Errorf("%q: got %q, want %q", script, got, want)
		}
	}
}
