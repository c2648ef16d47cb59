package intercept

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"html"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

const (
	// maskByte overwrites a secret byte for byte, so that every length and frame stays true.
	maskByte = '*'
	// minEncoded keeps the base64 of a tiny secret from matching everywhere.
	minEncoded = 6
)

// forms are the byte strings that the command must not see.
type forms [][]byte

// with adds a value, as it is and as servers commonly encode what they echo.
func (f forms) with(value string) forms {
	quoted, _ := json.Marshal(value) // a string always encodes
	inJSON := string(quoted[1 : len(quoted)-1])
	spellings := []string{
		value, inJSON, strings.ReplaceAll(inJSON, "/", `\/`),
		strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(value),
		url.QueryEscape(value), url.PathEscape(value), html.EscapeString(value),
	}
	for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
		// The value may start at any of three offsets in a group of bytes. Keep
		// the characters that depend on the value alone.
		for offset := range 3 {
			text := encoding.EncodeToString(append(make([]byte, offset), value...))
			if from, to := (8*offset+5)/6, 8*(offset+len(value))/6; to-from >= minEncoded {
				spellings = append(spellings, text[from:to])
			}
		}
	}
	for _, spelling := range spellings {
		if !slices.ContainsFunc(f, func(form []byte) bool { return string(form) == spelling }) {
			f = append(f, []byte(spelling))
		}
	}
	return f
}

// mask overwrites in dst each form that occurs in src, which is as long. They
// are apart so that masking one form cannot hide another that overlaps it.
func (f forms) mask(dst, src []byte) {
	for _, form := range f {
		for at := 0; ; at++ {
			next := bytes.Index(src[at:], form)
			if next < 0 {
				break
			}
			at += next
			for n := range form {
				dst[at+n] = maskByte
			}
		}
	}
}

func (f forms) maskText(text string) string {
	masked := []byte(text)
	f.mask(masked, []byte(text))
	return string(masked)
}

func (f forms) maskHeader(h http.Header) {
	for name, values := range h {
		for n, value := range values {
			values[n] = f.maskText(value)
		}
		// A name has had its case changed by now.
		lower := []byte(strings.ToLower(name))
		if slices.ContainsFunc(f, func(form []byte) bool {
			return len(form) >= minEncoded && len(form) <= len(lower) && bytes.Contains(lower, bytes.ToLower(form))
		}) {
			delete(h, name)
		}
	}
}

func (f forms) longest() (length int) {
	for _, form := range f {
		length = max(length, len(form))
	}
	return length
}

// unsure returns the length of the longest end of p that more bytes could make into a form.
func (f forms) unsure(p []byte) (longest int) {
	for _, form := range f {
		for n := min(len(form)-1, len(p)); n > longest; n-- {
			if p[len(p)-n] == form[0] && bytes.HasPrefix(form, p[len(p)-n:]) {
				longest = n
			}
		}
	}
	return longest
}

// A masker masks a stream. It holds back only bytes that may be the start of a
// secret. No secret has a line break, so a finished line or event never waits.
type masker struct {
	forms forms
	src   io.Reader
	err   error

	plain  []byte // read and not yet returned
	masked []byte // the same bytes, masked
	sure   int    // how many of them may be returned
	from   int    // how many of those have been
}

func (m *masker) Read(p []byte) (int, error) {
	for m.from == m.sure && m.err == nil && len(p) > 0 {
		var n int
		n, m.err = m.src.Read(p)
		m.plain = append(m.plain[:copy(m.plain, m.plain[m.sure:])], p[:n]...)
		m.masked = append(m.masked[:copy(m.masked, m.masked[m.sure:])], p[:n]...)
		m.forms.mask(m.masked, m.plain)
		m.from, m.sure = 0, len(m.plain)
		if !errors.Is(m.err, io.EOF) { // a body that was cut short may end in half a secret
			m.sure -= m.forms.unsure(m.plain)
		}
	}
	n := copy(p, m.masked[m.from:m.sure])
	if m.from += n; m.from == m.sure {
		return n, m.err
	}
	return n, nil
}
