package report

import (
	"bufio"
	"fmt"
	"strings"
	"unicode/utf8"
)

// maxColumnWidth keeps one long name from widening every row.
const maxColumnWidth = 48

func writeText(out *bufio.Writer, r *result) error {
	writeTextSection(out, r.overview())
	for _, run := range r.Runs {
		fmt.Fprintln(out)
		writeTextSection(out, run.section())
	}
	return nil
}

func writeTextSection(out *bufio.Writer, s section) {
	fmt.Fprintf(out, "%s: %s\n", strings.TrimSpace(s.kind+" "+s.subject), s.outcome)
	for _, fact := range s.facts {
		fmt.Fprintf(out, "  %s\n", fact)
	}
	for _, t := range s.tables {
		fmt.Fprintf(out, "  %s:\n", t.title)
		writeTextTable(out, t)
		if note := t.footnote(); note != "" {
			fmt.Fprintf(out, "    %s\n", note)
		}
	}
}

func writeTextTable(out *bufio.Writer, t shownTable) {
	lines := [][]string{nil}
	for _, c := range t.columns {
		lines[0] = append(lines[0], strings.ToUpper(c.title))
	}
	for _, row := range t.rows {
		lines = append(lines, row.cells)
	}
	widths := make([]int, len(t.columns))
	for _, cells := range lines {
		for i, cell := range cells {
			if width := utf8.RuneCountInString(cell); width <= maxColumnWidth {
				widths[i] = max(widths[i], width)
			}
		}
	}
	for _, cells := range lines {
		line := "  "
		for i, cell := range cells {
			if t.columns[i].foreign {
				line += fmt.Sprintf("  %-*s", widths[i], cell)
			} else {
				line += fmt.Sprintf("  %*s", widths[i], cell)
			}
		}
		fmt.Fprintln(out, strings.TrimRight(line, " "))
	}
}
