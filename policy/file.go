package policy

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/egressbox/egressbox/internal/tomltext"
)

// CommandKey is the one key of a policy file that is not a flag. Its Values are the command's words.
const CommandKey = "command"

// ParseFile reads a TOML policy file into the Values of its keys, in order.
// Setting.Set parses their text. Errors start with name:line.
func ParseFile(name string, data []byte) ([]Value, error) {
	text, err := decodeText(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if startsJSON(text) {
		return nil, fmt.Errorf(`%s:1: this is JSON, and a policy file is TOML; write key = "text" or key = ["one", "two"]`, name)
	}
	if offset, err := checkStructure(text); err != nil {
		return nil, fmt.Errorf("%s:%d: %w", name, 1+strings.Count(text[:offset], "\n"), err)
	}
	f := policyFile{name: name, settings: Settings(), line: 1, keyLines: map[string]int{}}
	f.parser.Reset([]byte(text))
	for err == nil && f.parser.NextExpression() {
		err = f.expression(f.parser.Expression())
	}
	if err == nil && f.parser.Error() != nil {
		err = f.syntaxError(f.parser.Error())
	}
	if err != nil {
		return nil, fmt.Errorf("%s:%d: %w", name, f.line, err)
	}
	return f.values, nil
}

// A policyFile walks go-toml's syntax tree. The tree's package is called unstable,
// but the stable decoder cannot take its place:
//
//   - It tells a position only in an error. check and why show the file and line of
//     each good rule, and a value may be refused long after it was read.
//   - A map loses the order of the keys, which is the order of the rules, and the
//     spelling of a number in a command: 1.10 would become 1.1.
//   - A struct matches keys in any case, so Allow would silently replace allow.
type policyFile struct {
	name     string
	settings []Setting
	parser   unstable.Parser
	offset   int // how far lines have been counted
	line     int
	keyLines map[string]int
	values   []Value
}

func (f *policyFile) moveTo(offset int) {
	if offset > f.offset {
		f.line += bytes.Count(f.parser.Data()[f.offset:offset], []byte("\n"))
		f.offset = offset
	}
}

func (f *policyFile) expression(node *unstable.Node) error {
	var parts []string
	for part := node.Key(); part.Next(); {
		f.moveTo(int(part.Node().Raw.Offset))
		parts = append(parts, string(part.Node().Data))
	}
	key := strings.Join(parts, ".")
	if node.Kind != unstable.KeyValue {
		return fmt.Errorf("a policy file has no sections; remove the line [%.100s], and keep its keys at the top level", key)
	}
	i := slices.IndexFunc(f.settings, func(s Setting) bool { return s.Key == key })
	if i < 0 && key != CommandKey {
		nearest, near := NearestKey(parts[len(parts)-1], CommandKey)
		if near {
			return fmt.Errorf("unknown key %.100q; did you mean %s?", key, nearest)
		}
		return fmt.Errorf("unknown key %.100q; the keys are the flags in egressbox --help, and the nearest is %s", key, nearest)
	}
	if first := f.keyLines[key]; first != 0 {
		return fmt.Errorf("%s is set on line %d already; merge the two", key, first)
	}
	f.keyLines[key] = f.line

	value := node.Value()
	setting := Setting{Key: CommandKey, List: true}
	if i >= 0 {
		setting = f.settings[i]
	}
	if value.Kind != unstable.Array {
		if key == CommandKey && bytes.ContainsAny(value.Data, " \t\n") {
			return errors.New(`command is not split into words; write it like ["python3", "x.py"] or ["sh", "-c", "..."]`)
		}
		return f.scalar(&setting, value)
	}
	if !setting.List {
		return fmt.Errorf("%s takes one value, not a list; remove the brackets", key)
	}
	for item := value.Children(); item.Next(); {
		if err := f.scalar(&setting, item.Node()); err != nil {
			return err
		}
	}
	return nil
}

func (f *policyFile) scalar(setting *Setting, node *unstable.Node) error {
	key := setting.Key
	f.moveTo(int(node.Raw.Offset))
	if len(node.Data) > maxValue {
		return fmt.Errorf("%s has a value of more than %v; check its quotes", key, Size(maxValue))
	}
	text := string(node.Data)
	isNumber := node.Kind == unstable.Integer || node.Kind == unstable.Float
	switch {
	case strings.Contains(text, undecodable):
		return fmt.Errorf("%s %s", key, notUnicode)
	case node.Kind == unstable.String:
	case node.Kind == unstable.Bool && setting.Kind == KindSwitch:
	case isNumber && key == CommandKey: // the word is kept as it was written
	case isNumber && (setting.Kind == KindNumber || setting.Kind == KindAmount):
		text = strings.TrimPrefix(strings.ReplaceAll(text, "_", ""), "+")
	default:
		return fmt.Errorf("%s takes text in quotes, not a TOML %s", key, strings.ToLower(node.Kind.String()))
	}
	f.values = append(f.values, Value{Key: key, Text: text, File: f.name, Line: f.line})
	return nil
}

func (f *policyFile) syntaxError(err error) error {
	data := f.parser.Data()
	offset := len(data)
	var at *unstable.ParserError
	if errors.As(err, &at) {
		// Highlight is a slice of data, so their capacities end at the same place.
		offset = min(max(cap(data)-cap(at.Highlight), 0), offset)
	}
	f.moveTo(min(offset, len(bytes.TrimRight(data, "\n"))))
	hint := `write key = "text" or key = ["one", "two"]`
	line, _, _ := strings.Cut(string(data[bytes.LastIndexByte(data[:f.offset], '\n')+1:]), "\n")
	switch {
	case strings.ContainsAny(line, "“”‘’"):
		return errors.New("not valid TOML; use straight quotes in place of the curly ones")
	case strings.HasPrefix(line, "```"):
		return errors.New("not valid TOML; remove the Markdown fence")
	case strings.Contains(line, "\u00a0"):
		return errors.New("not valid TOML; replace the non-breaking spaces on this line with plain ones")
	case len(f.keyLines) == 0 && !strings.Contains(line, "="):
		hint += ", or give a plain list of rules to --allow-file"
	}
	return fmt.Errorf("not valid TOML (%w); %s", err, hint)
}

// FormatFile is the reverse of ParseFile and Setting.Set: it writes c's settings as TOML.
func FormatFile(c *Config, locate Locate) string {
	var out strings.Builder
	if len(c.Command) > 0 {
		fmt.Fprintf(&out, "%s = [%s]\n", CommandKey, strings.Join(tomltext.QuoteAll(c.Command), ", "))
	}
	for _, s := range Settings() {
		texts := s.Get(c, locate)
		switch {
		case len(texts) == 0:
		case s.List:
			fmt.Fprintf(&out, "%s = [\n  %s,\n]\n", s.Key, strings.Join(tomltext.QuoteAll(texts), ",\n  "))
		case s.Kind == KindSwitch || s.Kind == KindNumber:
			fmt.Fprintf(&out, "%s = %s\n", s.Key, texts[0])
		default:
			fmt.Fprintf(&out, "%s = %s\n", s.Key, tomltext.Quote(texts[0]))
		}
	}
	return out.String()
}
