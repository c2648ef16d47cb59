package spelling

import "testing"

func TestNearest(t *testing.T) {
	choices := []string{"allow", "allow-file", "memory", "ro", "cpu-time"}
	for word, want := range map[string]string{
		"alow": "allow", "allwo": "allow", "allowlist": "allow", "allowfile": "allow-file", "mem": "memory",
		"CPU_TIME": "cpu-time", "python3": "", "": "",
	} {
		if got, near := Nearest(word, choices); near != (want != "") || near && got != want {
			t.Errorf("Nearest(%q) = %q, %v; want %q", word, got, near, want)
		}
	}
}
