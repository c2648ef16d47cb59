package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

// orchestrator takes the flags of a policy, and then commands that each follow a "--". It runs them in
// turn in one session. Given the one argument "spoil", it changes the mode of its own file instead.
const orchestrator = `package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/egressbox/egressbox/sandbox"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	if os.Args[1] == "spoil" {
		fmt.Println("spoiling")
		check(os.Chmod("/proc/self/exe", 0o777))
		return
	}
	lists := [][]string{nil}
	for _, arg := range os.Args[1:] {
		if arg == "--" {
			lists = append(lists, nil)
		} else {
			lists[len(lists)-1] = append(lists[len(lists)-1], arg)
		}
	}
	cfg, err := sandbox.LoadPolicy(lists[0]...)
	check(err)
	ctx := context.Background()
	session, err := sandbox.NewSession(ctx, cfg, sandbox.SessionOptions{Notify: func(line string) { log.Print(line) }})
	check(err)
	for _, args := range lists[1:] {
		process, err := session.Exec(ctx, sandbox.Command{Args: args, Stdout: os.Stdout, Stderr: os.Stderr})
		check(err)
		exit, err := process.Wait()
		check(err)
		fmt.Println("exit", exit.Code)
	}
	check(session.Close())
}
`

func inShell(scripts ...string) (args []string) {
	for _, script := range scripts {
		args = append(args, "--", "sh", "-c", script)
	}
	return args
}

func TestAnotherModuleRunsThreeCommandsInOneSession(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Need("curl", "socat")
		app := buildModule(t, b, map[string]string{"main.go": orchestrator})
		b.Write("base.toml", `allow = ["api.internal:443"]`)
		b.Write("policy.toml", "config = [\"base.toml\"]\nscratch = \"out\"\n")
		commands := inShell(
			box.Curl+`https://api.internal/ping >/tmp/page; socat TCP-LISTEN:8000,fork SYSTEM:'cat /tmp/page' >/dev/null 2>&1 &`,
			`socat -u TCP:127.0.0.1:8000,retry=300,interval=0.1 - | tee result`,
			`curl -s https://forbidden.test/`)
		args := slices.Concat([]string{"--config", "policy.toml", "--preset", "github"}, commands)
		b.RunCmd(b.Command(app, args...)).Prints("exit 0\npong\nexit 0\nexit 6\n").Says("--allow forbidden.test")
		if got := b.Read("out/result"); got != "pong\n" {
			t.Errorf("the host got %q", got)
		}
		if left := box.Running("socat", "TCP-LISTEN:8000,fork", "SYSTEM:cat /tmp/page"); len(left) > 0 {
			t.Errorf("the server outlived the session: %v", left)
		}
	})
}

// One command can make a later one run init's program, which is the owner's own file.
func TestSessionDoesNotExposeItsOwnersProgram(t *testing.T) {
	lab.Need(t, "python3")
	b := box.New(t)
	app := buildModule(t, b, map[string]string{"main.go": orchestrator})
	b.Own("app")
	args := slices.Concat([]string{app, "--net", "none"}, inShell("ln -s /proc/self/exe /tmp/make"), []string{"--", "/tmp/make", "spoil"})
	b.RunCmd(b.Command(app, args[1:]...)).Exits(0)
	// Landlock's rule for a grant covers the host's own path to the file too.
	b.RunCmd(b.Command(app, append([]string{"--rw", filepath.Dir(app)}, args[1:]...)...)).Shows("spoiling")
	b.RunCmd(b.Command("python3", append([]string{"-c", withoutLandlock}, args...)...)).Shows("spoiling")
	if info, err := os.Stat(app); err != nil || info.Mode().Perm() != 0o755 {
		t.Errorf("the program is now %v: %v", info.Mode(), err)
	}
}
