package main

import (
	"fmt"
	"slices"
)

// A target bounds a figure's ratio to another sandbox's, or else the figure itself, in its unit.
type target struct {
	workload, sandbox string
	bound             float64
	against           string
}

var targets = []target{
	{"start", "relay", 2, "bwrap"}, {"start", "routed", 5, "bwrap"}, {"start", "offline", 1.3, "bwrap"},
	{"start", "gvisor", 8, "relay"}, {"call", "gvisor-cell", 3, "cell"}, {"numpy", "gvisor", 1.2, "relay"},
	{"root", "relay", 1.05, "before"},
	{"root", "image", 1.3, "relay"}, {"root", "image-writable", 1.3, "relay"}, {"root", "image-large", 1.3, "relay"},
	{"root", "fork", 1.3, "relay"}, {"root", "fork-host", 1.3, "relay"},
	{"call", "session", 0.4, "sandlock"}, {"call", "cell", 0.25, "sandlock"}, {"call", "ipython", 0.25, "sandlock"}, {"call", "pool", 0.6, "sandlock"},
	{"pss", "relay", 12, ""}, {"pss", "routed", 12, ""},
	{"numpy", "relay", 1.03, baseline}, {"numpy", "routed", 1.03, baseline},
	{"files", "relay", 1.03, baseline}, {"files", "routed", 1.03, baseline},
	{"clone", "relay", 1.03, baseline}, {"clone", "routed", 1.03, baseline},
	{"http", "relay", 0.8, baseline}, {"http", "routed", 0.9, baseline},
	{"https", "relay", 0.8, baseline}, {"https", "routed", 0.9, baseline}, {"https", "intercept", 0.4, baseline},
	{"request", "relay", 1.8, baseline}, {"request", "routed", 1.2, baseline}, {"request", "intercept", 4, baseline},
	{"connect", "relay", 3, baseline}, {"connect", "routed", 1.4, baseline},
}

func find[T fmt.Stringer](items []T, name string) T {
	return items[slices.Index(names(items), name)]
}

// targetRows compares what was measured with the targets.
func (r *report) targetRows() [][]string {
	rows := [][]string{{"", "target", "measured", "", "middle half of the rounds"}}
	for _, t := range targets {
		at := cell{t.workload, t.sandbox}
		ratios := r.ratios(at, t.against)
		if ratios == nil && (t.against != "" || len(r.samples[at]) == 0) {
			continue
		}
		w := find(r.workloads, t.workload)
		value, symbol, reference, spread := median(r.samples[at])*w.unit.scale, " "+w.unit.symbol, "", ""
		if t.against != "" {
			value, symbol, reference = median(ratios), "×", " "+find(r.sandboxes, t.against).title
			spread = round(quantile(ratios, 0.25)) + " to " + round(quantile(ratios, 0.75))
		}
		relation, met := "≤", value <= t.bound
		if w.unit.higherIsGood {
			relation, met = "≥", value >= t.bound
		}
		verdict := "missed"
		if met {
			verdict = "met"
		}
		rows = append(rows, []string{
			find(r.sandboxes, t.sandbox).title + ": " + w.title,
			fmt.Sprintf("%s %g%s%s", relation, t.bound, symbol, reference), round(value) + symbol, verdict, spread,
		})
	}
	return rows
}
