// Mutate disables each protection in turn, and checks that a test then fails. The changes reach
// the compiler as an overlay, so the checkout stays as it is. Run it from the checkout's top, as root.
//
//	go run ./e2e/mutate [PATTERN]
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// A mutation disables one protection, with all the layers that stand in for each other.
type mutation struct {
	protection string
	// test is "PACKAGE NAME". It runs against the broken product, so it must do no harm even then:
	// see the table.
	test  string
	edits []edit
}

// An edit replaces text that occurs exactly once in a file.
type edit struct{ file, old, replacement string }

// errSkipped is for a protection that this kernel does not have.
var errSkipped = errors.New("the test is skipped on this machine")

func main() {
	if err := run(strings.Join(os.Args[1:], "|")); err != nil {
		fmt.Fprintln(os.Stderr, "mutate:", err)
		os.Exit(1)
	}
}

func run(pattern string) error {
	wanted, err := regexp.Compile(pattern)
	if err != nil {
		return err
	}
	chosen := slices.DeleteFunc(mutations(), func(m mutation) bool { return !wanted.MatchString(m.protection) })
	if len(chosen) == 0 {
		return fmt.Errorf("no protection matches %q", pattern)
	}
	dir, err := os.MkdirTemp("", "mutate-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	sound, err := newBuild(dir, nil)
	if err != nil {
		return err
	}

	var caught, skipped atomic.Int64
	var running sync.WaitGroup
	slots := make(chan struct{}, runtime.NumCPU())
	for _, m := range chosen {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			switch err := m.try(sound); {
			case err == nil:
				caught.Add(1)
				fmt.Printf("caught  %s: %s\n", m.protection, m.test)
			case errors.Is(err, errSkipped):
				skipped.Add(1)
				fmt.Printf("untried %s: %s: %v\n", m.protection, m.test, err)
			default:
				fmt.Printf("FAILED  %s: %s: %v\n", m.protection, m.test, err)
			}
		})
	}
	running.Wait()
	fmt.Printf("%d of %d disabled protections were caught, and %d could not be tried here\n", caught.Load(), len(chosen), skipped.Load())
	if int(caught.Load()+skipped.Load()) < len(chosen) {
		return errors.New("mend the tests, or the table in e2e/mutate")
	}
	return nil
}

// try returns nil if the test passes on the product as it is, and fails on the changed one.
func (m mutation) try(sound *build) error {
	broken, err := newBuild(sound.dir, m.edits)
	if err != nil {
		return err
	}
	defer os.RemoveAll(broken.dir)
	pkg, name, _ := strings.Cut(m.test, " ")
	for _, trial := range []struct {
		build        *build
		want, orElse string
	}{{sound, "PASS", "it does not pass with the protection in place"}, {broken, "FAIL", "it does not fail without the protection"}} {
		// A test of the binary is itself built from the sound source.
		tests := trial.build
		if strings.HasPrefix(pkg, "e2e") {
			tests = sound
		}
		output, err := runTest(tests, trial.build, pkg, name)
		if err != nil {
			return err
		}
		if trial.build == sound && strings.Contains(output, "--- SKIP: "+name+" ") {
			return fmt.Errorf("%w\n%s", errSkipped, output)
		}
		if !strings.Contains(output, "--- "+trial.want+": "+name+" ") {
			return fmt.Errorf("%s\n%s", trial.orElse, output)
		}
	}
	return nil
}

// runTest returns the output of one test, which tells whether it passed.
func runTest(tests, product *build, pkg, name string) (string, error) {
	program, err := tests.compile(pkg, "test", "-c", "-vet=off")
	if err != nil {
		return "", err
	}
	cmd := exec.Command(program, "-test.v", "-test.failfast", "-test.timeout=5m", "-test.run=^"+strings.ReplaceAll(name, "/", "$/^")+"$")
	cmd.Dir = pkg
	cmd.Env = append(os.Environ(), "CI=true") // a missing tool is then no reason to skip
	if strings.HasPrefix(pkg, "e2e") {
		binary, err := product.compile("cmd/egressbox", "build")
		if err != nil {
			return "", err
		}
		// The table's tests are harmless at their everyday size.
		cmd.Env = append(cmd.Env, "EGRESSBOX="+binary, "EGRESSBOX_STRESS=")
	}
	output, _ := cmd.CombinedOutput()
	return string(output), nil
}

// A build is the checkout with some edits, and the programs made from it.
type build struct {
	dir      string
	programs sync.Map // of packages to func() (string, error)
}

// apply returns the text that each edited file has after the edits.
func apply(edits []edit) (map[string]string, error) {
	texts := map[string]string{}
	for _, e := range edits {
		text, edited := texts[e.file]
		if !edited {
			original, err := os.ReadFile(e.file)
			if err != nil {
				return nil, err
			}
			text = string(original)
		}
		if n := strings.Count(text, e.old); n != 1 {
			return nil, fmt.Errorf("%s has %q %d times instead of once", e.file, e.old, n)
		}
		texts[e.file] = strings.Replace(text, e.old, e.replacement, 1)
	}
	return texts, nil
}

func newBuild(parent string, edits []edit) (*build, error) {
	texts, err := apply(edits)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(parent, "")
	if err != nil {
		return nil, err
	}
	replaced := map[string]string{}
	for file, text := range texts {
		standIn := filepath.Join(dir, fmt.Sprint(len(replaced), ".go"))
		if err := os.WriteFile(standIn, []byte(text), 0o600); err != nil {
			return nil, err
		}
		replaced[file] = standIn
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replaced})
	if err != nil {
		return nil, err
	}
	return &build{dir: dir}, os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o600)
}

// compile runs a go command on a package, once, and returns the program.
func (b *build) compile(pkg string, verb ...string) (string, error) {
	once, _ := b.programs.LoadOrStore(pkg, sync.OnceValues(func() (string, error) {
		program := filepath.Join(b.dir, strings.ReplaceAll(pkg, "/", "-"))
		cmd := exec.Command("go", append(verb, "-overlay", filepath.Join(b.dir, "overlay.json"), "-buildvcs=false", "-ldflags=-s -w", "-o", program, "./"+pkg)...)
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
		if output, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("build %s: %w\n%s", pkg, err, output)
		}
		return program, nil
	}))
	return once.(func() (string, error))()
}
