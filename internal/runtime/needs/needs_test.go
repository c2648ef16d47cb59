package needs

import (
	"strings"
	"testing"

	"github.com/egressbox/egressbox/policy"
)

type files struct{ team bool }

func (f files) InTeamDirectory() bool { return f.team }

func (files) Program(path string, _ int64) []byte {
	return []byte(map[string]string{
		"./test.sh": "#!/bin/sh\n# gdb is not used\nset -e\nbwrap --bind / / make\n",
		"./loop.sh": "#!/bin/sh\n./loop.sh; ./loop.sh",
		"./tool.py": "#!/usr/bin/python3\nstrace = 1\nstrace (2)\n",
		"./asan":    "\x7fELF\x00libasan.so.8\x00",
		"./plain":   "\x7fELF\x00libc.so.6\x00",
	}[path])
}

func permitsOf(script string, team bool) string {
	var names []string
	for _, need := range Of([]string{"bash", "-lc", script}, files{team}) {
		names = append(names, string(need.Permit))
	}
	return strings.Join(names, " ")
}

func TestOf(t *testing.T) {
	for script, want := range map[string]string{
		"strace true; gdb x":                        "ptrace",
		"cd x && A=1 timeout -k 1 5 /usr/bin/gdb x": "ptrace",
		`sh -c 'echo $(py-spy dump)'`:               "ptrace",
		"cc x.c && ./asan":                          "ptrace",
		"./test.sh":                                 "nested",
		"sh ./test.sh | strace cat":                 "nested ptrace",
		"chromium \\\n --headless":                  "nested",
		"chmod -R 2775 d":                           "setgid",
		"chmod u+w,g+rws d":                         "setgid",
		"mkdir -p -m 3770 d":                        "setgid",
		"git init --shared=group":                   "setgid",

		"grep strace log; echo 'a; gdb' # ; bwrap":        "",
		"chromium \\\n --no-sandbox":                      "",
		"./plain; ./tool.py; ./loop.sh; ./missing":        "",
		"chmod 755 2775; chmod 6755 f; chmod g-s d":       "",
		"mkdir 2024; mkdir -m; chmod; cp -a a b; git add": "",
		`echo "unclosed; gdb \`:                           "",
	} {
		if got := permitsOf(script, false); got != want {
			t.Errorf("%s: got %q, want %q", script, got, want)
		}
	}
}

func TestOfInATeamDirectory(t *testing.T) {
	for script, want := range map[string]string{"cp -a a b": "setgid", "git commit": "setgid", "cp -r a b; git log; false": ""} {
		if got := permitsOf(script, true); got != want {
			t.Errorf("%s: got %q, want %q", script, got, want)
		}
	}
}

func TestPackageManagersAreToldWhatIsMissing(t *testing.T) {
	for want, cfg := range map[string]*policy.Config{
		"--image IMAGE --overlay / --fake-root": {},
		"--overlay /":                           {From: "ready", FakeRoot: true},
		"--fake-root":                           {Image: "app", Overlay: []string{"/"}},
		"":                                      {Image: "app", Overlay: []string{"/"}, FakeRoot: true},
	} {
		found := Of([]string{"sh", "-c", "apt-get update && dpkg -i x.deb"}, files{})
		if len(found) != 1 {
			t.Fatalf("got %v", found)
		}
		if _, got, _ := strings.Cut(found[0].Hint(cfg), "; add "); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if found := Of([]string{"dpkg", "-l", "sudo"}, files{}); found != nil {
		t.Errorf("a query needs %v", found)
	}
}
