// Package settings rewrites the settings files of other programs with some of their values left out.
// Comments are always left out, since an old token often stays behind as one.
package settings

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// A Filter sees each value, and returns what is to stand in its place. key is in lower case, with
// a dot after each section or table. A value that is not text, such as a number, can only be kept or left out.
type Filter func(key, value string) (kept string, keep bool)

// Formats lists the formats that Rewrite takes.
func Formats() []string {
	return []string{"git", "ini", "pip", "plain", "ssh", "toml", "json", "xml", "script"}
}

// Rewrite returns data with each value passed through filter. No error quotes the data.
func Rewrite(format string, data []byte, filter Filter) ([]byte, error) {
	text := strings.TrimPrefix(string(data), "\ufeff")
	lowered := func(key, value string) (string, bool) { return filter(strings.ToLower(key), value) }
	if strings.TrimSpace(text) == "" {
		return data, nil
	}
	switch format {
	case "git":
		return dialect{sections: true, separators: "=", inlineComments: true, backslash: true}.rewrite(text, lowered), nil
	case "ini":
		return dialect{sections: true, separators: "=", inlineComments: true}.rewrite(text, lowered), nil
	case "pip":
		return dialect{sections: true, separators: "=:", indented: true}.rewrite(text, lowered), nil
	case "plain":
		return dialect{separators: "=: \t", backslash: true}.rewrite(text, lowered), nil
	case "ssh":
		return dialect{separators: "= \t", inlineComments: true}.rewrite(text, lowered), nil
	case "toml":
		return rewriteTOML(text, lowered)
	case "json":
		return rewriteJSON(text, lowered)
	case "xml":
		return rewriteXML(text, lowered)
	case "script":
		return rewriteScript(text, lowered)
	}
	return nil, fmt.Errorf("unknown format %q", format)
}

// Add returns data, which Rewrite has made, with more settings in the same format. Those win.
func Add(format string, data []byte, more string) ([]byte, error) {
	switch format {
	case "toml":
		return mergeTrees(data, more, toml.Unmarshal, toml.Marshal)
	case "json":
		return mergeTrees(data, more, json.Unmarshal, json.Marshal)
	case "xml":
		return nil, errors.New("nothing can be added to XML")
	}
	return append(data, more+"\n"...), nil
}

// Unquote returns what a value of a line-based format stands for.
func Unquote(value string) string { return strings.Trim(value, `"'`) }
