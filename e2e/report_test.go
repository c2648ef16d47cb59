package e2e

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

func TestReportOfRealRuns(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	withRuntimeDir(b)
	s := startSession(t, b, "--audit log --allow api.internal:80")
	s.sh(box.Curl + "-o /dev/null api.internal/bytes/100000").Prints("")
	b.Sh("--audit log --timeout 200ms", "sleep 100").Exits(124)
	s.sh(box.Curl + "api.internal:8080").Exits(7)
	b.Run("stop", s.name).Prints("")

	for _, format := range []string{"text", "markdown", "html"} {
		b.Run("report", "log", "--format", format).Exits(0).Silent().
			Shows("2 runs", s.name, "timed out (exit 124)", "api.internal:80", "97.8 KiB", "--allow api.internal:8080")
	}
	var report struct {
		Runs []struct {
			Name, Outcome string
			Flows         int
			BytesDown     int `json:"bytes_down"`
			Refusals      struct{ Rows []struct{ Fix string } }
		}
	}
	r := b.Outside(box.Binary() + " report --format json - <log")
	if err := json.Unmarshal([]byte(r.Stdout), &report); err != nil || len(report.Runs) != 2 {
		t.Fatalf("want two runs: %v\n%s", err, r)
	}
	if session := report.Runs[0]; session.Name != s.name || session.Flows != 1 || session.BytesDown < 100000 ||
		len(session.Refusals.Rows) != 1 || session.Refusals.Rows[0].Fix != "--allow api.internal:8080" || report.Runs[1].Outcome != "timed out" {
		t.Errorf("wrong figures\n%s", r)
	}

	b.Outside("head -c -9 log >cut")
	b.Run("report", "cut").Exits(0).Shows("no exit line").Says("cut:", "cut short")
	b.Outside(box.Binary()+" --audit - -- echo hello | "+box.Binary()+" report -").Shows("Run echo", "succeeded")
}

func TestReportHasOneRowForEachQuestion(t *testing.T) {
	s := startAsking(t, box.New(t), "")
	s.answered(box.Curl+"a.site.test/ping", "a.site.test:80", "session").Prints("pong\n")
	s.answered(box.Curl+"b.site.test/ping", "b.site.test:80", "refuse").Exits(7)
	s.answered(box.Curl+"b.site.test/ping", "b.site.test:80", "deny").Exits(7).Says("blocked b.site.test:80: denied by rule b.site.test:80\n")
	s.sh("getent hosts idle.site.test").Exits(0)
	s.Run("stop", s.name).Exits(0)

	r := s.Run("report", "log").Exits(0).Shows("a.site.test:80: session", "b.site.test:80: refuse", "idle.site.test: not looked up")
	for text, want := range map[string]int{" question ": 3, " answer  ": 0, "allow-added": 0, "not looked up": 1, "--allow b.site.test": 0} {
		if got := strings.Count(r.Stdout, text); got != want {
			t.Errorf("%q is there %d times, want %d\n%s", text, got, want, r)
		}
	}
}

func TestReportReadsAFileOnce(t *testing.T) {
	b := box.New(t)
	b.Sh("--audit log", "getent hosts forbidden.test").Exits(2)
	b.Outside("ln -s log link")
	b.Run("report", "log", "log", "link").Prints(b.Run("report", "log").Shows("forbidden.test").Stdout)
}

func TestReportMisuse(t *testing.T) {
	b := box.New(t)
	b.Write("notes", "hello\n")
	b.Run("report").Misuse("needs a log")
	b.Run("report", "absent").Misuse("absent", "no such file")
	b.Run("report", ".").Misuse("is a directory")
	b.Run("report", "notes").Misuse("notes is no audit log")
	b.Run("report", "--format", "pdf", "notes").Misuse("pdf", "markdown")
}

func TestProgramRecipeForACIJob(t *testing.T) {
	b := box.New(t)
	b.Need("node", "npm", "curl")
	b.Write("ci.env", "API_URL=https://api.internal/ping\n")
	for _, c := range []struct {
		test   string
		status int
		want   string
	}{
		{box.Curl + "-o result $API_URL", 0, "succeeded"},
		{box.Curl + "$API_URL; " + shrugOff, 123, "`--allow forbidden.test`"},
		{box.Curl + "$API_URL; exit 1", 1, "failed (exit 1)"},
	} {
		b.Write("package.json", `{"scripts": {"test": "`+c.test+`"}}`)
		temp := b.Mkdir(b.Home + "/job" + strconv.Itoa(c.status))
		job := b.With("RUNNER_TEMP="+temp, "GITHUB_STEP_SUMMARY="+temp+"/summary")
		startRecipe(t, job, "recipes.md", "A CI job").Finish().Exits(c.status)
		b.Outside("cat "+temp+"/summary").Shows(c.want, "| `api.internal:443` | 1 |")
	}
	b.Outside("cat result").Prints("pong\n")
}
