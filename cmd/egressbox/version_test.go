package main

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

// python/tests/core/test_install.py and packaging/deb_test.go look at the built packages.
func TestOneVersion(t *testing.T) {
	var out strings.Builder
	cmd := newVersionCommand()
	cmd.SetOut(&out)
	if err := cmd.RunE(cmd, nil); err != nil {
		t.Fatal(err)
	}
	python, err := os.ReadFile("../../python/src/egressbox/VERSION")
	if err != nil {
		t.Fatal(err)
	}
	if !strings.HasPrefix(out.String(), "egressbox "+string(python)) {
		t.Errorf("the Python package is %q, but the binary says %q", python, out.String())
	}
	// Python and Debian each spell and sort a pre-release in a way of their own.
	if !regexp.MustCompile(`^(0|[1-9]\d*)(\.(0|[1-9]\d*)){2}\n$`).MatchString(version) {
		t.Errorf("VERSION holds %q; write three numbers, like 1.2.3, on one line", version)
	}
}
