package audit

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
)

func told(t *testing.T, quiet bool, act func(*Recorder)) (lines []string) {
	t.Helper()
	r := must(New(Options{Quiet: quiet, Notify: func(line string) { lines = append(lines, line) }}))
	act(r)
	if err := r.Close(); err != nil {
		t.Fatal(err)
	}
	return lines
}

func TestEachDestinationIsToldOnce(t *testing.T) {
	act := func(r *Recorder) {
		for range 2 {
			r.Record(Event{Event: Connect, Verdict: Deny, Host: "a.test", Port: 22, Proto: "tcp", Reason: "no rule allows it", Fix: "--allow a.test:22"})
			r.Record(Event{Event: Connect, Verdict: Deny, Addr: netip.MustParseAddr("2001:db8::1"), Port: 53, Proto: "udp", Reason: "denied", Rule: "*"})
			r.Record(Event{Event: HTTP, Verdict: Deny, Host: "a.test", Port: 443, Method: "PUT", Path: "/\x1b?key"})
			r.Record(Event{Event: Connect, Verdict: Allow, Host: "b.test"})
			r.Notice("dial", "no answer\n")
			r.Record(Event{Event: Limit, Limit: "memory", Reason: "out of memory"})
		}
		r.Record(Event{Event: Close})
		r.Traffic(3, 4)
		if got, want := r.Blocked(), []string{"a.test:22", "udp://[2001:db8::1]:53", `PUT a.test:443/\x1b`}; !slices.Equal(got, want) {
			t.Errorf("Blocked() = %q", got)
		}
		if got := r.Stats(); got != (Stats{Flows: 2, OpenFlows: 1, BytesUp: 3, BytesDown: 4, Refusals: 6}) {
			t.Errorf("Stats() = %+v", got)
		}
	}
	want := []string{
		"blocked a.test:22: no rule allows it; to allow it: --allow a.test:22",
		"blocked udp://[2001:db8::1]:53: denied (rule *)",
		`blocked PUT a.test:443/\x1b`,
		`no answer\x0a`,
		"out of memory",
	}
	if got := told(t, false, act); !slices.Equal(got, want) {
		t.Errorf("told %q", got)
	}
	if got := told(t, true, act); !slices.Equal(got, []string{"out of memory"}) {
		t.Errorf("told %q when quiet", got)
	}
}

func TestFloodOnStderr(t *testing.T) {
	lines := told(t, false, func(r *Recorder) {
		for i := range 10_000 {
			r.Record(refused(fmt.Sprintf("n%d.test", i)))
		}
		r.Record(Event{Event: Limit, Limit: "timeout", Reason: "timed out"})
		if len(r.Blocked()) != maxDestinations {
			t.Errorf("%d destinations kept", len(r.Blocked()))
		}
	})
	if len(lines) != noticeBurst+3 || lines[noticeBurst+1] != "timed out" || !strings.HasPrefix(lines[noticeBurst+2], "9950 more") {
		t.Errorf("%d lines, ending in %q", len(lines), lines[len(lines)-3:])
	}
}

// In the bubble, a Record or Close that waited for Notify would be a deadlock.
func TestBlockedStderrStallsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unblock := make(chan struct{})
		defer close(unblock)
		r := must(New(Options{Notify: func(string) { <-unblock }}))
		for i := range 1000 {
			r.Record(refused(fmt.Sprint(i)))
			r.Record(Event{Event: Limit, Reason: fmt.Sprint(i)})
		}
		if err := r.Close(); err != nil || r.Stats().Refusals != 1000 {
			t.Errorf("%+v, %v", r.Stats(), err)
		}
	})
}

func TestRecordWithoutALogAllocatesNothing(t *testing.T) {
	r := must(New(Options{}))
	if n := testing.AllocsPerRun(100, func() { r.Record(Event{Event: Connect, Verdict: Allow, Host: "a.test"}) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
