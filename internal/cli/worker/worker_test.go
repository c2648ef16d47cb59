package worker

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

func TestParseRequest(t *testing.T) {
	for line, want := range map[string]task{
		`{"code": ""}`: {language: "python"},
		`{"code": "x", "language": "bash", "timeout": 1.5}` + "\r\n":   {"x", "bash", 1500 * time.Millisecond},
		`{"code": "x", "language": null, "timeout": null, "id": null}`: {"x", "python", 0},
		`{"code": "x", "timeout": 1e300}`:                              {"x", "python", 0},
		`{"code": "x", "timeout": 1e-300}`:                             {"x", "python", 1},
	} {
		if got, err := parseRequest([]byte(line)); err != nil || got.task != want {
			t.Errorf("%s: got %+v, %v; want %+v", line, got.task, err, want)
		}
	}
}

func TestParseRequestNamesTheCause(t *testing.T) {
	for line, want := range map[string]string{
		"\n":                                "not a JSON object",
		`["code"]`:                          "not a JSON object",
		`null`:                              "not a JSON object",
		`{"code": "x"} {"code": "y"}`:       "not a JSON object",
		"{\"code\": \"\xff\"}":              "not UTF-8",
		`{}`:                                `no "code"`,
		`{"code": null}`:                    `no "code"`,
		`{"code": 1}`:                       `no "code"`,
		`{"Code": "x"}`:                     `unknown field "Code"`,
		`{"code": "x", "allow": ["*:443"]}`: `unknown field "allow"`,
		`{"code": "x", "scratch": "/"}`:     `unknown field "scratch"`,
		`{"code": "x", "code": "y"}`:        `"code" twice`,
		`{"code": "x", "language": "perl"}`: `"language" is "perl"`,
		`{"code": "x", "timeout": 0}`:       `"timeout" is 0`,
		`{"code": "x", "timeout": -1}`:      `"timeout" is -1`,
		`{"code": "x", "timeout": "1s"}`:    `"timeout" is "1s"`,
	} {
		if _, err := parseRequest([]byte(line)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v; want %s", line, err, want)
		}
	}
}

func TestReadLineDropsOnlyTheLongOne(t *testing.T) {
	full := strings.Repeat("x", maxRequest) + "\n"
	r := bufio.NewReader(strings.NewReader(full + "x" + full + "last"))
	for i, want := range []struct {
		line string
		err  error
	}{{full, nil}, {"", errTooLong}, {"last", nil}, {"", io.EOF}} {
		if line, err := readLine(r); string(line) != want.line || !errors.Is(err, want.err) {
			t.Errorf("line %d: got %d bytes, %v; want %d, %v", i, len(line), err, len(want.line), want.err)
		}
	}
}

func TestOutputIsCutBetweenCharacters(t *testing.T) {
	if data, cut := readCapped(strings.NewReader(strings.Repeat("x", maxOutput))); len(data) != maxOutput || cut {
		t.Errorf("output that just fits: kept %d, truncated %v", len(data), cut)
	}
	for lead := range utf8.UTFMax {
		data, cut := readCapped(strings.NewReader("xxx"[:lead] + strings.Repeat("😀", maxOutput/2)))
		if !cut || !utf8.Valid(data) || len(data) <= maxOutput-utf8.UTFMax {
			t.Errorf("lead %d: kept %d, truncated %v, valid %v", lead, len(data), cut, utf8.Valid(data))
		}
	}
}

func TestChooseScratch(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	home := dir + "/users/ann"
	if err := errors.Join(os.MkdirAll(home, 0o700), os.Symlink(home, dir+"/link")); err != nil {
		t.Fatal(err)
	}
	t.Setenv("HOME", home)
	t.Chdir(dir)
	for _, c := range []struct{ requested, operators, want, refusal string }{
		{requested: "job", want: dir + "/job"},
		{requested: dir + "/a:/etc", want: dir + "/a:/etc"},
		{requested: home + "/job", want: home + "/job"},
		{requested: home + "/.cache/job", want: home + "/.cache/job"},
		{operators: "jobs", want: dir + "/jobs"},
		{operators: "jobs", requested: dir + "/jobs/1", want: dir + "/jobs/1"},
		{operators: "jobs", requested: dir + "/jobs/../other", refusal: "outside"},
		{operators: "jobs", requested: dir + "/jobs2", refusal: "outside"},
		{requested: "/", refusal: "home"},
		{requested: home, refusal: "home"},
		{requested: "users", refusal: "home"},
		{requested: home + "/.ssh", refusal: "dot files"},
		{requested: "/tmp", refusal: "shared"},
		{requested: "/etc/new", refusal: "system"},
		{requested: "/run/user/1000", refusal: "system"},
		{operators: "/run/jobs", requested: "/run/jobs/1", want: "/run/jobs/1"},
		{requested: "~/job", refusal: "not expanded"},
		{requested: "link", refusal: "symlink"},
		{requested: "link/job", refusal: "symlink"},
	} {
		got, err := chooseScratch(c.requested, c.operators)
		if got != c.want || (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func TestARefusalHasEveryFieldOfAReply(t *testing.T) {
	cause := errors.New("busy")
	for want, refusal := range map[string]any{
		`{"stdout":"","stderr":"egressbox: busy\n","returncode":125,"id":null,"timed_out":false,"truncated":false,"blocked":[]}`: Refusal(cause),
		`{"output":"","error":"egressbox: busy\n","code":125}`:                                                                   SecuredRefusal(cause),
	} {
		if got, err := json.Marshal(refusal); string(got) != want {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
}

func FuzzRequest(f *testing.F) {
	for _, seed := range []string{
		`{"code": "print(1)", "language": "sh", "id": [1, {"a": null}], "timeout": 0.5}`,
		"{\n\"code\": \"\\ud800\",\n\"scratch\": \"/tmp/x\"\n}", `{"id": 1, "id": 2}`, `1e999`, "\xff",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		req, err := parseRequest(data)
		line, encodeErr := json.Marshal(newReply(req.id, outcome{}, err))
		if encodeErr != nil || !utf8.Valid(line) || slices.Contains(line, '\n') {
			t.Fatalf("the reply is not one line of JSON: %q, %v", line, encodeErr)
		}
		var plain struct{ Code, Scratch string }
		plainErr := json.Unmarshal(data, &plain)
		if err == nil && (plainErr != nil || plain.Code != req.code || req.timeout < 0) {
			t.Fatalf("accepted as %+v; encoding/json reads %+v, %v", req.task, plain, plainErr)
		}
		if code, scratch, err := parseSecured(data); err == nil && (plainErr != nil || plain.Code != code || plain.Scratch != scratch) {
			t.Fatalf("accepted as %q, %q; encoding/json reads %+v, %v", code, scratch, plain, plainErr)
		}
	})
}
