package policy

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/pelletier/go-toml/v2"
)

func configFromTOML(data []byte) (*Config, error) {
	values, err := ParseFile("p.toml", data)
	cfg := &Config{}
	for _, v := range values {
		if v.Key == CommandKey {
			cfg.Command = append(cfg.Command, v.Text)
		} else if err := settingNamed(v.Key).Set(cfg, v.Text, samePath); err != nil {
			return nil, fmt.Errorf("%s: %w", v.Where(), err)
		}
	}
	return cfg, err
}

// asSaved returns text in each form in which editors save it.
func asSaved(text string) map[string][]byte {
	wide := func(order binary.AppendByteOrder, text string) (data []byte) {
		for _, unit := range utf16.Encode([]rune(text)) {
			data = order.AppendUint16(data, unit)
		}
		return data
	}
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	return map[string][]byte{
		"plain":            []byte(text),
		"no last newline":  []byte(strings.TrimSuffix(text, "\n")),
		"BOM and CRLF":     []byte("\uFEFF" + crlf),
		"CR":               []byte(strings.ReplaceAll(text, "\n", "\r")),
		"UTF-16LE":         wide(binary.LittleEndian, "\uFEFF"+crlf),
		"UTF-16BE":         wide(binary.BigEndian, "\uFEFF"+crlf),
		"UTF-16LE, no BOM": wide(binary.LittleEndian, crlf),
		"Latin-1 comment":  []byte(text + "# caf\xe9\n"),
	}
}

func valueLines(values []Value) (lines []string) {
	for _, v := range values {
		lines = append(lines, fmt.Sprintf("%d %s %s", v.Line, v.Key, v.Text))
	}
	return lines
}

const samplePolicyFile = `# ours
allow = [
  "bücher.test",  # why

  'db:1,2',
]
deny = "b.test"
timeout = 30
memory = 1_048_576
cpus = 0.5
quiet = true
command = ["sleep", 5, ""]
`

func TestPolicyFileAsSaved(t *testing.T) {
	want := []string{
		"3 allow bücher.test", "5 allow db:1,2", "7 deny b.test", "8 timeout 30", "9 memory 1048576", "10 cpus 0.5",
		"11 quiet true", "12 command sleep", "12 command 5", "12 command ",
	}
	for form, data := range asSaved(samplePolicyFile) {
		if values, err := ParseFile("p.toml", data); err != nil || !slices.Equal(valueLines(values), want) {
			t.Errorf("%s: %q, %v", form, valueLines(values), err)
		}
	}
}

func TestPolicyFileErrorsNameTheLine(t *testing.T) {
	for text, want := range map[string]string{
		"\nalow = ['a.test']":              `:2: unknown key "alow"; did you mean allow?`,
		"cpu_time = 1":                     "did you mean cpu-time?",
		"Memory = '1G'":                    "did you mean memory?",
		"zzzzzz = []":                      `:1: unknown key "zzzzzz"`,
		"\n\n[network]\nallow = []":        ":3: a policy file has no sections",
		"allow = []\nallow = []":           ":2: allow is set on line 1 already",
		"allow = [\n'a.test',\n'*.com']":   `:3: allow: rule "*.com"`,
		"allow = [\n'a.test',\n'']":        ":3: allow: the value is empty",
		"allow = true":                     ":1: allow takes text in quotes",
		"allow = [['a.test']]":             ":1: allow takes text in quotes",
		"scratch = false":                  ":1: scratch takes text in quotes",
		"\nmemory = ['1G']":                ":2: memory takes one value",
		"\nmemory = 256":                   ":2: memory: \"256\" is only 256 bytes",
		"command = 'python3 x.py'":         ":1: command is not split",
		"pids = 1\n\nmemory = 256M\n\n\n":  ":3: not valid TOML",
		"pids = 1\nallow = [\n'a.test',\n": ":3: not valid TOML",
		"pids = 1\nallow = [“a.test”]\n":   "straight quotes",
		"{\"allow\": [\"a.test\"]}":        ":1: this is JSON",
		"[\"a.test\"]":                     ":1: this is JSON",
		"a.test\nb.test\n":                 "--allow-file",
		"ro = 'caf\xe9'":                   ":1: ro holds bytes that are not UTF-8",
		"\x7fELF\x00\x00":                  "not plain text",
	} {
		if _, err := configFromTOML([]byte(text)); err == nil || !strings.HasPrefix(err.Error(), "p.toml:") || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v; want %q", text, err, want)
		}
	}
}

