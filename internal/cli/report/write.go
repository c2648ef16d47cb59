package report

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// A Format is a form in which a Summary can be written.
type Format func(*bufio.Writer, *result) error

// FormatNames are those that ParseFormat takes.
func FormatNames() []string { return []string{"text", "markdown", "html", "json"} }

// ParseFormat returns the format of this name.
func ParseFormat(name string) (Format, error) {
	switch name {
	case "text":
		return writeText, nil
	case "markdown", "md":
		return writeMarkdown, nil
	case "html":
		return writeHTML, nil
	case "json":
		return writeJSON, nil
	}
	return nil, fmt.Errorf("%q is not a format; choose text, markdown, html or json", name)
}

// Write writes the report on all that has been read.
func (s *Summary) Write(w io.Writer, format Format) error {
	out := bufio.NewWriter(w) // it keeps the first error for Flush
	if err := format(out, s.result()); err != nil {
		return err
	}
	return out.Flush()
}

// writeJSON encodes one run at a time, since the encoder holds all that it is given several times over.
func writeJSON(out *bufio.Writer, r *result) (err error) {
	put := func(before string, value any) {
		data, marshalErr := json.Marshal(value)
		err = errors.Join(err, marshalErr)
		fmt.Fprintf(out, "%s%s", before, data)
	}
	put(`{"totals":`, r.Totals)
	put(`,"unlisted_runs":`, r.UnlistedRuns)
	put(`,"warnings":`, r.Warnings)
	fmt.Fprint(out, `,"runs":[`)
	separator := ""
	for _, run := range r.Runs {
		put(separator, run)
		separator = ","
	}
	fmt.Fprintln(out, "]}")
	return err
}

// A rowList is [] in JSON when it is empty, and never null.
type rowList[T any] []*T

func (rows rowList[T]) MarshalJSON() ([]byte, error) { return json.Marshal(append([]*T{}, rows...)) }
