package toolchain

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/egressbox/egressbox/internal/host/hostfs"
)

// This file finds the packages of programs that npm, pnpm, yarn or bun installed.

// npmPrograms adds the links that `npm install -g` made in a prefix. Its bin may be
// ~/.local/bin, whose other programs are not npm's.
func (f *finder) npmPrograms(prefix string, _ int) {
	entries, _ := os.ReadDir(prefix + "/bin")
	for _, entry := range entries {
		path := filepath.Join(prefix, "bin", entry.Name())
		if target, err := os.Readlink(path); err == nil && strings.HasPrefix(target, "../lib/node_modules/") {
			f.Links = append(f.Links, hostfs.Link{Path: path, Target: target})
		}
	}
}

// pnpmPrograms adds the shims that pnpm before version 11 keeps at the top of its home.
func (f *finder) pnpmPrograms(home string, _ int) {
	entries, _ := os.ReadDir(home)
	for _, entry := range entries {
		if path := filepath.Join(home, entry.Name()); executable(path) {
			f.show(path)
		}
	}
}

// packages adds the installed packages among which a program lies, or to which it is a shim.
// The operator must have named the program: another project's node_modules is no toolchain.
func (f *finder) packages(program hostfs.Path) {
	if target := shimTarget(program.Real); target != "" && packagesAround(program.Real) == "" {
		path, err := hostfs.Resolve(target)
		if err != nil || f.planted(path) {
			return
		}
		f.Links = append(f.Links, path.Links...)
		program = path
	}
	paths := []string{program.Real}
	for _, link := range program.Links {
		paths = append(paths, filepath.Dir(link.Path))
	}
	for _, path := range paths {
		if dir := packagesAround(path); dir != "" && !f.System(dir) && !f.HoldsHome(dir) {
			f.Paths = append(f.Paths, dir)
		}
	}
}

// packagesAround returns the outermost directory of installed packages that holds path, or "".
func packagesAround(path string) string {
	parts := strings.Split(path, "/")
	if !slices.Contains(parts, "node_modules") {
		return ""
	}
	for i, part := range parts {
		dir := strings.Join(parts[:i+1], "/")
		inPnpmStore := part == "links" && match(filepath.Dir(dir), "files") != nil
		if part == "node_modules" || part == ".pnpm" || inPnpmStore {
			return dir
		}
	}
	return ""
}

// shimTarget returns the file in a package that a shell script ends by running, or "". pnpm writes:
//
//	exec node "$basedir/global/5/node_modules/cowsay/cli.js" "$@"
func shimTarget(script string) (target string) {
	text := string(head(script, maxShim))
	if !strings.HasPrefix(text, "#!") {
		return ""
	}
	for line := range strings.Lines(text) {
		command, _, passesArguments := strings.Cut(strings.TrimSpace(line), ` "$@"`)
		if !passesArguments || !strings.Contains(command, "/node_modules/") {
			continue
		}
		word := lastWord(command)
		if first, rest, _ := strings.Cut(word, "/"); strings.HasPrefix(first, "$basedir") {
			word = filepath.Join(filepath.Dir(script), rest)
		}
		if filepath.IsAbs(word) {
			target = word
		}
	}
	return target
}

// lastWord returns the last word of a shell command, without its quotes.
func lastWord(command string) string {
	var word []rune
	var quote rune
	for _, r := range strings.TrimSpace(command) {
		switch {
		case quote == 0 && (r == '"' || r == '\''):
			quote = r
		case r == quote:
			quote = 0
		case quote == 0 && r == ' ':
			word = word[:0]
		default:
			word = append(word, r)
		}
	}
	return string(word)
}
