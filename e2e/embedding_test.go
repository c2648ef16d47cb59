package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

// application runs its arguments in a sandbox, while it holds most of its own memory limit.
const application = `package main

import (
	"log"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	_ "example.com/app/settings"
	"github.com/egressbox/egressbox/policy"
	"github.com/egressbox/egressbox/sandbox"
)

func init() {
	if len(os.Getenv("HOME")) == 0 {
		panic("main's initialiser ran in init")
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	debug.SetMemoryLimit(100 << 20)
	cache := make([]byte, 80<<20)
	defer runtime.KeepAlive(cache)
	runtime.GC()
	options := sandbox.Options{Stdout: os.Stdout, Notify: func(line string) { log.Print(line) }}
	if os.Getenv("CAP") != "" {
		sandbox.CapMemory()
	}
	timeout, _ := time.ParseDuration(os.Getenv("TIMEOUT"))
	rule, err := policy.ParseAllow("api.internal")
	check(err)
	box, err := sandbox.New(&policy.Config{Allow: []policy.Rule{rule}}, options)
	check(err)
	defer box.Close()
	check(box.Start(sandbox.Command{Args: os.Args[1:], Timeout: timeout}))
	_, err = box.Wait()
	check(err)
}
`

// settings needs the environment as it is initialised.
const settings = `package settings

import "os"

// more imports

func init() {
	if os.Getenv("HOME") == "" {
		println("settings: HOME is not set")
		os.Exit(3)
	}
}
`

func buildApplication(t *testing.T, b *box.Box, settings string) string {
	t.Helper()
	return buildModule(t, b, map[string]string{"main.go": application, "settings/settings.go": settings})
}

// buildModule builds a module of its own that uses this checkout, and returns its program.
func buildModule(t *testing.T, b *box.Box, files map[string]string) string {
	t.Helper()
	if os.Getenv("EGRESSBOX") != "" {
		t.Skip("needs Go and the checkout")
	}
	checkout, err := filepath.Abs("..")
	if err != nil {
		t.Fatal(err)
	}
	const module = "github.com/egressbox/egressbox"
	b.Write("go.mod", strings.Replace(b.Read(checkout+"/go.mod"), module, "example.com/app", 1)+
		"require "+module+" v0.0.0\nreplace "+module+" => "+checkout+"\n")
	b.Write("go.sum", b.Read(checkout+"/go.sum"))
	for name, text := range files {
		b.Write(name, text)
	}
	build := exec.Command("go", "build", "-buildvcs=false", "-o", "app", ".")
	build.Dir, build.Env = b.Dir, append(os.Environ(), "CGO_ENABLED=0", "GOPROXY=off")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	if err := os.Chmod(b.Path("app"), 0o755); err != nil {
		t.Fatal(err)
	}
	return b.Path("app")
}

func TestEmbeddingProgram(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	app := buildApplication(t, b, settings)
	const remedy = `import _ "github.com/egressbox/egressbox/sandbox"`
	b.RunCmd(b.Command(app, "true")).Exits(1).Says("status 3", "settings: HOME is not set", "initialiser", remedy)

	app = buildApplication(t, b, strings.Replace(settings, "// more imports", remedy, 1))
	ping := strings.Fields(box.Curl + "api.internal/ping")
	b.RunCmd(b.Command(app, ping...)).Prints("pong\n").Silent()
	b.RunCmd(b.With("CAP=1").Command(app, ping...)).Prints("").Says("GOMEMLIMIT")
	b.RunCmd(b.With("TIMEOUT=-1s").Command(app, "true")).Exits(1).Says("negative")
}

// restless changes the arguments as it is initialised, and in init waits for a file.
const restless = `package settings

import (
	"os"
	"time"
)

func init() {
	os.Args[0] = "renamed"
	for os.Getpid() == 1 {
		if _, err := os.Stat("READY"); err == nil {
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
}
`

func TestInitialiserThatWaitsAndChangesTheArguments(t *testing.T) {
	b := box.New(t)
	app := buildApplication(t, b, strings.Replace(restless, "READY", b.Path("ready"), 1))
	// The file is made only once the wait has been explained.
	script := `{ ` + app + ` echo ran 2>&1 >&3 | { head -n 1 >&2; touch ready; }; } 3>&1`
	b.RunCmd(b.Command("sh", "-c", script)).Prints("ran\n").Says("has not taken over", "initialiser")
}
