package report

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/html"
)

var epoch = time.Date(2026, 1, 5, 9, 30, 0, 0, time.UTC)

// line returns a log's line at this second. fields are the JSON after "event".
func line(second int, run, kind, fields string) string {
	if fields != "" {
		fields = "," + fields
	}
	at := epoch.Add(time.Duration(second) * time.Second).Format(time.RFC3339)
	return fmt.Sprintf(`{"v":1,"time":%q,"run":%q,"event":%q%s}`+"\n", at, run, kind, fields)
}

func read(t *testing.T, logs ...string) *Summary {
	t.Helper()
	s := &Summary{}
	for _, log := range logs {
		if err := s.Read("log", strings.NewReader(log)); err != nil {
			t.Fatal(err)
		}
	}
	return s
}

func written(t *testing.T, s *Summary, name string) string {
	t.Helper()
	var out strings.Builder
	format, err := ParseFormat(name)
	if err == nil {
		err = s.Write(&out, format)
	}
	if err != nil {
		t.Fatal(err)
	}
	return out.String()
}

// shows ignores how wide the columns are.
func shows(t *testing.T, s *Summary, parts ...string) {
	t.Helper()
	text := written(t, s, "text")
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			t.Errorf("want %q in\n%.3000s", part, text)
		}
	}
}

const (
	api     = `"host":"api.internal","addr":"10.0.0.5","port":443,"proto":"tcp"`
	allowed = `"verdict":"allow",`
	denied  = `"verdict":"deny",`
)

func TestInterleavedRunsAcrossRotatedFiles(t *testing.T) {
	s := read(t,
		line(0, "a", "start", `"program":"make"`)+
			line(1, "b", "start", `"name":"work"`)+
			line(1, "a", "dns", allowed+`"host":"api.internal"`)+
			line(1, "a", "dns", allowed+`"host":"idle.test"`)+
			line(2, "a", "connect", allowed+api)+
			line(2, "b", "exec", `"process":1,"program":"pip"`)+
			line(3, "b", "connect", allowed+api)+
			line(3, "b", "dns", denied+`"host":"x.test","reason":"no rule allows it","fix":"--allow x.test"`),
		line(4, "a", "close", api+`,"bytes_up":100,"bytes_down":2048`)+
			line(5, "a", "connect", allowed+api+`,"count":9`)+
			line(5, "a", "close", api+`,"bytes_up":900,"bytes_down":1024,"count":9`)+
			line(5, "b", "dns", denied+`"host":"x.test","count":40`)+
			line(5, "b", "connect", denied+`"reason":"too many","count":7`)+
			line(5, "b", "dns", denied+`"host":"shrug.test","routine":true`)+
			line(6, "b", "done", `"process":1,"exit_code":2`)+
			line(6, "b", "invented", denied+api+`,"reason":"by a later version","novel":[1]`)+
			line(6, "b", "question", api+`,"question":1,"rule":"api.internal:443"`)+
			line(6, "b", "answer", api+`,"question":1,"answer":"once"`)+
			line(7, "a", "limit", `"limit":"timeout","reason":"time is up"`)+
			line(7, "a", "exit", `"exit_code":124`)+
			line(8, "c", "exit", `"exit_code":0`))
	shows(t, s,
		"3 runs 1 succeeded, 1 failed, 1 unfinished", "11 flows, 1000 B sent and 3.0 KiB received; 48 refusals, besides 1 routine one.",
		"api.internal:443 11 over 1000 B over 3.0 KiB",
		"Run make (a): timed out (exit 124) From 2026-01-05 09:30:00 UTC, for 7s.", "timeout 1 time is up",
		"RECEIVED api.internal:443 10 1000 B 3.0 KiB idle.test (lookup only) 0 - - Session work (b): no exit line",
		"x.test 41 no rule allows it --allow x.test", "(not named in the log) 7 too many", "The bytes of 1 flow are not in the log",
		"question 1 api.internal:443: once",
		"pip 1 2 4s", "invented 1 api.internal:443: deny: by a later version", "Run c: succeeded", "Its start is not in this report")
	if len(s.Warnings()) > 0 {
		t.Errorf("warnings: %q", s.Warnings())
	}
}

func TestLogsOfEachRelease(t *testing.T) {
	paths, _ := filepath.Glob("../../../e2e/compat/testdata/*/made/log.jsonl")
	if len(paths) == 0 {
		t.Fatal("no release's log was found")
	}
	for _, path := range paths {
		log, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		reverse := line(0, "old", "dns", denied+`"host":"1.0.0.10.in-addr.arpa"`)
		shows(t, read(t, string(log), reverse), "Run python3", "failed (exit 3)", "--allow www.site.test", "1 refusal, besides 1 routine one")
	}
}

