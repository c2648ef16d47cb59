package sandbox_test

import (
	"os/exec"
	"testing"

	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/sandbox"
)

func TestStaleTellsWhetherANewSandboxWouldDiffer(t *testing.T) {
	lab.Need(t, "git")
	const scene = `mkdir -p project/src project/nested data; git init -q project; git init -q project/nested
		for name in .env .env.a .env.b nested/a.pem nested/b.pem src/c.pem; do echo KEY=1 >project/$name; done
		echo code >project/src/x; echo sk-first-value >key; chmod 600 key`
	for change, want := range map[string]bool{
		"true":                                               false,
		"echo more >>project/src/x":                          false,
		"touch project/new data/new":                         false,
		"echo line >>log":                                    false,
		"echo KEY=2 >project/.env.new":                       true,
		"touch project/src/deep.pem":                         true,
		"rm project/.env; echo KEY=2 >project/.env":          true,
		"mv data old; mkdir data":                            true,
		"rmdir data":                                         true,
		"git -C project config user.name x":                  true,
		"git -C project/nested config user.name x":           true,
		"git init -q project/src":                            true,
		"echo sk-other-value >key":                           true,
		"cp -a project copy; rm -r project; mv copy project": true,
	} {
		t.Run(change, func(t *testing.T) {
			t.Chdir(t.TempDir())
			onHost := func(script string) {
				if output, err := exec.Command("sh", "-ec", script).CombinedOutput(); err != nil {
					t.Fatalf("%v: %s", err, output)
				}
			}
			onHost(scene)
			cfg, err := sandbox.LoadPolicy("--rw", "project", "--workdir", "project", "--ro", "data", "--hide", "project/**/*.pem",
				"--audit", "log", "--allow", "api.internal:443", "--secret", "KEY@api.internal=key")
			if err != nil {
				t.Fatal(err)
			}
			box, err := sandbox.New(cfg, sandbox.Options{})
			if err != nil {
				t.Fatal(err)
			}
			defer box.Close()
			onHost(change)
			for range 10 { // a plan must not depend on the order of a map
				if got := box.Stale(); got != want {
					t.Fatalf("Stale is %v", got)
				}
			}
		})
	}
}
