package report

import (
	"bufio"
	_ "embed" // for the style sheet
	"fmt"
	"html"
	"strings"
)

// The page is written by hand, since html/template's initialisers would slow the start of every sandbox.
// All text goes through htmlf, and the page's own policy would stop a script or a request that did not.

//go:embed style.css
var styleSheet string

const pageHead = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>egressbox report</title>
`

// maxLanes is how many rows of each table a run's timeline shows.
const maxLanes = 15

// htmlf is Fprintf that escapes each of its texts.
func htmlf(out *bufio.Writer, format string, texts ...string) {
	escaped := make([]any, len(texts))
	for i, text := range texts {
		escaped[i] = html.EscapeString(text)
	}
	fmt.Fprintf(out, format, escaped...)
}

func writeHTML(out *bufio.Writer, r *result) error {
	fmt.Fprint(out, pageHead, "<style>\n", styleSheet, "</style>\n<header>\n")
	overview := r.overview()
	htmlf(out, "<h1>%s <small>%s</small></h1>\n", overview.kind, overview.outcome)
	for _, warning := range r.Warnings {
		htmlf(out, "<p class=\"warning\"><b>Warning:</b> %s</p>\n", warning)
	}
	writeHTMLFacts(out, overview)
	if len(r.Runs) > 1 {
		writeRunsTimeline(out, r)
	}
	writeHTMLTables(out, overview)
	fmt.Fprint(out, "</header>\n")

	for i, run := range r.Runs {
		s := run.section()
		htmlf(out, "<section id=\"%s\" class=\"%s\">\n", anchor(i), string(s.tone))
		htmlf(out, "<h2>%s <code>%s</code> <span class=\"outcome\">%s</span></h2>\n", s.kind, s.subject, s.outcome)
		writeHTMLFacts(out, s)
		writeTimeline(out, s)
		writeHTMLTables(out, s)
		fmt.Fprint(out, "</section>\n")
	}
	fmt.Fprint(out, "</html>\n")
	return nil
}

func anchor(index int) string { return fmt.Sprint("run-", index+1) }

func writeHTMLFacts(out *bufio.Writer, s section) {
	if len(s.facts) > 0 {
		htmlf(out, "<p>%s</p>\n", strings.Join(s.facts, " "))
	}
}

func writeHTMLTables(out *bufio.Writer, s section) {
	for _, t := range s.tables {
		htmlf(out, "<h3>%s</h3>\n<table>\n<thead><tr>", t.title)
		for _, c := range t.columns {
			htmlf(out, `<th class="%s">%s</th>`, c.class(), c.title)
		}
		fmt.Fprint(out, "</tr></thead>\n")
		for _, row := range t.rows {
			fmt.Fprint(out, "<tr>")
			for i, cell := range row.cells {
				htmlf(out, `<td class="%s" data-title="%s">%s</td>`, t.columns[i].class(), t.columns[i].title, cell)
			}
			fmt.Fprint(out, "</tr>\n")
		}
		fmt.Fprint(out, "</table>\n")
		if note := t.footnote(); note != "" {
			htmlf(out, "<p>%s</p>\n", note)
		}
	}
}

func (c column) class() string {
	if c.foreign {
		return "text"
	}
	return "figure"
}

// writeRunsTimeline has a lane for each run, which leads to its section.
func writeRunsTimeline(out *bufio.Writer, r *result) {
	var whole period
	for _, run := range r.Runs {
		whole.cover(run.First)
		whole.cover(run.Last)
	}
	beginTimeline(out, whole)
	for i, run := range r.Runs {
		outcome, tone := run.describeOutcome()
		htmlf(out, `<a href="#%s" title="%s">%s</a>`, anchor(i), run.subject()+": "+outcome, run.subject())
		writeLane(out, whole, spans{run.period}, tone)
	}
	fmt.Fprint(out, "</div>\n")
}

func writeTimeline(out *bufio.Writer, s section) {
	if len(s.tables) == 0 {
		return
	}
	beginTimeline(out, s.period)
	for _, t := range s.tables {
		if len(t.rows) > maxLanes {
			t.title += fmt.Sprintf(", the first %d", maxLanes)
		}
		htmlf(out, "<b>%s</b>\n", t.title)
		for _, row := range t.rows[:min(len(t.rows), maxLanes)] {
			htmlf(out, `<span title="%s">%[1]s</span>`, row.cells[0])
			writeLane(out, s.period, row.when, row.tone)
		}
	}
	fmt.Fprint(out, "</div>\n")
}

func beginTimeline(out *bufio.Writer, whole period) {
	htmlf(out, "<h3>Timeline</h3>\n<div class=\"timeline\">\n<div class=\"axis\"><span>0</span><span>%s</span><span>%s</span></div>\n",
		duration(whole.length()/2), duration(whole.length()))
}

func writeLane(out *bufio.Writer, whole period, when spans, tone tone) {
	length := float64(max(whole.length(), 1))
	htmlf(out, `<div class="lane %s">`, string(tone))
	for _, span := range when {
		start := span.First.Sub(whole.First)
		place := fmt.Sprintf("left:%.2f%%;width:%.2f%%", 100*float64(start)/length, 100*float64(span.length())/length)
		htmlf(out, `<i style="%s" title="at %s, for %s"></i>`, place, duration(start), duration(span.length()))
	}
	fmt.Fprint(out, "</div>\n")
}
