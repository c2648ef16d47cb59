package report

import (
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"
)

// generated is a log that is never in memory as a whole.
type generated struct {
	part        func(i int) string
	next, parts int
	pending     strings.Reader
}

func (g *generated) Read(p []byte) (int, error) {
	if g.pending.Len() == 0 {
		if g.next == g.parts {
			return 0, io.EOF
		}
		g.pending.Reset(g.part(g.next))
		g.next++
	}
	return g.pending.Read(p)
}

func readGenerated(t *testing.T, s *Summary, from, to int, part func(i int) string) {
	t.Helper()
	if err := s.Read("log", &generated{part: part, next: from, parts: to}); err != nil {
		t.Fatal(err)
	}
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMemoryStopsGrowing(t *testing.T) {
	const half = 20_000
	for name, part := range map[string]func(i int) string{
		"runs":         func(i int) string { return line(i, fmt.Sprint(i), "start", "") },
		"refused runs": func(i int) string { return line(i, fmt.Sprint(i/50), "dns", fmt.Sprintf(denied+`"host":"%d"`, i)) },
		"destinations": func(i int) string { return line(i, "a", "connect", fmt.Sprintf(allowed+`"host":"%d"`, i)) },
		"times":        func(i int) string { return line(i, "a", "dns", allowed+api) },
		"commands":     func(i int) string { return line(i, "a", "exec", fmt.Sprint(`"process":`, i)) },
		"kinds":        func(i int) string { return line(i, "a", fmt.Sprint(i), "") },
		"bad lines":    func(i int) string { return line(i, "a", "start", "") + "noise\n" },
	} {
		var s Summary
		readGenerated(t, &s, 0, half, part)
		before := liveHeap()
		readGenerated(t, &s, half, 2*half, part)
		if grown := liveHeap() - before; grown > 10*half {
			t.Errorf("%d more lines of %s took %d more bytes", half, name, grown)
		}
		runtime.KeepAlive(&s)
	}
}

func TestHugeLineIsNeverHeld(t *testing.T) {
	chunk := strings.Repeat("x", 1<<20)
	var before, after runtime.MemStats
	var s Summary
	runtime.ReadMemStats(&before)
	readGenerated(t, &s, 0, 100, func(i int) string {
		if i == 99 {
			return "\n" + line(0, "a", "exit", `"exit_code":0`)
		}
		return chunk
	})
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 4<<20 {
		t.Errorf("a line of 99 MiB took %d bytes", allocated)
	}
	shows(t, &s, "Run a: succeeded")
}

func TestTotalsCoverWhatIsNotListed(t *testing.T) {
	s := read(t, line(0, "first", "start", "")+line(0, "first", "exit", `"exit_code":1`)+line(0, "long", "start", ""))
	readGenerated(t, s, 0, 2000, func(i int) string {
		run, host := fmt.Sprint(i), fmt.Sprintf(`"host":"%d.test"`, i)
		return line(i, run, "start", "") + line(i, run, "connect", allowed+host) + line(i, run, "close", host+`,"bytes_up":512`) + line(i, run, "exit", `"exit_code":0`)
	})
	readGenerated(t, s, 0, 1, func(int) string { return line(3000, "long", "exit", `"exit_code":0`) })
	shows(t, s, "2002 runs 2001 succeeded, 1 failed, from", "2000 flows, 1000.0 KiB sent", "1000 more allowed events are not listed",
		"1751 earlier runs are counted here", "Session first: failed (exit 1)", "Session 1999: succeeded", "Run long: succeeded")
}

func TestMarkdownFitsAJobSummary(t *testing.T) {
	s := read(t, line(0, "failure", "exit", `"exit_code":1`))
	wide := strings.Repeat("|", 2*maxText)
	readGenerated(t, s, 0, 3000, func(i int) string {
		return line(i, fmt.Sprint(i/100), "dns", fmt.Sprintf(allowed+`"host":"%d%s"`, i, wide))
	})
	readGenerated(t, s, 0, 200, func(i int) string {
		return line(i, "noisy", "dns", fmt.Sprintf(denied+`"host":"%d%s","reason":%[2]q,"rule":"r%[2]s","fix":%[2]q`, i, wide))
	})
	out := written(t, s, "markdown")
	if len(out) > 1<<20 || !strings.Contains(out, "`failure`: failed") || !strings.Contains(out, "runs are left out") {
		t.Errorf("want at most 1 MiB, the failed run and a word on the rest; got %d bytes that end in %q", len(out), out[len(out)-200:])
	}
}
