package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// Trying the mutations takes many minutes. These tests only read the source, so that the change
// which outdates an entry is the one that fails.

func TestEachEditFitsTheSource(t *testing.T) {
	t.Chdir("../..")
	for _, m := range mutations() {
		texts, err := apply(m.edits)
		if err != nil {
			t.Errorf("%s: %v", m.protection, err)
		}
		for file, text := range texts {
			if _, err := parser.ParseFile(token.NewFileSet(), file, text, parser.SkipObjectResolution); err != nil {
				t.Errorf("%s: the edited file is not Go: %v", m.protection, err)
			}
		}
	}
}

func TestEachNamedTestExists(t *testing.T) {
	t.Chdir("../..")
	// Package box names the subtests for each kind of caller.
	box := readNames(t, "e2e/internal/box/*.go")
	packages := map[string]names{}
	for _, m := range mutations() {
		pkg, name, _ := strings.Cut(m.test, " ")
		found, read := packages[pkg]
		if !read {
			found = readNames(t, pkg+"/*_test.go")
			packages[pkg] = found
		}
		parts := strings.Split(name, "/")
		if !found.functions[parts[0]] {
			t.Errorf("%s: %s has no %s", m.protection, pkg, parts[0])
		}
		// A subtest gets its name when it runs. The source can only show that the name is there to be used.
		for _, subtest := range parts[1:] {
			if !found.literals[subtest] && !box.literals[subtest] {
				t.Errorf("%s: no string in the tests of %s names the subtest %q", m.protection, pkg, subtest)
			}
		}
	}
}

// names are the functions and the string literals of some files. Literals are spelled as subtests
// are, with underscores for spaces.
type names struct{ functions, literals map[string]bool }

func readNames(t *testing.T, pattern string) names {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	if err != nil {
		t.Fatal(err)
	}
	found := names{functions: map[string]bool{}, literals: map[string]bool{}}
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.FuncDecl:
				found.functions[node.Name.Name] = true
			case *ast.BasicLit:
				if text, err := strconv.Unquote(node.Value); err == nil {
					found.literals[strings.ReplaceAll(text, " ", "_")] = true
				}
			}
		}
	}
	return found
}
