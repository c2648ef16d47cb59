// Manpage prints egressbox(1), made from the help of the binary that it is given.
// It is a program of its own so that the shipped binary carries none of it.
package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"regexp"
	"strings"
)

const head = `.TH EGRESSBOX 1 "" %q "User Commands"
.nh
.ad l
.SH NAME
egressbox \- run untrusted code in a sandbox with a network allowlist
.SH DESCRIPTION
`

const tail = `.SH FILES
.TP
.I /etc/egressbox/agents/NAME.toml
the policy of egressbox@NAME.service
.TP
.I /etc/egressbox/workers/NAME.toml
the policy of egressbox\-worker@NAME.socket
.TP
.I /etc/egressbox/presets/
presets for all users
.TP
.I \(ti/.local/share/egressbox/
your images and snapshots, unless $EGRESSBOX_STORE or $XDG_DATA_HOME is set
.SH SEE ALSO
The full manual, in
.IR /usr/share/doc/egressbox .
`

var (
	// heading matches "Usage:" and "Subcommands (each has its own --help):".
	heading = regexp.MustCompile(`^([A-Z][a-z]+(?: [a-z]+)?)(?: \(.*\))?:$`)
	// row matches a term, and its description if that fits on the line.
	row = regexp.MustCompile(`^  (\S+(?: \S+)*)(?:  +(.*))?$`)
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: manpage EGRESSBOX")
	}
	ask := func(args ...string) string {
		out, err := exec.Command(os.Args[1], args...).Output()
		if err != nil {
			log.Fatalf("manpage: egressbox %s: %v", strings.Join(args, " "), err)
		}
		return string(out)
	}

	version, _, _ := strings.Cut(ask("version"), "\n")
	fmt.Printf(head, version)
	fmt.Print(render(ask("--help"), func(title string) string { return ".SH " + strings.ToUpper(title) }))
	// Completion lists each subcommand as its name, a tab and a summary.
	for line := range strings.Lines(ask("__complete", "")) {
		if name, _, ok := strings.Cut(line, "\t"); ok && name != "run" && name != "help" {
			fmt.Printf(".SH EGRESSBOX %s\n", strings.ToUpper(name))
			fmt.Print(render(ask("help", name), func(title string) string { return ".SS " + title }))
		}
	}
	fmt.Print(tail)
}

// render turns help into roff, a block at a time. Blank lines separate the blocks.
func render(help string, section func(title string) string) string {
	var out []string
	for block := range strings.SplitSeq(strings.Trim(help, "\n"), "\n\n") {
		lines := strings.Split(block, "\n")
		if match := heading.FindStringSubmatch(lines[0]); match != nil {
			out, lines = append(out, section(match[1])), lines[1:]
		} else {
			out = append(out, ".PP")
		}
		if table, ok := renderTable(lines); ok {
			out = append(out, table...)
		} else {
			out = append(out, renderText(lines)...)
		}
	}
	return strings.Join(out, "\n") + "\n"
}

// renderTable renders lines as a list, if they are terms that each have a description.
func renderTable(lines []string) (out []string, ok bool) {
	described := true
	for _, line := range lines {
		match := row.FindStringSubmatch(line)
		switch {
		case match != nil && described && !strings.HasPrefix(match[2], "#"):
			out = append(out, ".TP", `\fB`+escape(match[1])+`\fR`)
			if described = match[2] != ""; described {
				out = append(out, escape(match[2]))
			}
		case out != nil && strings.HasPrefix(line, "        "):
			out, described = append(out, escape(strings.TrimSpace(line))), true
		default:
			return nil, false
		}
	}
	return out, described
}

// renderText fills prose, and keeps indented lines as they are.
func renderText(lines []string) (out []string) {
	for _, line := range lines {
		if kept, indented := strings.CutPrefix(line, "  "); indented {
			out = append(out, ".nf", escape(kept), ".fi")
		} else {
			out = append(out, escape(line))
		}
	}
	return out
}

// escape keeps text literal, so that a command can be pasted from the page.
func escape(text string) string {
	return `\&` + strings.NewReplacer(`\`, `\e`, `-`, `\-`, `'`, `\(aq`, "`", `\(ga`, `~`, `\(ti`, `^`, `\(ha`).Replace(text)
}
