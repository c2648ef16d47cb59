package main

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// The chart is a grid of panels, one a workload. Sizes are in pixels.
const (
	panelsAcross = 2
	panelWidth   = 440
	labelWidth   = 165
	barRoom      = 190
	rowHeight    = 18
	titleHeight  = 34
	margin       = 12
)

var charted = []string{"start", "pss", "clone", "https", "request", "connect"}

func (r *report) chart() string {
	var body strings.Builder
	panels, top, bottom := 0, 0, 0
	for _, w := range r.workloads {
		if !slices.Contains(charted, w.name) {
			continue
		}
		if panels%panelsAcross == 0 {
			top = bottom
		}
		fmt.Fprintf(&body, "<g transform=\"translate(%d %d)\">\n", margin+panels%panelsAcross*panelWidth, top)
		bottom = max(bottom, top+r.panel(&body, w))
		body.WriteString("</g>\n")
		panels++
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12" fill="#222">
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, panelsAcross*panelWidth+margin, bottom+margin, &body)
}

// panel draws bars on a linear scale from zero, and returns its height.
func (r *report) panel(out *strings.Builder, w *workload) int {
	better := "shorter"
	if w.unit.higherIsGood {
		better = "longer"
	}
	fmt.Fprintf(out, "<text y=\"%d\"><tspan font-weight=\"bold\">%s</tspan> (%s is better)</text>\n", titleHeight-8, html.EscapeString(w.title), better)

	values, largest := map[*sandbox]float64{}, 0.0
	for _, s := range r.sandboxes {
		if samples := r.samples[cell{w.name, s.name}]; len(samples) > 0 {
			values[s] = median(samples)
			largest = max(largest, values[s])
		}
	}
	y := titleHeight
	for _, s := range r.sandboxes {
		if values[s] == 0 {
			continue
		}
		fill := "#a8adb4"
		if s.name == baseline {
			fill = "#444"
		} else if s.ours {
			fill = "#1f6fd0"
		}
		width, textY := max(1, barRoom*values[s]/largest), y+rowHeight-7
		fmt.Fprintf(out, `<text x="%d" y="%d" text-anchor="end">%s</text>`, labelWidth-6, textY, html.EscapeString(s.title))
		fmt.Fprintf(out, `<rect x="%d" y="%d" width="%.1f" height="%d" fill="%s"/>`, labelWidth, y, width, rowHeight-4, fill)
		fmt.Fprintf(out, "<text x=\"%.1f\" y=\"%d\">%s</text>\n", labelWidth+width+5, textY, w.unit.format(values[s]))
		y += rowHeight
	}
	return y
}
