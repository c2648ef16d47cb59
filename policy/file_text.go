package policy

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// A Value is the text given for a setting, and where.
type Value struct {
	Key, Text string
	File      string // empty for a flag
	Line      int
}

// Where returns "file:line: key", or "--key" for a flag.
func (v Value) Where() string {
	if v.File == "" {
		return "--" + v.Key
	}
	return fmt.Sprintf("%s:%d: %s", v.File, v.Line, v.Key)
}

// undecodable stands for bytes that are not valid in a file's encoding. It is
// harmless in a comment, and an error in a value.
const undecodable = "\uFFFD"

const notUnicode = "holds bytes that are not UTF-8 or UTF-16; save the file as UTF-8"

// decodeText turns a file as editors save it into UTF-8 with \n line ends.
func decodeText(data []byte) (string, error) {
	var order binary.ByteOrder
	switch {
	case len(data) < 2:
	case bytes.HasPrefix(data, []byte("\xff\xfe")), data[0] != 0 && data[1] == 0:
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte("\xfe\xff")), data[0] == 0 && data[1] != 0:
		order = binary.BigEndian
	}
	text := string(data)
	if !utf8.Valid(data) {
		text = strings.ToValidUTF8(text, undecodable)
	}
	if order != nil {
		if len(data)%2 != 0 {
			return "", errors.New("it starts as UTF-16 but ends in half a character; save it as UTF-8")
		}
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		text = string(utf16.Decode(units))
	}
	if strings.Contains(text, "\x00") {
		return "", errors.New("it is not plain text, or mixes encodings; save it as UTF-8")
	}
	// Files joined with cat have a byte order mark at the start of each part.
	text = strings.TrimPrefix(text, "\uFEFF")
	for _, end := range []string{"\r\r\n", "\r\n", "\r"} {
		text = strings.ReplaceAll(text, end, "\n")
	}
	if strings.Contains(text, "\uFEFF") { // a quick search, unlike one that stops at each line
		text = strings.ReplaceAll(text, "\n\uFEFF", "\n")
	}
	return strings.TrimSuffix(text, "\x1a"), nil // DOS's end-of-file mark
}

// startsJSON reports whether text opens a JSON object, or an array of strings or objects.
func startsJSON(text string) bool {
	text = strings.TrimSpace(text)
	inner, isArray := strings.CutPrefix(text, "[")
	inner = strings.TrimSpace(inner)
	return strings.HasPrefix(text, "{") || isArray && (inner == "" || strings.ContainsAny(inner[:1], `"{]`))
}
