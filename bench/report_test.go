package main

import (
	"encoding/xml"
	"errors"
	"os"
	"strings"
	"testing"
)

func TestReportRewritesOnlyTheFigures(t *testing.T) {
	var b bench
	r := &report{
		workloads: b.workloads(), sandboxes: b.sandboxes(),
		samples: map[cell][]float64{
			// The machine was twice as slow in the last two rounds, which must not show in the ratio.
			{"request", baseline}: {100e-6, 200e-6, 200e-6},
			{"request", "relay"}:  {150e-6, 300e-6, 900e-6},
			{"https", baseline}:   {1000e6},
			{"https", "relay"}:    {700e6},
			{"pss", baseline}:     {0},
			{"pss", "relay"}:      {11e6},
		},
		failed: map[cell]bool{{"https", "srt"}: true},
	}
	r.fail(find(r.sandboxes, "srt"), "HTTPS bulk", errors.New("no\nproxy"))
	dir := t.TempDir()
	if err := os.WriteFile(dir+"/performance.md", []byte("before\n"+beginMark+"stale\n"+endMark+"after\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	if err := r.writeDocs(dir); err != nil {
		t.Fatal(err)
	}

	page, _ := os.ReadFile(dir + "/performance.md")
	for _, want := range []string{
		"before\n" + beginMark, endMark + "after\n",
		"| egressbox | 300 µs ±6", "% (1.50×) |", "| sandbox-runtime |  | failed |", "HTTPS bulk: `no proxy`",
		"| ≤ 1.8× no sandbox | 1.50× | met | 1.50 to 3.00 |", "| ≥ 0.8× no sandbox | 0.70× | missed |", "| ≤ 12 MB | 11.0 MB | met |",
	} {
		if !strings.Contains(string(page), want) {
			t.Errorf("want %q in\n%s", want, page)
		}
	}
	if strings.Contains(string(page), "stale") || r.ownFailure {
		t.Errorf("old figures were kept, or a peer's failure counted as ours:\n%s", page)
	}
	chart, _ := os.ReadFile(dir + "/" + chartFile)
	if err := xml.Unmarshal(chart, new(struct{})); err != nil || !strings.Contains(string(chart), "700 MB/s") {
		t.Errorf("chart: %v\n%s", err, chart)
	}
}
