package toolchain

import (
	"slices"
	"strings"
	"testing"
)

func TestMisePins(t *testing.T) {
	for name, c := range map[string]struct {
		text, want string
		isRC       bool
		lost       []string
	}{
		"only versions": {
			text: "# s3cr3t\n[env]\nA='s3cr3t'\n[vars]\nb='s3cr3t'\n[tasks.t]\nrun='s3cr3t'\n[plugins]\np='s3cr3t'\n[tools]\nnode='22'",
			want: "[tools]\nnode = '22'\n",
		},
		"in their order": {text: "tools.z='1'\n[tools.'npm:b']\nversion='2'\n[tools.a]\nversion='3'", want: "[tools]\nz = '1'\n'npm:b' = {version = '2'}\na = {version = '3'}\n"},
		"options":        {text: "[tools]\na=['1',{version='2',postinstall='s3cr3t',install_env={A='s3cr3t'}}]", want: "[tools]\na = ['1', {version = '2'}]\n"},
		"a lock file":    {text: "[[tools.a]]\nversion='1'\n[tools.a.platforms.x]\nurl='s3cr3t'", want: "[tools]\na = [{version = '1'}]\n"},
		"settings": {
			text: "[settings]\ndisable_tools=['go']\nurl_replacements={a='s3cr3t'}\n[tool_alias.node.versions]\nmine='22'",
			want: "settings = {disable_tools = ['go']}\ntool_alias = {node = {versions = {mine = '22'}}}\n[tools]\n",
		},
		"passwords and templates": {
			text: "[alias]\nx='asdf:https://s3cr3t@git.test/x'\n[tools]\n'pipx:git+https://s3cr3t@git.test/y'='1'\nnode='{{vars.node}}'",
			want: "[tools]\n", lost: []string{"an alias", "a tool", "node"},
		},
		"a miserc": {text: "env=['dev']\nother='s3cr3t'", isRC: true, want: "env = ['dev']\n"},
	} {
		t.Run(name, func(t *testing.T) {
			pins, err := misePins([]byte(c.text), c.isRC)
			if got := strings.TrimPrefix(string(pins.text), miseHeader); err != nil || got != c.want || !slices.Equal(pins.lost, c.lost) {
				t.Errorf("got %q, lost %q, %v; want %q, lost %q", got, pins.lost, err, c.want, c.lost)
			}
		})
	}
}
