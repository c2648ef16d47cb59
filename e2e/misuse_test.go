package e2e

import (
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

func TestBadInputIsNamedAndRunsNothing(t *testing.T) {
	b := box.New(t)
	for _, c := range []struct{ flags, named string }{
		{"--allow api.internal:99999", "99999"},
		{"--allow api.internal:0", "api.internal:0"},
		{"--allow api.internal:90-80", "90-80"},
		{"--allow api.internal:", "api.internal:"},
		{"--allow ''", "--allow"},
		{"--allow 'a.test b.test'", "b.test"},
		{"--allow a.test,b.test", "a.test,b.test"},
		{"--allow *.com", "*.com"},
		{"--allow *.co.uk", "*.co.uk"},
		{"--allow a*b.test", "a*b.test"},
		{"--allow www.*.test", "www.*.test"},
		{"--allow a..test", "a..test"},
		{"--allow 10.1.0.0/33:80", "10.1.0.0/33"},
		{"--allow 010.1.1.1:80", "010.1.1.1"},
		{"--allow 0.0.0.0:80", "0.0.0.0"},
		{"--allow 224.0.0.1:80", "224.0.0.1"},
		{"--allow [2001:db8::1:443", "2001:db8::1"},
		{"--allow localhost:*", "localhost:*"},
		{"--allow gopher://www.site.test", "gopher"},
		{"--allow 'a.test\negressbox: forged'", "a.test"},
		{"--deny api.internal:x", "api.internal:x"},
		{"--allow-private www.site.test", "www.site.test"},
		{"--allow-private 127.0.0.0/8", "127.0.0.0/8"},
		{"--allow-file no-such-list", "no-such-list"},
		{"--net bridge", "bridge"},
		{"--net none --allow api.internal", "api.internal"},
		{"--alow api.internal", "--alow"},
		{"--ro no-such-path", "no-such-path"},
		{"--rw no-such-path", "no-such-path"},
		{"--workdir no-such-path", "no-such-path"},
		{"--config no-such.toml", "no-such.toml"},
		{"--user no-such-user", "no-such-user"},
		{"--env 'TWO WORDS=x'", "TWO WORDS"},
		{"--memory lots", "lots"},
		{"--timeout -1", "-1"},
	} {
		t.Run(c.flags, func(t *testing.T) {
			b.On(t).Sh("--rw . "+c.flags, "touch ran; echo ran").Misuse(c.named)
		})
	}
	b.Run("--allow", "api.internal").Misuse("command")
	b.Run("--allow").Misuse("--allow")
	if b.Exists("ran") {
		t.Error("a command ran")
	}
	b.Sh("--rw .", "touch ran; echo ran").Prints("ran\n")
}
