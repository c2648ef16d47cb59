package learn

import (
	"os"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/internal/config"
	"github.com/egressbox/egressbox/policy"
)

func samePath(path string) string { return path }

// addTo returns a policy file after learning, with flags given as KEY=VALUE.
func addTo(t *testing.T, text string, learnt *Policy, flags ...string) File {
	t.Helper()
	t.Chdir(t.TempDir())
	if err := os.WriteFile("p", []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	values := []policy.Value{{Key: "config", Text: "p"}}
	for _, flag := range flags {
		key, value, _ := strings.Cut(flag, "=")
		values = append(values, policy.Value{Key: key, Text: value})
	}
	own, err := new(config.Loader).Given(values[:1])
	if err != nil {
		t.Fatal(err)
	}
	given, err := new(config.Loader).Given(values)
	if err != nil {
		t.Fatal(err)
	}
	draft, err := DraftOn(text, own, given, samePath)
	if err != nil {
		t.Fatal(err)
	}
	file, err := draft.Finish(learnt)
	if err != nil {
		t.Fatalf("%v in\n%s", err, file.Text)
	}
	return file
}

func TestRulesAreAddedInTheFilesOwnLayout(t *testing.T) {
	learnt := &Policy{rules: []learntRule{{text: "n:1"}}}
	for old, want := range map[string]string{
		"":                                      "allow = [\n  \"n:1\",\n]\n",
		"# allow = ['x']\nrw = '.'":             "# allow = ['x']\nrw = '.'\nallow = [\n  \"n:1\",\n]\n",
		"allow = [] # none\n":                   "allow = [\"n:1\"] # none\n",
		"'allow'='a' # one\npids=9\n":           "'allow'=['a', \"n:1\"] # one\npids=9\n",
		"allow = ['a', 'b',] # ]\n":             "allow = ['a', 'b', \"n:1\"] # ]\n",
		"allow = [\n\t'a' # why, ]\n]\n":        "allow = [\n\t'a', # why, ]\n\t\"n:1\",\n]\n",
		"allow = [\n  'a' # x\n  ,\n]":          "allow = [\n  'a' # x\n  ,\n  \"n:1\",\n]",
		"allow = [\n  # 'a',\n]\n":              "allow = [\n  # 'a',\n  \"n:1\",\n]\n",
		"allow = ['a',\n         'b']\n":        "allow = ['a',\n         'b', \"n:1\"]\n",
		"\uFEFFallow = [\r\n]\r\n# caf\xe9\r\n": "\uFEFFallow = [\r\n  \"n:1\",\r\n]\r\n# caf\xe9\r\n",
	} {
		if got := addTo(t, old, learnt).Text; got != want {
			t.Errorf("%q became\n%q, want\n%q", old, got, want)
		}
	}
}

func TestCommentedRulesGetLinesOfTheirOwnOnce(t *testing.T) {
	learnt := &Policy{rules: []learntRule{{"n:9", "# looked up"}}, refused: []string{"localhost:1"}}
	got := addTo(t, "allow = 'a' # mine\n", learnt).Text
	if !strings.HasPrefix(got, "allow = ['a',\n  \"n:9\", # looked up\n  # These") || !strings.HasSuffix(got, "  # \"localhost:1\",\n] # mine\n") {
		t.Error(got)
	}
	if again := addTo(t, got, &Policy{refused: learnt.refused}).Text; again != got {
		t.Error(again)
	}
}

func TestNewRulesGoAboveThoseThatStayedRefused(t *testing.T) {
	const heading = "  # These stayed refused while learning. Uncomment only those that you expect.\n"
	const added = "  \"n:1\",\n" + heading + "  # \"localhost:2\",\n"
	learnt := &Policy{rules: []learntRule{{text: "n:1"}}, refused: []string{"localhost:2"}}
	for _, c := range []struct{ above, below, wantAbove string }{
		{"allow = [\n", "  # \"localhost:1\",\n]\n", "allow = [\n"},
		{"allow = [\n  'a' # mine\n", "  # \"localhost:1\",\n]\n", "allow = [\n  'a', # mine\n"},
		{"allow = ['a',\n", "  \"localhost:1\"\n]\n", "allow = ['a',\n"},
	} {
		if got, want := addTo(t, c.above+heading+c.below, learnt).Text, c.wantAbove+added+c.below; got != want {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
	}
}

func TestFlagsAreMergedIntoTheFile(t *testing.T) {
	const old = "preset = 'openai'\nrw = ['.'] # all\nmemory = '1024M' # a\ntimeout = 30 # b\nquiet = true # c\nnet = 'none'\nenv = 'A=1'\n"
	const want = "preset = 'openai'\nrw = ['.', \"out\"] # all\nmemory = '1024M' # a\ntimeout = \"5s\" # b\nquiet = false # c\nnet = \"relay\"\n" +
		"env = ['A=1', \"A=hush\"]\ndeny-file = [\n  \"hosts\",\n]\ntool = [\n  \"git\",\n]\n"
	file := addTo(t, old, &Policy{}, "rw=.", "rw=out", "memory=1G", "timeout=5", "quiet=false", "net=relay", "env=A=hush", "tool=git", "deny-file=hosts")
	if file.Text != want || !file.Private {
		t.Errorf("%+v", file)
	}
	if added := strings.Join(file.Added, "; "); !strings.Contains(added, "rw out") || strings.Contains(added, "hush") || strings.Contains(added, "memory") {
		t.Error(added)
	}
}
