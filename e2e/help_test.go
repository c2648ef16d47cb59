package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

func TestHelpIsAManualOnStdout(t *testing.T) {
	b := box.New(t)
	for _, line := range []string{"--help", "-h", "help", "run --help", "--allow a.test --help"} {
		b.Run(box.Split(line)...).Exits(0).Silent().Shows("Examples:", "--allow RULE", "--tmp-size SIZE", "learn", "Exit status")
	}
	b.Run("why", "--help").Exits(0).Silent().Shows("egressbox why", "--json")
	b.Run("help", "learn").Exits(0).Silent().Shows("--output FILE")
}

// Each script completes the command line in $1 with the real shell, and prints what is offered.
var completers = map[string]string{
	"bash": `source /usr/share/bash-completion/bash_completion; source <(egressbox completion bash)
		COMP_LINE=$1 COMP_POINT=${#1}; read -ra COMP_WORDS <<< "$1"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
		__start_egressbox 2>/dev/null; echo "${COMPREPLY[@]}"`,
	"fish": `egressbox completion fish | source; complete --do-complete $argv[1]`,
	"zsh": `zmodload zsh/zpty; zpty z zsh -f
		zpty -w z 'autoload -U compinit; compinit -uD; source <(egressbox completion zsh); echo LOAD""ED'
		zpty -r z seen '*LOADED*'
		zpty -w z "$1"$'\t\C-a''echo GO""T '$'\C-e'' EN""D'
		zpty -r z seen '*GOT*END*'; print -r -- "${seen##*GOT}"`,
}

func TestCompletionInRealShells(t *testing.T) {
	for shell, script := range completers {
		t.Run(shell, func(t *testing.T) {
			b := box.New(t)
			b.Need(shell)
			if _, err := os.Stat("/usr/share/bash-completion/bash_completion"); shell == "bash" && err != nil {
				lab.Missing(t, "needs the bash-completion package")
			}
			if err := os.Symlink(box.Binary(), filepath.Join(b.Mkdir("bin"), "egressbox")); err != nil {
				t.Fatal(err)
			}
			b = b.With("PATH="+b.Path("bin")+":/usr/bin:/bin", "TERM=xterm")
			b.Write("script", script)
			for line, want := range map[string]string{
				"egressbox lea":                       "learn",
				"egressbox --allow-f":                 "--allow-file",
				"egressbox --quiet --preset hug":      "huggingface",
				"egressbox --allow a.test --net ro":   "routed",
				"egressbox why --allow a.test --js":   "--json",
				"egressbox --allow a.test --allow-pr": "--allow-private",
			} {
				if result := b.RunCmd(b.Command(shell, "script", line)); !strings.Contains(result.Stdout, want) {
					t.Errorf("%q was not completed to %s: %v", line, want, result)
				}
			}
		})
	}
}
