package idmap

import "testing"

func TestSwapped(t *testing.T) {
	for _, test := range []struct {
		own  string
		a, b int
		want string
	}{
		{"0 0 4294967295\n", 0, 65534, "0 65534 1\n1 1 65533\n65534 0 1\n65535 65535 4294901760\n"},
		{"0 1000 1\n1 100000 65536\n", 7, 65534, "0 0 1\n1 1 6\n7 65534 1\n8 8 65526\n65534 7 1\n65535 65535 2\n"},
		{"0 0 10\n", 5, 5, "0 0 5\n5 5 1\n6 6 4\n"},
	} {
		if got := swapped(test.own, test.a, test.b); got != test.want {
			t.Errorf("swapped(%q, %d, %d) = %q, want %q", test.own, test.a, test.b, got, test.want)
		}
	}
}
