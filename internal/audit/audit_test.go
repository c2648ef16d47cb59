package audit

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func appendTo(path string) func() (*os.File, error) {
	return func() (*os.File, error) { return os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600) }
}

func logged(t *testing.T) (*Recorder, string) {
	path := filepath.Join(t.TempDir(), "log")
	r := must(New(Options{Open: appendTo(path)}))
	t.Cleanup(func() { _ = r.Close() })
	return r, path
}

func readLog(t *testing.T, path string) (lines []map[string]any) {
	t.Helper()
	for text := range strings.Lines(string(must(os.ReadFile(path)))) {
		var line map[string]any
		if err := json.Unmarshal([]byte(text), &line); err != nil {
			t.Fatalf("line %q: %v", text, err)
		}
		lines = append(lines, line)
	}
	return lines
}

func total(lines []map[string]any) (n int) {
	for _, line := range lines {
		count, _ := line["count"].(float64)
		n += max(int(count), 1)
	}
	return n
}

func refused(host string) Event { return Event{Event: DNS, Verdict: Deny, Host: host} }

func TestLines(t *testing.T) {
	for _, c := range []struct {
		event Event
		want  map[string]any
	}{
		{Event{Event: Exit}, map[string]any{"event": "exit", "exit_code": 0.0}},
		{Event{Event: Close}, map[string]any{"event": "close", "bytes_up": 0.0, "bytes_down": 0.0}},
		{
			Event{Event: Connect, Verdict: Allow, Host: "a.test", Addr: netip.MustParseAddr("2001:db8::1"), Port: 443, Proto: "tcp", Rule: "a.test"},
			map[string]any{"event": "connect", "verdict": "allow", "host": "a.test", "addr": "2001:db8::1", "port": 443.0, "proto": "tcp", "rule": "a.test"},
		},
		{Event{Event: HTTP, Path: "/v1?token=secret", Status: 200}, map[string]any{"event": "http", "path": "/v1", "status": 200.0}},
		{Event{Event: DNS, Host: "a\"\n\x1b\u202e\xff"}, map[string]any{"event": "dns", "host": `a"\x0a\x1b\u202e\xff`}},
	} {
		path := filepath.Join(t.TempDir(), "log")
		r := must(New(Options{Name: "agent", Open: appendTo(path)}))
		r.Record(c.event)
		got := readLog(t, path)[0] // before Close: nothing is buffered
		if _, err := time.Parse(time.RFC3339, fmt.Sprint(got["time"])); err != nil || len(fmt.Sprint(got["run"])) != 16 {
			t.Errorf("time and run of %v: %v", got, err)
		}
		maps.Copy(c.want, map[string]any{"v": 1.0, "name": "agent", "time": got["time"], "run": got["run"]})
		if err := r.Close(); err != nil || !maps.Equal(got, c.want) {
			t.Errorf("got %v, %v; want %v", got, err, c.want)
		}
	}
}

func TestManyRunsShareALog(t *testing.T) {
	const runs, each = 20, 200
	path := filepath.Join(t.TempDir(), "log")
	var wg sync.WaitGroup
	for range runs {
		wg.Go(func() {
			r := must(New(Options{Open: appendTo(path)}))
			defer r.Close()
			for range each {
				r.Record(Event{Event: HTTP, Path: strings.Repeat("x", 5000)})
			}
		})
	}
	wg.Wait()
	perRun := map[any]int{}
	for _, line := range readLog(t, path) {
		perRun[line["run"]]++
	}
	if counts := slices.Collect(maps.Values(perRun)); !slices.Equal(counts, slices.Repeat([]int{each}, runs)) {
		t.Errorf("lines per run: %v", counts)
	}
}

func TestFloodIsCountedInFull(t *testing.T) {
	const events = 50_000
	for _, verdict := range []string{Allow, Deny} {
		synctest.Test(t, func(t *testing.T) {
			r, path := logged(t)
			for i := range events {
				r.Record(Event{Event: DNS, Verdict: verdict, Host: fmt.Sprintf("n%d.test", i)})
			}
			time.Sleep(2 * firstSummaryAfter) // the summary does not wait for the exit
			lines := readLog(t, path)
			if total(lines) != events || len(lines) != floodBurst+maxSummaries+1 {
				t.Errorf("%s: %d lines account for %d events", verdict, len(lines), total(lines))
			}
		})
	}
}

func TestEndlessFloodCostsLittleDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, path := logged(t)
		const events = 3600 * 20
		for i := range events {
			r.Record(refused(fmt.Sprintf("n%d.test", i)))
			time.Sleep(time.Hour / events)
		}
		r.Record(Event{Event: Exit})
		lines := readLog(t, path)
		if total(lines) != events+1 || len(lines) > 4000 || lines[len(lines)-1]["event"] != Exit {
			t.Errorf("%d lines account for %d events, and end in %v", len(lines), total(lines), lines[len(lines)-1])
		}
	})
}

func TestPulsedFloodCostsLittleDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, path := logged(t)
		const pulses, each = 900, 2 * maxSummaries
		for i := range pulses * each {
			if r.Record(refused(fmt.Sprintf("n%d.test", i))); i%each == 0 {
				time.Sleep(time.Hour / pulses)
			}
		}
		r.Record(Event{Event: Exit})
		if lines := readLog(t, path); total(lines) != pulses*each+1 || len(lines) > 4000 {
			t.Errorf("%d lines account for %d events", len(lines), total(lines))
		}
	})
}

func TestFloodOfAllowedTrafficIsSummedUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, path := logged(t)
		const flows = trafficBurst
		for i := range flows {
			r.Record(Event{Event: Connect, Verdict: Allow, Host: "a.test", Port: 443})
			r.Record(Event{Event: HTTP, Verdict: Allow, Host: "a.test", Port: 443, Method: "GET", Path: "/" + strconv.Itoa(i), Status: 200})
			r.Record(Event{Event: Close, Host: "a.test", Port: 443, BytesUp: 3, BytesDown: 5})
		}
		r.Record(Event{Event: Connect, Verdict: Allow, Host: "signal.test", Port: 443})
		r.Record(Event{Event: Exit})
		lines := readLog(t, path)
		var up, down float64
		for _, line := range lines {
			if line["event"] == Close {
				up, down = up+line["bytes_up"].(float64), down+line["bytes_down"].(float64)
			}
			if line["count"] != nil && (line["host"] != "a.test" || line["path"] != nil) {
				t.Errorf("summary: %v", line)
			}
		}
		if total(lines) != 3*flows+2 || len(lines) > trafficBurst+10 || up != 3*flows || down != 5*flows {
			t.Errorf("%d lines account for %d events, %v bytes up and %v down", len(lines), total(lines), up, down)
		}
	})
}

func TestRoutineRefusalIsOnlyLogged(t *testing.T) {
	r, path := logged(t)
	r.Record(Event{Event: DNS, Verdict: Deny, Host: "1.2.0.192.in-addr.arpa", Routine: true})
	if lines := readLog(t, path); len(lines) != 1 || lines[0]["verdict"] != Deny || len(r.Blocked()) > 0 {
		t.Errorf("logged %v, blocked %v", lines, r.Blocked())
	}
}

func TestHammeringOneDestinationHidesNoOther(t *testing.T) {
	r, path := logged(t)
	for range 3 * floodBurst {
		r.Record(refused("noise.test"))
	}
	r.Record(refused("signal.test"))
	if !slices.ContainsFunc(readLog(t, path), func(l map[string]any) bool { return l["host"] == "signal.test" && l["count"] == nil }) {
		t.Error("the new destination got no line of its own")
	}
}

func TestFloodPastOneCapHidesNoOther(t *testing.T) {
	r, path := logged(t)
	const each = 3 * floodBurst
	reasons := []string{"too many lookups", "too many connections"}
	for _, reason := range reasons {
		for range each {
			r.Record(Event{Event: DNS, Verdict: Deny, Reason: reason})
		}
	}
	r.Record(Event{Event: Exit})
	for _, reason := range reasons {
		lines := slices.DeleteFunc(readLog(t, path), func(l map[string]any) bool { return l["reason"] != reason })
		if total(lines) != each {
			t.Errorf("the log gives %q for %d of %d refusals", reason, total(lines), each)
		}
	}
}

