package report

import (
	"bufio"
	"fmt"
	"strings"
)

const (
	// maxMarkdown leaves room for the job's own text: GitHub drops a step's summary of over 1 MiB.
	maxMarkdown = 900 << 10
	// maxMarkdownRows and maxMarkdownWarnings keep the overview well within that, whatever its text.
	maxMarkdownRows     = 50
	maxMarkdownWarnings = 10
)

func writeMarkdown(out *bufio.Writer, r *result) error {
	head := markdownSection("##", r.overview())
	for _, warning := range r.Warnings[:min(len(r.Warnings), maxMarkdownWarnings)] {
		head += "**Warning:** " + codeSpan(clip(warning)) + "\n\n"
	}
	if more := len(r.Warnings) - maxMarkdownWarnings; more > 0 {
		head += countedAre(uint64(more), "more warning") + " not shown.\n\n"
	}

	// The troubled runs get room first, and of each kind the latest.
	parts := make([]string, len(r.Runs))
	room, leftOut := maxMarkdown-len(head), uint64(0)
	for _, troubled := range []bool{true, false} {
		for i := len(r.Runs) - 1; i >= 0; i-- {
			if r.Runs[i].isTroubled() != troubled {
				continue
			}
			if part := markdownSection("###", r.Runs[i].section()); len(part) <= room {
				parts[i], room = part, room-len(part)
			} else {
				leftOut++
			}
		}
	}
	fmt.Fprint(out, head, strings.Join(parts, ""))
	if leftOut > 0 {
		fmt.Fprintf(out, "%s left out to fit a job summary; the other formats list them.\n\n", countedAre(leftOut, "run"))
	}
	return nil
}

func markdownSection(level string, s section) string {
	var out strings.Builder
	mark := map[tone]string{good: "✅ ", bad: "❌ ", doubt: "⚠️ "}[s.tone]
	fmt.Fprintf(&out, "%s %s%s: %s\n\n", level, mark, strings.TrimSpace(s.kind+" "+codeSpan(s.subject)), s.outcome)
	if len(s.facts) > 0 {
		fmt.Fprintf(&out, "%s\n\n", strings.Join(s.facts, " "))
	}
	for _, t := range s.tables {
		writeMarkdownTable(&out, t)
	}
	return out.String()
}

func writeMarkdownTable(out *strings.Builder, t shownTable) {
	titles, rule := "|", "|"
	for _, c := range t.columns {
		titles += " " + c.title + " |"
		if c.foreign {
			rule += "---|"
		} else {
			rule += "--:|"
		}
	}
	fmt.Fprintf(out, "**%s**\n\n%s\n%s\n", t.title, titles, rule)
	for _, row := range t.rows[:min(len(t.rows), maxMarkdownRows)] {
		for i, cell := range row.cells {
			if t.columns[i].foreign {
				cell = codeSpan(cell)
			}
			fmt.Fprintf(out, "| %s ", cell)
		}
		out.WriteString("|\n")
	}
	out.WriteString("\n")
	if more := len(t.rows) - maxMarkdownRows; more > 0 {
		fmt.Fprintf(out, "%s in the other formats.\n\n", countedAre(uint64(more), "more row"))
	}
	if note := t.footnote(); note != "" {
		fmt.Fprintf(out, "%s\n\n", note)
	}
}

// codeSpan makes text inert. Backslash escapes would not do: GitHub finds mentions and links after it has
// removed them. The two characters that could end the span or its cell are spelled out, as the log
// does with control characters, since renderers disagree on how to escape them there.
func codeSpan(text string) string {
	if text == "" {
		return ""
	}
	return "`" + strings.ReplaceAll(strings.ReplaceAll(text, "`", `\x60`), "|", `\x7c`) + "`"
}
