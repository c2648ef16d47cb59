package e2e

import (
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

func TestLearnAddsToAPolicyAndKeepsItsComments(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	const before = "# Ours.\npreset = 'openai'\n\nallow = [\n    'www.site.test', # docs\n"
	const after = "]\n\nrw = '.' # the project\ncommand = ['make']\n"
	b.Write("p.toml", before+after)
	b.Outside("chmod 640 p.toml")
	const flags, script = "learn --config p.toml --output p.toml --pids 99", pingAPI + " && " + box.Curl + "https://www.site.test/ping"
	const want = before + "    \"api.internal:443\",\n" + after + "pids = 99\n"

	b.Sh(flags, script).Exits(0).Says("added allow api.internal:443", "added pids 99")
	b.Sh(flags, script).Exits(0).Says("unchanged")
	if got := b.Read("p.toml"); got != want || b.Read("p.toml.bak") != before+after || b.Exists("p.toml.bak2") {
		t.Errorf("learnt:\n%s", got)
	}
	b.Outside("test $(stat -c %a p.toml) = 640")
	b.Sh("--config p.toml", script).Prints("pong\npong\n")
}

func TestLearnThatCannotWriteLosesNothing(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	const old = "allow = 'www.site.test' # mine\n"
	b.Write("etc/p.toml", old)
	p := b.StartSh("learn --config etc/p.toml --output etc/p.toml", pingAPI+"; read line")
	p.WaitFor("pong\n")
	b.Outside("chmod a-w etc")
	defer b.Outside("chmod u+w etc")
	p.Finish().Exits(125).Says("not written: allow api.internal:443", "permission denied")
	if b.Read("etc/p.toml") != old {
		t.Error("the policy was changed")
	}
	b.Outside("ls -A etc").Prints("p.toml\n")
}

func TestLearnNamesFilesInPlaceOfWhatTheyHold(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	b.Write("hosts", "0.0.0.0 ads.site.test\n")
	b.Write("vars", "MODE=hush\n")
	b.Mkdir("kept")
	b.Sh("learn --output p.toml --deny-file hosts --env-file vars --home kept --permit ptrace --tool curl", pingAPI).Exits(0)
	text := b.Read("p.toml")
	for _, want := range []string{`"hosts"`, `"vars"`, `home = "kept"`, `"ptrace"`, `"curl"`} {
		if !strings.Contains(text, want) || strings.Contains(text, "ads.site.test") || strings.Contains(text, "hush") {
			t.Errorf("want %s, and no file's content, in\n%s", want, text)
		}
	}
	b.Sh("--config p.toml", pingAPI+"; echo $MODE").Prints("pong\nhush\n")
	b.Run("why", "--config", "p.toml", "ads.site.test").Exits(1).Shows("hosts:1")

	// A pipe has no name to keep.
	b.Outside("cat hosts | " + box.Binary() + " learn --output - --deny-file /dev/stdin -- true").Shows(`"ads.site.test"`)
	b.Outside("cat vars | " + box.Binary() + " learn --output - --env-file /dev/stdin -- true").Says("not copied")
}

func TestLearnLeavesAToolsRegistryToTheTool(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	b.Write(b.Home+"/.npmrc", "registry=https://mirror.site.test/\n")
	b.Sh("learn --output p.toml --tool npm", pingAPI+" && "+box.Curl+"https://mirror.site.test/ping").Prints("pong\npong\n")
	if text := b.Read("p.toml"); strings.Contains(text, "mirror") || !strings.Contains(text, `"npm"`) || !strings.Contains(text, "api.internal:443") {
		t.Errorf("learnt:\n%s", text)
	}
}

func TestLearnSaysWhereTheBackupIs(t *testing.T) {
	b := box.New(t)
	b.Write("etc/p.toml", "pids = 99\n")
	b.Outside("ln -s etc/p.toml link.toml")
	b.Sh("learn --output link.toml", "true").Exits(0).Says("kept as " + b.Path("etc/p.toml.bak"))
	b.Outside("cat etc/p.toml.bak").Prints("pids = 99\n")
}

func TestLearnKeepsTheLogOutOfThePolicy(t *testing.T) {
	b := box.New(t)
	b.Sh("learn --audit - --output -", "true").Misuse("--audit", "--output", "standard output")
	b.Sh("learn --audit - --output p.toml", "true").Exits(0).Shows(`"event":"exit"`)
}
