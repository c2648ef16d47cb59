package settings

import (
	"errors"
	"regexp"
	"strings"
)

// A dialect is one of the formats that have a key and a value on each line. A value
// that is kept stays as it was written, so its quotes and escapes need no reading.
type dialect struct {
	sections       bool   // [section], or git's [section "subsection"]
	separators     string // the first of these ends the key
	inlineComments bool   // a # or ; outside quotes starts a comment
	backslash      bool   // a backslash at the end of a line continues it
	indented       bool   // a line that is indented further continues the one before
}

func (d dialect) rewrite(text string, filter Filter) []byte {
	var out strings.Builder
	var prefix, header string
	for _, line := range d.entries(text) {
		if end := sectionEnd(line); d.sections && end > 0 {
			name, sub, _ := strings.Cut(strings.TrimSpace(line[1:end]), " ")
			prefix = strings.TrimSuffix(name+"."+Unquote(strings.TrimSpace(sub)), ".") + "."
			header, line = line[:end+1]+"\n", strings.TrimSpace(line[end+1:])
		}
		if line == "" {
			continue
		}
		key, value := line, ""
		if i := strings.IndexAny(line, d.separators); i >= 0 {
			key, value = strings.TrimSpace(line[:i]), strings.TrimLeft(line[i:], " \t")
			if strings.ContainsAny(value[:1], d.separators) {
				value = strings.TrimLeft(value[1:], " \t")
			}
		}
		if kept, keep := filter(prefix+key, value); keep {
			// A header can hold a credential too, so it comes only with a value that is kept.
			out.WriteString(header + strings.TrimSuffix(line, value) + kept + "\n")
			header = ""
		}
	}
	return []byte(out.String())
}

// sectionEnd returns the index of the bracket that ends a section's header, or 0 if line starts with none.
func sectionEnd(line string) int {
	if !strings.HasPrefix(line, "[") {
		return 0
	}
	return max(indexOutsideQuotes(line, "]"), 0)
}

// entries returns the lines without comments, each with those that continue it.
func (d dialect) entries(text string) (entries []string) {
	continued, lastIndent := false, 0
	for line := range strings.Lines(text) {
		line = strings.TrimRight(line, " \t\r\n")
		content := strings.TrimLeft(line, " \t")
		indent := len(line) - len(content)
		last := len(entries) - 1
		switch {
		case continued:
			entries[last] += "\n" + line
		case content == "" || content[0] == '#' || content[0] == ';':
			continue
		case d.indented && last >= 0 && indent > lastIndent && sectionEnd(entries[last]) == 0:
			entries[last] += "\n" + line
		default:
			entries, lastIndent, last = append(entries, content), indent, last+1
		}
		if i := indexOutsideQuotes(entries[last], "#;"); d.inlineComments && i >= 0 {
			entries[last] = strings.TrimRight(entries[last][:i], " \t")
		}
		backslashes := len(entries[last]) - len(strings.TrimRight(entries[last], `\`))
		continued = d.backslash && backslashes%2 == 1
	}
	return entries
}

func indexOutsideQuotes(text, chars string) int {
	quoted := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case !quoted && strings.IndexByte(chars, c) >= 0:
			return i
		}
	}
	return -1
}

// rewriteScript passes a program whole or not at all. Each line counts as a value: with the key "url"
// if it names a repository as Gradle's scripts do, and otherwise with its own text as the key.
func rewriteScript(text string, filter Filter) ([]byte, error) {
	repository := regexp.MustCompile(`(?i)^[^/*]*\b(\w*url|uri|maven)\b\W*(uri\W*)?['"]https?://`)
	for line := range strings.Lines(text) {
		kept, keep := filter(line, line)
		if !keep || kept != line {
			return nil, errors.New("it seems to hold a credential, which cannot be taken out of a script")
		}
		if repository.MatchString(line) {
			filter("url", line)
		}
	}
	return []byte(text), nil
}
