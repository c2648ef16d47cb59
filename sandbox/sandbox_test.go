package sandbox_test

import (
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/policy"
	"github.com/egressbox/egressbox/sandbox"
)

func TestMain(m *testing.M) { lab.Main(m) }

func allow(t *testing.T, rule string) *policy.Config {
	t.Helper()
	parsed, err := policy.ParseAllow(rule)
	if err != nil {
		t.Fatal(err)
	}
	return &policy.Config{Allow: []policy.Rule{parsed}, Workdir: "/home/sandbox"}
}

func run(t *testing.T, cfg *policy.Config, command sandbox.Command) (string, sandbox.Result) {
	t.Helper()
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	// The sandbox must not depend on the thread that asked for it.
	var box *sandbox.Sandbox
	made := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		defer close(made)
		box, err = sandbox.New(cfg, sandbox.Options{Stdout: writer})
	}()
	<-made
	if err != nil {
		t.Fatal(err)
	}
	_ = writer.Close()
	if err := box.Start(command); err != nil {
		t.Fatal(err)
	}
	result, err := box.Wait()
	if err != nil {
		t.Fatal(err)
	}
	if box.Start(command) == nil {
		t.Error("a second command was started")
	}
	if err := box.Close(); err != nil {
		t.Error(err)
	}
	output, _ := io.ReadAll(reader)
	return string(output), result
}

func TestRun(t *testing.T) {
	lab.Need(t, "curl")
	output, result := run(t, allow(t, "api.internal:80"), sandbox.Command{
		Args:  []string{"sh", "/tmp/task/main.sh"},
		Files: map[string][]byte{"/tmp/task/main.sh": []byte("curl -s api.internal/ping; curl -s api.internal:8080; exit 3")},
	})
	if output != "pong\n" || result.ExitCode != 3 || !slices.Equal(result.Blocked, []string{"api.internal:8080"}) {
		t.Errorf("got %q, %+v", output, result)
	}
}

func TestReloadRefusesAllButRules(t *testing.T) {
	cfg := allow(t, "api.internal:80")
	first := *cfg
	box, err := sandbox.New(cfg, sandbox.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer box.Close()
	for key, change := range map[string]func(){
		"net":        func() { cfg.Net = policy.NetRouted },
		"proxy":      func() { cfg.Proxy = "http://203.0.113.30:3128" },
		"max-upload": func() { cfg.MaxUpload = 1 },
		"secret":     func() { cfg.Secret = []policy.Secret{{Name: "KEY", Host: "api.internal"}} },
		"publish":    func() { cfg.Publish = []policy.Publish{{Port: 80}} },
		"rw":         func() { cfg.RW = []policy.Grant{{Path: "."}} },
	} {
		change() // in the very value that New was given
		if err := box.Reload(cfg); err == nil || !strings.Contains(err.Error(), key+" needs a restart") {
			t.Errorf("%s: %v", key, err)
		}
		*cfg = first
	}
	if err := box.Reload(allow(t, "site.test")); err != nil {
		t.Error(err)
	}
}

func TestCommandOnlyTightensTheTimeout(t *testing.T) {
	for _, timeouts := range [][2]time.Duration{{time.Hour, time.Millisecond}, {time.Millisecond, time.Hour}} {
		cfg := allow(t, "api.internal")
		cfg.Timeout = timeouts[0]
		if _, result := run(t, cfg, sandbox.Command{Args: []string{"sleep", "60"}, Timeout: timeouts[1]}); result.ExitCode != 124 || result.Limit != "timeout" {
			t.Errorf("%v: got %+v", timeouts, result)
		}
	}
}

func TestFilesNeverLandOnTheHost(t *testing.T) {
	cfg := allow(t, "api.internal")
	cfg.Scratch = t.TempDir()
	box, err := sandbox.New(cfg, sandbox.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer box.Close()
	if err := box.Start(sandbox.Command{Args: []string{"true"}, Files: map[string][]byte{cfg.Scratch + "/main.py": nil}}); err != nil {
		t.Fatal(err)
	}
	_, err = box.Wait()
	if left, _ := os.ReadDir(cfg.Scratch); err == nil || !strings.Contains(err.Error(), "private") || len(left) > 0 {
		t.Errorf("got %v, and %v on the host", err, left)
	}
}

func TestNothingIsLeftInTheProcess(t *testing.T) {
	cycle := func() {
		run(t, allow(t, "api.internal"), sandbox.Command{Args: []string{"getent", "hosts", "api.internal"}})
		for _, cfg := range []*policy.Config{allow(t, "api.internal"), {RO: []policy.Grant{{Path: "/missing"}}}} {
			if box, err := sandbox.New(cfg, sandbox.Options{Stdout: os.Stdout}); err == nil {
				_ = box.Close()
			}
		}
	}
	descriptors := func() int {
		open, _ := os.ReadDir("/proc/self/fd")
		return len(open)
	}
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // finalizers would hide a leak
	cycle()                                          // fills what is cached for the life of the process
	files, goroutines := descriptors(), runtime.NumGoroutine()
	for range 10 {
		cycle()
	}
	lab.Eventually(t, "descriptors and goroutines to be released", func() bool {
		return descriptors() <= files && runtime.NumGoroutine() <= goroutines
	})
}
