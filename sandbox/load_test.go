package sandbox_test

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/sandbox"
)

func ExampleLoadPolicy() {
	// The file holds: allow = ["api.internal:443"], memory = "256M" and timeout = "1m".
	cfg, err := sandbox.LoadPolicy("--preset", "openai", "--config", "testdata/egressbox.toml", "--timeout", "30s", "--", "python3", "agent.py")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(cfg.Allow)
	fmt.Println(cfg.Memory, cfg.Timeout, cfg.Command)
	// Output:
	// [api.internal:443 api.openai.com:443]
	// 256M 30s [python3 agent.py]
}

// inDirWith changes to a new directory that holds the files.
func inDirWith(t *testing.T, files map[string]string) {
	t.Helper()
	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("XDG_CONFIG_HOME", dir)
	for name, text := range files {
		if err := os.MkdirAll(filepath.Dir(name), 0o750); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestLoadPolicyReadsEveryLayer(t *testing.T) {
	inDirWith(t, map[string]string{
		"team/top.toml":              "config = 'base/base.toml'\nallow = 'top.test'\ntimeout = '2m'\ncommand = ['make']",
		"team/base/base.toml":        "allow-file = 'hosts.txt'\ntimeout = '1m'\npids = 7\nro = 'data'",
		"team/base/hosts.txt":        "# ours\nlisted.test\n",
		"egressbox/presets/ours.txt": "preset.test\n",
	})
	t.Setenv("EGRESSBOX_ENV_STAGED", "value")
	cfg, err := sandbox.LoadPolicy("--allow=flag.test:1,2", "--pids", "9", "--quiet", "--preset", "ours", "--config", "team/top.toml", "--env", "STAGED")
	if err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(cfg.Allow); got != "[listed.test top.test flag.test:1,2 preset.test]" {
		t.Errorf("the rules are %s", got)
	}
	if cfg.Timeout != 2*time.Minute || cfg.PIDs != 9 || !cfg.Quiet || cfg.RO[0].Path != "team/base/data" || len(cfg.Sources) != 4 {
		t.Errorf("got %+v", cfg)
	}
	if !slices.Equal(cfg.Command, []string{"make"}) || !slices.Equal(cfg.Env, []string{"STAGED=value"}) {
		t.Errorf("got the command %q and the environment %q", cfg.Command, cfg.Env)
	}
}

func TestLoadPolicyLeavesTheCommandItsFlags(t *testing.T) {
	for _, args := range [][]string{{"--", "curl", "--allow", "a.test"}, {"curl", "--allow", "a.test"}} {
		cfg, err := sandbox.LoadPolicy(args...)
		if err != nil || len(cfg.Allow) > 0 || !slices.Equal(cfg.Command, []string{"curl", "--allow", "a.test"}) {
			t.Errorf("%q: %+v, %v", args, cfg, err)
		}
	}
}

func TestLoadPolicyErrorsNameTheFix(t *testing.T) {
	inDirWith(t, map[string]string{"bad.toml": "\nallow = '*.com'"})
	for args, want := range map[string]string{
		"--alow a.test":             "did you mean --allow?",
		"--allow":                   "--allow needs a value",
		"--allow --quiet":           "--allow needs a value",
		"--pids 1 --pids 2":         "given twice",
		"--preset opnai":            "did you mean openai?",
		"--config missing.toml":     "cannot read missing.toml",
		"--config bad.toml":         "bad.toml:2: allow:",
		"--net none --allow a.test": "--net none contradicts",
		"--result-fd 3":             "unknown flag --result-fd",
		"--help":                    "no part of a policy",
	} {
		if cfg, err := sandbox.LoadPolicy(strings.Fields(args)...); cfg != nil || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v; want %q", args, err, want)
		}
	}
}

func TestLoadedPolicyIsEnforced(t *testing.T) {
	lab.Need(t, "curl")
	inDirWith(t, map[string]string{"p.toml": "allow = 'api.internal:80'"})
	cfg, err := sandbox.LoadPolicy("--config", "p.toml", "--rw", ".", "--",
		"sh", "-c", "curl -s api.internal/ping; curl -s api.internal:8080; touch new && echo wrote; echo >p.toml || echo protected")
	if err != nil {
		t.Fatal(err)
	}
	output, result := run(t, cfg, sandbox.Command{Args: cfg.Command})
	if output != "pong\nwrote\nprotected\n" || !slices.Equal(result.Blocked, []string{"api.internal:8080"}) {
		t.Errorf("got %q, %+v", output, result)
	}
}

func TestLoadPolicyUnderSudoReadsAsTheInvoker(t *testing.T) {
	const variable = "ROOTS_POLICY"
	if path := os.Getenv(variable); path != "" { // the child: LoadPolicy changes the whole process
		_, err := sandbox.LoadPolicy("--config", path)
		fmt.Println("loaded:", err)
		return
	}
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	inDirWith(t, map[string]string{"p.toml": "pids = 7"})
	for invoker, want := range map[string]string{"0": "loaded: <nil>", "65534": "with the invoker's rights"} {
		child := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), variable+"=p.toml", "SUDO_UID="+invoker, "SUDO_GID="+invoker)
		if out, err := child.CombinedOutput(); !strings.Contains(string(out), want) {
			t.Errorf("as %s: %v: %s", invoker, err, out)
		}
	}
}