func TestListAsSaved(t *testing.T) {
	const list = "# ours\n\n  WWW.site.test \nhttps://API.internal/  # the API\n\u00a0bücher.test\u200b\n" +
		"- a.test\n\"b.test:1,2\",\n; old\n// older\nc.test# why\nGET,HEAD\thttps://d.test/v1/* // docs\n,,\n"
	want := []string{
		"3 allow WWW.site.test", "4 allow https://API.internal/", "5 allow bücher.test", "6 allow a.test",
		"7 allow b.test:1,2", "10 allow c.test", "11 allow GET,HEAD https://d.test/v1/*",
	}
	for form, data := range asSaved(list) {
		if values, err := ParseList("list", data); err != nil || !slices.Equal(valueLines(values), want) {
			t.Errorf("%s: %q, %v", form, valueLines(values), err)
		}
	}
}

func TestAmbiguousListLineIsRefused(t *testing.T) {
	for _, line := range []string{
		"a.test b.test", "a.test, b.test", "a.test,b.test", "a.test 22", "a.test :22", "0.0.0.0 ads.test", "* a.test", "* .a.test",
		"-a.test", "!a.test", "..a.test", ".com", ".*", "a.test#:22", "a.test;22", "https://a.test/#/admin", "a.test/path", "caf\xe9.test", "\"a.test",
		"a.test:443 b.test", "a.test:80, 443", "a.test,b.test:443", "a.test:443 https://b.test:443/x", ".a.test .b.test", "a.test:443 the API",
	} {
		values, err := ParseList("list", []byte("ok.test\n"+line+"\n"))
		for _, v := range values {
			if refused := settingNamed("allow").Set(&Config{}, v.Text, samePath); refused != nil {
				err = fmt.Errorf("%s: %w", v.Where(), refused)
			}
		}
		if err == nil || !strings.HasPrefix(err.Error(), "list:2: ") {
			t.Errorf("%q: %q, %v", line, valueLines(values), err)
		}
	}
}

// What we accept, we write as TOML that a full decoder accepts, and that means the same.
func FuzzPolicyFile(f *testing.F) {
	for _, data := range asSaved(samplePolicyFile + "ro = [\"a\\\"\\n\\U0001F600:/b\"]\n") {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		cfg, err := configFromTOML(data)
		if err != nil || cfg.Timeout > 1<<52 || cfg.CPUTime > 1<<52 { // nanoseconds outgrow a float64
			return
		}
		written := FormatFile(cfg, samePath)
		if err := toml.Unmarshal([]byte(written), &map[string]any{}); err != nil {
			t.Fatalf("%q: %v", written, err)
		}
		if again, err := configFromTOML([]byte(written)); err != nil || FormatFile(again, samePath) != written {
			t.Fatalf("%q: %v", written, err)
		}
	})
}

// Each word of a rule stands on its line, but for the * of a leading dot: cleaning only ever strips.
func FuzzList(f *testing.F) {
	for _, data := range asSaved("a.test # b\n- 'c.test',\nGET https://d.test/*\n.e.test\nallowed-endpoints: f:1 g:2,h:3\n") {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		values, _ := ParseList("list", data)
		text, _ := decodeText(data)
		lines := strings.Split(text, "\n")
		for _, v := range values {
			line := lines[v.Line-1]
			for word := range strings.FieldsSeq(v.Text) {
				if strings.HasPrefix(word, "*.") {
					word = word[1:]
				}
				if !strings.Contains(line, word) || strings.HasPrefix(strings.TrimSpace(line), "#") {
					t.Fatalf("line %q gave %q", line, v.Text)
				}
			}
		}
	})
}
