package layout

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/internal/base/plan"
	"github.com/egressbox/egressbox/internal/host/certvars"
	"github.com/egressbox/egressbox/internal/host/grants"
	"github.com/egressbox/egressbox/internal/host/hostfs"
	"github.com/egressbox/egressbox/policy"
)

// A scene is a host and a command line. In its texts ~ is a fresh home, and relative paths start in ~/work.
type scene struct {
	// files are "file", "dir/" and "link->target", and flags are "--flag=value" and then the command, apart by spaces.
	// Besides egressbox's own flags there are --protect and --secret for a path, and --cd for the starting directory.
	files, flags string
	// want says what each path is inside: see describe.
	want map[string]string
}

// plan makes the scene's host, and returns its layout with ~ for the home in every notice and hint.
func (s scene) plan(t *testing.T) (Layout, error) {
	t.Helper()
	top, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	for _, name := range slices.Concat(inherited, certvars.All()) {
		t.Setenv(name, "")
		must(t, os.Unsetenv(name))
	}
	t.Setenv("HOME", top+"/me")
	must(t, os.MkdirAll(expand("~/work"), 0o755))
	t.Chdir(expand("~/work"))
	for file := range strings.FieldsSeq(expand(s.files)) {
		name, target, isLink := strings.Cut(file, "->")
		must(t, os.MkdirAll(filepath.Dir(name), 0o755))
		if isLink {
			must(t, os.Symlink(target, name))
		} else if !strings.HasSuffix(name, "/") {
			must(t, os.WriteFile(name, nil, 0o755))
		}
	}
	request, cfg := s.parse(t)
	if request.Grants, err = grants.New(&cfg, false); err != nil {
		t.Fatal(err)
	}
	planned, err := New(request)
	for _, texts := range [][]string{planned.Notices, planned.Warnings, planned.Hints} {
		for i := range texts {
			texts[i] = strings.ReplaceAll(texts[i], expand("~"), "~")
		}
	}
	return planned, err
}

func (s scene) parse(t *testing.T) (request Request, cfg policy.Config) {
	for word := range strings.FieldsSeq(expand(s.flags)) {
		flag, value, _ := strings.Cut(word, "=")
		path, dest, _ := strings.Cut(value, ":")
		switch flag {
		case "--ro":
			cfg.RO = append(cfg.RO, policy.Grant{Path: path, Dest: dest})
		case "--rw":
			cfg.RW = append(cfg.RW, policy.Grant{Path: path, Dest: dest})
		case "--overlay":
			cfg.Overlay = append(cfg.Overlay, value)
		case "--hide":
			cfg.Hide = append(cfg.Hide, value)
		case "--scratch":
			cfg.Scratch = value
		case "--workdir":
			request.Workdir = value
		case "--env":
			request.Env = append(request.Env, value)
		case "--protect":
			request.Protected = append(request.Protected, absolute(value))
		case "--secret":
			request.Secret = append(request.Secret, absolute(value))
		case "--cd":
			t.Chdir(value)
		default:
			request.Args = append(request.Args, word)
			request.Programs = request.Args[:1]
		}
	}
	return request, cfg
}

func checkScenes(t *testing.T, scenes map[string]scene) {
	for _, name := range slices.Sorted(maps.Keys(scenes)) {
		t.Run(name, func(t *testing.T) {
			planned, err := scenes[name].plan(t)
			must(t, err)
			for path, want := range scenes[name].want {
				if got := describe(planned, absolute(expand(path))); got != want {
					t.Errorf("%s is %s, want %s", path, got, want)
				}
			}
		})
	}
}

// describe says what the command can do with a path. What is "pinned" is writable, but cannot be renamed.
func describe(planned Layout, path string) string {
	var inner plan.Entry
	for _, entry := range planned.Entries {
		if hostfs.Within(path, entry.Dest) {
			inner = entry
		}
	}
	whole := inner.Dest == path
	switch {
	case inner.Dest == "", !whole && !inner.Kind.FromHost():
		return "absent"
	case slices.Contains(inner.Omit, strings.TrimPrefix(path, inner.Dest+"/")):
		return "absent"
	case whole && inner.Kind == plan.Writable, slices.Contains(inner.Pins, strings.TrimPrefix(path, inner.Dest+"/")):
		return "pinned"
	}
	return map[plan.Kind]string{
		plan.Bind: "read-only", plan.View: "read-only", plan.Device: "a device", plan.Writable: "writable", plan.Overlay: "overlaid",
		plan.Link: "a link", plan.File: "generated", plan.Private: "private", plan.Empty: "emptied", plan.StandIn: "masked",
	}[inner.Kind]
}

func expand(text string) string { return strings.ReplaceAll(text, "~", os.Getenv("HOME")) }

func absolute(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(expand("~/work"), path)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
