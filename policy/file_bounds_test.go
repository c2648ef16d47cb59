package policy

import (
	"runtime"
	"strings"
	"testing"
)

func TestHugeFilesAreRefusedCheaply(t *testing.T) {
	const size = 10 << 20
	many := func(text string) string { return strings.Repeat(text, size/len(text)) }
	dotted := many("a.") + "a = 1"
	for name, text := range map[string]string{
		"dotted key":          dotted,
		"quoted parts":        many(`"".`) + "a = 1",
		"section":             "[" + many("a.") + "a]",
		"key in a table":      "allow = {" + dotted + "}",
		"nested lists":        "allow = [" + many(strings.Repeat("[", 5000)+strings.Repeat("]", 5000)+",") + "]",
		"nested tables":       "allow = [" + many(strings.Repeat("{a=", 5000)+"1"+strings.Repeat("}", 5000)+",") + "]",
		"long table":          "allow = {" + many("a=1,") + "}",
		"long key":            many("a") + " = 1",
		"long section":        "[" + many("a") + "]",
		"long value":          "net = '" + many("a") + "'",
		"after odd quotes":    `env = ["A=\"", 'B=\', """C="""", '''D=''''']` + "\n" + dotted,
		"after a lone quote":  "# don't\n" + dotted,
		"after a quoted hash": `allow = ["#", {` + dotted + "}]",
	} {
		data := []byte(text)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := ParseFile("p.toml", data)
		runtime.ReadMemStats(&after)
		if err == nil || len(err.Error()) > 500 {
			t.Errorf("%s: got %.600v", name, err)
		}
		if used := after.TotalAlloc - before.TotalAlloc; used > 6*size {
			t.Errorf("%s: took %d MiB", name, used>>20)
		}
	}
}

func TestDotsInTextAndCommentsAreNotCounted(t *testing.T) {
	dots := strings.Repeat(".[{", maxStructure)
	values, err := ParseFile("p.toml", []byte(strings.ReplaceAll(`# @
env = ["", "A=\"@", 'B=\', 'C=@', """D="@
@"""", '''E=''@'''] # '@`, "@", dots)))
	if err != nil || len(values) != 6 {
		t.Errorf("got %d values, %v", len(values), err)
	}
}
