// Package compat holds today's code to what each release did. A release has a directory in testdata:
//
//	files/          inputs in the release's formats: policies, lists, presets, worker requests
//	make.sh, made/  a script that had the release write files, and those files
//	cases/NAME.sh   a script that uses them as a program would, and prints JSON
//	cases/NAME.jsonl  what it printed with the release
//	api/            the release's Go API, for scripts/test compat
//
// scripts/record-release writes what comes from the release. Nobody edits that.
package compat

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

var (
	record = flag.String("record", "", "the `release` whose fixtures TestRecord writes, with the binary in $EGRESSBOX")
	python = flag.String("python", "../../python/src", "the `directory` that holds the Python package")
)

func TestMain(m *testing.M) { box.Main(m) }

func TestTodayDoesWhatEachReleaseDid(t *testing.T) {
	for _, script := range glob(t, "testdata/*/cases/*.sh") {
		release := filepath.Dir(filepath.Dir(script))
		name := strings.TrimSuffix(filepath.Base(script), ".sh")
		t.Run(filepath.Base(release)+"/"+name, func(t *testing.T) {
			recorded := decode(t, read(t, recordingOf(script)))
			output := runCase(t, release, script)
			c := comparison{forPeople: fieldsForPeople(read(t, script))}
			c.messages(recorded, decode(t, output))
			if len(c.differences) > 0 {
				t.Errorf("unlike %s:\n%s\n\ntoday's output:\n%s", recordingOf(script), strings.Join(c.differences, "\n"), output)
			}
		})
	}
}

func TestRecord(t *testing.T) {
	if *record == "" {
		t.Skip("only for scripts/record-release")
	}
	if os.Getenv("EGRESSBOX") == "" {
		t.Fatal("-record needs the release's binary in $EGRESSBOX")
	}
	release := filepath.Join("testdata", *record)
	b := newBox(t, release)
	b.Mkdir("made")
	b.Outside(read(t, release+"/make.sh"))
	check(t, os.RemoveAll(release+"/made"))
	check(t, os.CopyFS(release+"/made", os.DirFS(b.Path("made"))))

	for _, script := range glob(t, release+"/cases/*.sh") {
		check(t, os.WriteFile(recordingOf(script), []byte(runCase(t, release, script)), 0o644))
	}
}

func recordingOf(script string) string { return strings.TrimSuffix(script, ".sh") + ".jsonl" }

// newBox returns an ordinary user who has egressbox, its Python package and a release's inputs.
func newBox(t *testing.T, release string) *box.Box {
	b := box.New(t)
	b.Need("curl", "python3")
	copyInto(t, b, release+"/files", b.Dir)
	copyInto(t, b, *python, b.Home+"/python")
	return b.With("PATH="+filepath.Dir(box.Binary())+":/usr/bin:/bin", "PYTHONPATH="+b.Home+"/python", "LAB="+lab.Dir())
}

// runCase returns a script's output with one message a line, and without the lab's random names.
func runCase(t *testing.T, release, script string) string {
	b := newBox(t, release)
	copyInto(t, b, release+"/made", b.Path("made"))
	output := b.Outside(read(t, script)).Stdout
	output = strings.NewReplacer(b.Home, "$HOME", filepath.Base(lab.Dir()), "$LAB").Replace(output)

	var lines bytes.Buffer
	for _, message := range split(t, output) {
		check(t, json.Compact(&lines, message))
		lines.WriteByte('\n')
	}
	return lines.String()
}

func copyInto(t *testing.T, b *box.Box, source, target string) {
	check(t, fs.WalkDir(os.DirFS(source), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			b.Write(filepath.Join(target, name), read(t, filepath.Join(source, name)))
		}
		return err
	}))
}

// split returns the JSON values in text, of which there must be some.
func split(t *testing.T, text string) []json.RawMessage {
	var messages []json.RawMessage
	decoder := json.NewDecoder(strings.NewReader(text))
	for {
		var message json.RawMessage
		err := decoder.Decode(&message)
		if errors.Is(err, io.EOF) && len(messages) > 0 {
			return messages
		}
		if err != nil {
			t.Fatalf("want JSON values: %v\n%s", err, text)
		}
		messages = append(messages, message)
	}
}

// decode keeps numbers as they are spelled, since a typed reader tells 1 from 1.0.
func decode(t *testing.T, text string) []any {
	var values []any
	for _, message := range split(t, text) {
		decoder := json.NewDecoder(bytes.NewReader(message))
		decoder.UseNumber()
		var value any
		check(t, decoder.Decode(&value))
		values = append(values, value)
	}
	return values
}

func glob(t *testing.T, pattern string) []string {
	paths, _ := filepath.Glob(pattern)
	if len(paths) == 0 {
		t.Fatalf("no file matches %s", pattern)
	}
	return paths
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	return string(content)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