func TestRotation(t *testing.T) {
	for name, rotate := range map[string]func(string) error{
		"renamed":   func(path string) error { return os.Rename(path, path+".1") },
		"removed":   os.Remove,
		"truncated": func(path string) error { return os.Truncate(path, 0) },
	} {
		r, path := logged(t)
		r.Record(Event{Event: Start})
		if err := rotate(path); err != nil {
			t.Fatal(err)
		}
		r.Record(Event{Event: Exit})
		if lines := readLog(t, path); len(lines) != 1 || lines[0]["event"] != Exit {
			t.Errorf("%s: the new log holds %v", name, lines)
		}
	}
}

func TestLogThatCannotBeReopened(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	open := appendTo(path)
	r := must(New(Options{Open: func() (*os.File, error) { return open() }}))
	open = func() (*os.File, error) { return nil, syscall.EACCES }
	if err := os.Rename(path, path+".1"); err != nil {
		t.Fatal(err)
	}
	r.Record(Event{Event: Start})
	if len(r.Failed()) != 0 || len(readLog(t, path+".1")) != 1 {
		t.Fatal("the moved file should still be written")
	}
	if err := os.Remove(path + ".1"); err != nil {
		t.Fatal(err)
	}
	r.Record(Event{Event: Exit})
	if err := r.Close(); len(r.Failed()) != 1 || !errors.Is(err, syscall.EACCES) {
		t.Errorf("writing to a removed file: %v", err)
	}
}

func TestFullDiskFails(t *testing.T) {
	r := must(New(Options{Open: appendTo("/dev/full")}))
	r.Record(Event{Event: Start})
	r.Record(Event{Event: Exit})
	if len(r.Failed()) != 1 || !errors.Is(<-r.Failed(), syscall.ENOSPC) || r.Close() == nil {
		t.Error("the failure was not reported")
	}
}

func TestJournalEntry(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	if _, err := openJournal(path); err == nil {
		t.Error("opened a journal that is not there")
	}
	listen := func() *net.UnixConn { return must(net.ListenUnixgram("unixgram", &net.UnixAddr{Name: path})) }
	journald := listen()
	l := newLog(must(openJournal(path)), "1", "agent", make(chan error, 1))
	if err := errors.Join(journald.Close(), os.Remove(path)); err != nil {
		t.Fatal(err)
	}
	journald = listen() // restarted
	defer journald.Close()
	l.record(&Event{Event: DNS, Verdict: Deny, Host: "a\nPRIORITY=0"})
	if err := l.close(); err != nil {
		t.Fatal(err)
	}
	entry := make([]byte, 4096)
	got := strings.Split(string(entry[:must(journald.Read(entry))]), "\n")
	for _, want := range []string{
		"EGRESSBOX_NAME=agent", "EGRESSBOX_EVENT=dns", "EGRESSBOX_VERDICT=deny", "PRIORITY=4",
		`EGRESSBOX_HOST=a\x0aPRIORITY=0`, `MESSAGE=dns deny host=a\x0aPRIORITY=0`,
	} {
		if !slices.Contains(got, want) {
			t.Errorf("%q lacks %q", got, want)
		}
	}
}

func FuzzLine(f *testing.F) {
	for _, seed := range []string{"a.test", "\"\\", "\x1b[2J\n", "\u202e\u0085\U000e0041", "\xff\xc3", strings.Repeat("é", 400)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		escaped := Escape(text)
		if strings.ContainsFunc(escaped, func(r rune) bool { return !strconv.IsPrint(r) }) || Escape(escaped) != escaped {
			t.Fatalf("Escape(%q) = %q", text, escaped)
		}
		line := appendJSON(nil, (&Event{Event: DNS, Host: text}).appendFields(nil))
		var got struct{ Host string }
		if err := json.Unmarshal(line, &got); err != nil || got.Host != clip(text, maxName) || len(got.Host) > maxName+3 {
			t.Fatalf("%q: %v", line, err)
		}
	})
}