func TestWhatIsNoEventIsSkippedAloud(t *testing.T) {
	start, exit := line(0, "a", "start", `"program":"sh"`), line(1, "a", "exit", `"exit_code":0`)
	for log, want := range map[string]string{
		start + strings.TrimSpace(exit):                               "",
		"\uFEFF" + strings.ReplaceAll(start+"\n"+exit, "\n", "\r\n"):  "",
		start + exit + start[:40]:                                     "log:3: skipped the last line, which is cut short",
		start + "hello\n{}\n" + exit:                                  "log:2: skipped a line that is no audit event (2 in all)",
		start + strings.Repeat(" ", 3*maxLine) + start + exit:         "log:2: skipped a line that is no audit event (1 in all)",
		start + exit + strings.Replace(exit, `"v":1`, `"v":2`, 1):     "log:3: skipped a line",
		start + exit + line(2, "a", "close", `"bytes_up":-100000000`): "log:3: skipped a line",
	} {
		s := read(t, log)
		shows(t, s, "1 run Run sh (a): succeeded")
		if got := strings.Join(s.Warnings(), "\n"); !strings.HasPrefix(got, want) || want == "" && got != "" {
			t.Errorf("%.200q warned %q, want %q", log, got, want)
		}
		for _, format := range []string{"markdown", "html", "json"} {
			if !strings.Contains(written(t, s, format), want) {
				t.Errorf("%s lacks the warning %q", format, want)
			}
		}
	}
	if err := new(Summary).Read("log.gz", strings.NewReader("\x1f\x8b\x08")); err == nil || !strings.Contains(err.Error(), "log.gz is no audit log") {
		t.Errorf("a file without events gave %v", err)
	}
	shows(t, read(t, ""), "0 runs")
}

// hostileLog has text in every field that a report shows, as no run would have escaped it.
func hostileLog(text string) string {
	quoted, _ := json.Marshal(text)
	var fields []string
	for _, key := range []string{"name", "program", "host", "proto", "method", "path", "rule", "limit", "reason", "fix"} {
		fields = append(fields, fmt.Sprintf("%q:%s", key, quoted))
	}
	all, log := strings.Join(fields, ","), ""
	for _, run := range []string{"a", "TEXT"} {
		for _, kind := range []string{"start", "exec", "dns", "connect", "http", "limit", "TEXT"} {
			log += line(0, run, kind, allowed+all) + line(1, run, kind, denied+all) + line(2, run, kind, `"verdict":"TEXT"`)
		}
	}
	return strings.ReplaceAll(log, `"TEXT"`, string(quoted))
}

const hostile = "\x1b[2J\u009b\u202e\r\n# EVIL `` ` \\| | ![EVIL](//x.test) @EVIL \"'></code></td><script>EVIL</script><img src=EVIL>\\"

func TestTextFromTheLogStaysText(t *testing.T) {
	s := read(t, hostileLog(hostile))
	for _, format := range FormatNames() {
		out := written(t, s, format)
		if strings.ContainsAny(out, "\x1b\u009b\u202e\r") || strings.Contains(out, "\n# EVIL") || !strings.Contains(out, "EVIL") {
			t.Errorf("%s has a control character, or lacks the text:\n%q", format, out)
		}
	}

	if !json.Valid([]byte(written(t, s, "json"))) || !json.Valid([]byte(written(t, read(t), "json"))) {
		t.Error("the JSON is not valid")
	}

	// A table is split at each | before its cells' code spans are read.
	for cell := range strings.FieldsFuncSeq(written(t, s, "markdown"), func(r rune) bool { return r == '|' || r == '\n' }) {
		if outside := regexp.MustCompile("`[^`]+`").ReplaceAllString(cell, ""); strings.Contains(outside, "EVIL") || strings.Contains(outside, "`") {
			t.Errorf("Markdown has the log's text outside a code span: %s", cell)
		}
	}

	if got, want := markup(t, written(t, s, "html")), markup(t, written(t, read(t, hostileLog("mild")), "html")); got != want {
		t.Errorf("the log's text changed the page's markup to\n%s\nfrom\n%s", got, want)
	}
}

// markup returns a page's elements and the names of their attributes. None may refer to anything outside the page.
func markup(t *testing.T, page string) (shape string) {
	root, err := html.Parse(strings.NewReader(page))
	if err != nil {
		t.Fatal(err)
	}
	for node := range root.Descendants() {
		if node.Type == html.ElementNode {
			shape += " <" + node.Data
		}
		for _, a := range node.Attr {
			shape += " " + a.Key
			if a.Key == "src" || a.Key == "href" && !strings.HasPrefix(a.Val, "#") {
				t.Errorf("the page refers to %s", a.Val)
			}
		}
	}
	if strings.Contains(page, "url(") || strings.Contains(page, "@import") || !strings.Contains(page, "default-src 'none'") {
		t.Error("the page may load something")
	}
	return shape
}

func TestTimelineShowsWhenFlowsWereOpen(t *testing.T) {
	s := read(t, line(0, "a", "start", "")+
		line(10, "a", "connect", allowed+api)+line(20, "a", "connect", allowed+api)+line(30, "a", "close", api)+line(40, "a", "close", api)+
		line(70, "a", "connect", allowed+api)+line(75, "a", "close", api)+line(100, "a", "exit", `"exit_code":0`))
	got := regexp.MustCompile(`left:[0-9.%]+;width:[0-9.%]+`).FindAllString(written(t, s, "html"), -1)
	if want := []string{"left:10.00%;width:30.00%", "left:70.00%;width:5.00%"}; !slices.Equal(got, want) {
		t.Errorf("the bars are %q, want %q", got, want)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(hostileLog(hostile)[:2000])
	f.Add(line(0, "a", "close", `"bytes_up":18446744073709551615,"count":2`) + line(0, "a", "exit", ""))
	f.Fuzz(func(t *testing.T, log string) {
		var s Summary
		_ = s.Read("log", strings.NewReader(log)) // it may be no log
		for _, format := range FormatNames() {
			if out := written(t, &s, format); strings.ContainsAny(out, "\x00\x1b\r\u202e") {
				t.Errorf("%s has a control character: %q", format, out)
			}
		}
	})
}
