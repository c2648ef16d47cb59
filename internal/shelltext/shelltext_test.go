package shelltext

import (
	"os/exec"
	"testing"
)

func TestAShellReadsTheWordBack(t *testing.T) {
	for _, text := range []string{"", "a.test:443", "*.a.test", "it's", "a b\tc\nd", "$(echo x)`echo y`", "~", `a\`, "é"} {
		got, err := exec.Command("sh", "-c", `printf '%s|' `+Quote(text)+" end").Output()
		if err != nil || string(got) != text+"|end|" {
			t.Errorf("%q, quoted as %s, was read as %q, %v", text, Quote(text), got, err)
		}
	}
	if got := Quote("/usr/bin/egressbox"); got != "/usr/bin/egressbox" {
		t.Errorf("a plain path became %s", got)
	}
}
