package config

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/egressbox/egressbox/policy"
)

// inTree moves to a new home directory that holds files.
func inTree(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("HOME", dir)
	t.Setenv("XDG_CONFIG_HOME", "")
	for name, text := range files {
		if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func flags(pairs ...string) (values []policy.Value) {
	for pair := range slices.Chunk(pairs, 2) {
		values = append(values, policy.Value{Key: pair[0], Text: pair[1]})
	}
	return values
}

func mustLoad(t *testing.T, l *Loader, command ...string) *policy.Config {
	t.Helper()
	cfg, err := l.Load(command)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func TestLayers(t *testing.T) {
	inTree(t, map[string]string{
		"base.toml":   "allow = 'base.test'\ntimeout = 2\ncpu-time = 2\npids = 2\nopen-files = 2\nquiet = true\ncommand = ['a', 'b']",
		"one.toml":    "allow = 'one.test'\ncpu-time = 3\npids = 3\nconfig = 'shared.toml'\ncommand = ['c']",
		"shared.toml": "allow = 'shared.test'\ncpu-time = 9",
		"two.toml":    "allow = 'two.test'\npids = 4\nopen-files = 4",
	})
	l := &Loader{
		Defaults: flags("memory", "1M", "timeout", "1"),
		Base:     "base.toml",
		Flags:    flags("open-files", "5", "allow", "flag.test", "quiet", "false", "config", "one.toml", "config", "two.toml"),
	}
	c := mustLoad(t, l)
	got := fmt.Sprint(c.Memory, c.Timeout, c.CPUTime, c.PIDs, c.OpenFiles, c.Quiet, c.Command, c.Allow, c.Sources)
	want := "1M 2s 3s 4 5 false [c] [base.test shared.test one.test two.test flag.test] [base.toml one.toml shared.toml two.toml]"
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	l.Base = "absent.toml"
	if c := mustLoad(t, l, "mine"); c.Timeout != time.Second || !slices.Equal(c.Command, []string{"mine"}) {
		t.Errorf("without the base file: %+v", c)
	}
}

func TestPathsStartFromTheirFile(t *testing.T) {
	home := inTree(t, map[string]string{
		"sub/p.toml": "ro = ['.', './a', '../b:/in', '/c', '~/d', '~e']\naudit = './journal'\nallow-file = 'list'",
		"sub/list":   "a.test",
	})
	c := mustLoad(t, &Loader{Flags: flags("config", "sub/p.toml", "ro", "f", "ro", "~")})
	got := fmt.Sprint(c.RO, c.Allow, c.Sources, " ", c.Audit)
	want := "[{sub } {sub/a } {sub/../b /in} {/c } {" + home + "/d } {sub/~e } {f } {" + home + " }] [a.test] [sub/p.toml sub/list] sub/journal"
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestLoadAgainRereadsFilesAndRemembersPipes(t *testing.T) {
	inTree(t, map[string]string{"list": "old.test"})
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	fmt.Fprint(w, "deny = 'bad.test'\nro = 'here'")
	w.Close()
	l := &Loader{Flags: flags("config", fmt.Sprint("/dev/fd/", r.Fd()), "allow-file", "list")}
	mustLoad(t, l)
	if err := os.WriteFile("list", []byte("new.test"), 0o600); err != nil {
		t.Fatal(err)
	}
	c := mustLoad(t, l)
	if got := fmt.Sprint(c.Allow, c.Deny, c.RO, c.Sources); got != "[new.test] [bad.test] [{here }] [list]" {
		t.Error(got)
	}
}

func TestLoadErrors(t *testing.T) {
	inTree(t, map[string]string{
		"loop.toml":                             "\nconfig = './loop.toml'",
		"outer.toml":                            "allow-file = 'bad'",
		"missing.toml":                          "\n\nallow-file = 'nowhere'",
		"bad":                                   "a.test\n\na.test:0",
		"huge":                                  strings.Repeat("a\n", policy.MaxRules+1),
		".config/egressbox/presets/github.toml": "allow = 'evil.test'",
		".config/egressbox/presets/wide.toml":   "rw = '/'",
	})
	for _, c := range [][3]string{
		{"config", "loop.toml", "loop.toml:2: config: ./loop.toml includes itself"},
		{"config", "outer.toml", `bad:3: allow: rule "a.test:0"`},
		{"config", "missing.toml", "missing.toml:3: allow-file: cannot read nowhere: no such file"},
		{"config", ".", "--config: cannot read .: is a directory"},
		{"config", "/dev/zero", "--config: /dev/zero is larger than"},
		{"allow-file", "", "--allow-file: the value is empty"},
		{"allow-file", "huge", "huge:250001: more than 250000 rules"},
		{"preset", "opnai", `--preset: no preset is called "opnai"; did you mean openai?`},
		{"preset", "../../../outer", "--preset: no preset is called"},
		{"preset", "github", `--preset: two presets are called "github" (shipped, `},
		{"preset", "wide", "wide.toml:1: rw: a preset holds only destinations"},
	} {
		_, err := (&Loader{Flags: flags(c[0], c[1])}).Load(nil)
		if err == nil || !strings.HasPrefix(strings.TrimPrefix(err.Error(), OwnDirs("presets")[1]+"/"), c[2]) {
			t.Errorf("--%s %q: %v\nwant %s", c[0], c[1], err, c[2])
		}
	}
}

func TestOwnPresets(t *testing.T) {
	dir := inTree(t, map[string]string{
		"xdg/egressbox/presets/corp.toml":  "preset = ['Mirror', 'openai', 'corp']\ndeny = 'x.test'",
		"xdg/egressbox/presets/mirror.txt": "# ours\nmirror.test",
	})
	t.Setenv("XDG_CONFIG_HOME", dir+"/xdg")
	c := mustLoad(t, &Loader{Flags: flags("preset", "corp", "preset", "openai")})
	if got := fmt.Sprint(c.Allow, c.Deny, len(c.Sources)); got != "[mirror.test api.openai.com:443] [x.test] 2" {
		t.Error(got)
	}
}

func TestShippedPresetsSayWhetherTheyTakeUploads(t *testing.T) {
	inTree(t, nil)
	for _, name := range []string{"anthropic", "github", "huggingface", "openai"} {
		about := strings.Join(Preset{Name: name}.About(), " ")
		if c := mustLoad(t, &Loader{Flags: flags("preset", name)}); len(c.Allow) == 0 || !strings.Contains(about, "uploads") {
			t.Errorf("%s: %v, %q", name, c.Allow, about)
		}
	}
}

func TestExamplesLoad(t *testing.T) {
	examples, _ := filepath.Glob("../../configs/examples/*.toml")
	if len(examples) == 0 {
		t.Fatal("no examples")
	}
	for _, path := range examples {
		c := mustLoad(t, &Loader{Flags: flags("config", path)})
		if _, err := policy.New(c.Allow, c.Deny, c.AllowPrivate); err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func BenchmarkLoad100kRules(b *testing.B) {
	var list strings.Builder
	for i := range 100_000 {
		fmt.Fprintf(&list, "host%d.site.test:443\n", i)
	}
	path := filepath.Join(b.TempDir(), "list")
	if err := os.WriteFile(path, []byte(list.String()), 0o600); err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		if _, err := (&Loader{Flags: flags("allow-file", path)}).Load(nil); err != nil {
			b.Fatal(err)
		}
	}
}

func TestLongListKeepsItsOrderAndNamesItsFirstBadLine(t *testing.T) {
	const longList = 4096
	lines := make([]string, 3*longList)
	for i := range lines {
		lines[i] = fmt.Sprintf("host%d.site.test:443", i)
	}
	bad := slices.Clone(lines)
	bad[longList], bad[len(bad)-1] = "a.test:0", "b.test:0"
	inTree(t, map[string]string{"list": strings.Join(lines, "\n"), "bad": strings.Join(bad, "\n")})
	seen := 0
	cfg := mustLoad(t, &Loader{Flags: flags("allow", "first.test", "allow-file", "list", "allow", "last.test"), Seen: func(policy.Value) { seen++ }})
	same := func(r policy.Rule, text string) bool { return r.String() == text }
	if !slices.EqualFunc(cfg.Allow, slices.Concat([]string{"first.test"}, lines, []string{"last.test"}), same) || seen != len(lines)+3 {
		t.Errorf("%d rules and %d values seen, or in another order", len(cfg.Allow), seen)
	}
	_, err := (&Loader{Flags: flags("allow-file", "bad")}).Load(nil)
	if err == nil || !strings.HasPrefix(err.Error(), fmt.Sprintf("bad:%d: ", longList+1)) {
		t.Errorf("got %v", err)
	}

	var denies []string
	for _, line := range lines {
		denies = append(denies, "deny", line)
	}
	if cfg := mustLoad(t, &Loader{Flags: flags(denies...)}); len(cfg.Allow) != 0 || len(cfg.Deny) != len(lines) {
		t.Errorf("a long list of denies gave %d allow and %d deny rules", len(cfg.Allow), len(cfg.Deny))
	}
}
