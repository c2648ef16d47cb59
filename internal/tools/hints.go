package tools

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/egressbox/egressbox/internal/exitcode"
	"github.com/egressbox/egressbox/internal/host/grants"
	"github.com/egressbox/egressbox/internal/host/hostfs"
	"github.com/egressbox/egressbox/policy"
)

// maxWords bounds the look at a long script.
const maxWords = 256

// A Failure is a command that has failed.
type Failure struct {
	Args []string
	Code int
	// Connected is set if the session has reached any server.
	Connected bool
	// Shows reports whether the command could see a host path at its own place.
	Shows func(path string) bool
}

// Hints names what a command may have missed under cfg, the policy that s was resolved from.
func (s *Setup) Hints(cfg *policy.Config, failure Failure) []string {
	hints := slices.Clone(s.hints)
	for _, word := range programWords(failure.Args) {
		if hint := s.credentialHints[word]; hint != "" && failure.Connected {
			hints = append(hints, hint)
		}
	}
	return append(hints, missingTools(cfg, failure)...)
}

// missingTools names the --tool for each program, settings file or repository that exists outside and not
// inside. What the command ran is guessed from its words, and from the project's files.
func missingTools(cfg *policy.Config, failure Failure) (hints []string) {
	r, err := newResolver(cfg, nil)
	if err != nil || len(failure.Args) == 0 {
		return nil // the start of the run has reported any such error
	}
	if r.onImage() && failure.Code == exitcode.NotFound {
		return nil // no --tool adds a program there
	}
	words := programWords(failure.Args)
	var covered []string
	for _, listed := range r.all {
		p, err := findProfile(r.all, listed.Name)
		if err != nil || len(p.Programs) == 0 {
			continue
		}
		covered = append(covered, p.Programs[0])
		if lacked := r.lacked(p, words, failure); lacked != "" && !r.uses(p.Name) {
			hints = append(hints, fmt.Sprintf("%s is not in the sandbox; if the command needs it, add --tool %s", lacked, p.Name))
		}
	}
	for _, word := range words {
		if program := r.absent(word, failure); program != "" && !slices.Contains(covered, word) && !slices.Contains(cfg.Tool, word) {
			hints = append(hints, fmt.Sprintf("%s is not in the sandbox; if the command needs it, add --tool %s", program, word))
		}
	}
	if len(hints) == 0 && failure.Code == exitcode.NotFound {
		hints = r.explainPath(failure)
	}
	return hints
}

// uses reports whether the policy names a profile, or one that builds on it.
func (r *resolver) uses(name string) bool {
	return slices.ContainsFunc(r.config.Tool, func(used string) bool {
		p, _ := findProfile(r.all, used)
		return used == name || p != nil && slices.Contains(p.Tools, name)
	})
}

// programWords returns the words of a command line, and of a script in it, that could name a program.
func programWords(args []string) (words []string) {
	for _, arg := range args {
		for word := range strings.FieldsFuncSeq(arg, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(";&|()`'\"", r) }) {
			if len(words) < maxWords && !strings.ContainsAny(word, "/=$") && word[0] != '-' && !slices.Contains(words, word) {
				words = append(words, word)
			}
		}
	}
	return words
}

// lacked returns the first thing that a profile would have given the command, or "".
func (r *resolver) lacked(p *Profile, words []string, failure Failure) string {
	program := p.Programs[0]
	named := slices.Contains(words, program)
	marked := r.project.dir != "" && slices.ContainsFunc(p.Marks, func(mark string) bool {
		_, err := os.Lstat(filepath.Join(r.project.dir, mark))
		return err == nil
	})
	if path := r.absent(program, failure); path != "" && (named || marked) {
		return path
	}
	if !named {
		return ""
	}
	if repo, found := findRepository(r.project.top); p.Repository && found && !r.project.moved && !failure.Shows(repo.common) {
		return "the repository " + repo.common
	}
	for _, files := range p.Settings {
		for _, name := range files.Paths {
			if _, err := os.Stat(p.onHost(name)); err == nil && name[0] == '~' && !r.showsInHome(name, failure) {
				return name
			}
		}
	}
	return ""
}

func (r *resolver) showsInHome(name string, failure Failure) bool {
	path := r.granted.InHome(name)
	if !r.onImage() {
		return failure.Shows(path)
	}
	// The home is the image's there, and only the plan knows its path.
	return slices.ContainsFunc(r.granted.Shown(), func(g grants.Grant) bool { return hostfs.Within(path, g.Dest) })
}

// absent returns the path of a program that the caller has, and the command has not.
func (r *resolver) absent(name string, failure Failure) (outside string) {
	if r.onImage() {
		return ""
	}
	for _, dir := range filepath.SplitList(r.path()) {
		if program := lookPath(name, dir); program != "" && filepath.IsAbs(dir) {
			if failure.Shows(program) {
				return ""
			}
			if outside == "" {
				outside = program
			}
		}
	}
	return outside
}

// explainPath is for a program that some script did not find.
func (r *resolver) explainPath(failure Failure) []string {
	absent := slices.DeleteFunc(filepath.SplitList(r.path()), func(dir string) bool {
		entries, _ := os.ReadDir(dir)
		return !filepath.IsAbs(dir) || len(entries) == 0 || failure.Shows(dir)
	})
	if len(absent) == 0 || lookPath(failure.Args[0], r.path()) == "" && !strings.Contains(failure.Args[0], "/") {
		return nil
	}
	return []string{fmt.Sprintf("of your PATH, the sandbox lacks %s; to show a program from there, add --tool NAME", strings.Join(slices.Compact(absent), ", "))}
}
