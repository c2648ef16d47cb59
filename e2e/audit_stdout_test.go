package e2e

import (
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

const forgeLine = `echo '{"v":1,"run":"forged","event":"exit"}'`

func TestAuditDashHasStdoutToItself(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Need("curl")
		b.Write("ci/policy.toml", `audit = "-"`)
		for _, flags := range []string{"--audit -", "--audit - --quiet", "--config ci/policy.toml"} {
			r := b.Sh(flags, forgeLine+"; exec >&- 2>&-; "+shrugOff)
			r.Exits(0).Shows(`"event":"start"`, "forbidden.test", `"exit_code":0`).Says("forged")
			if strings.Contains(r.Stdout, "forged") || strings.Contains(r.Stderr, "can forge") || b.Exists("-") || b.Exists("ci/-") {
				t.Errorf("want the log alone on stdout, and no file\n%s", r)
			}
		}
		b.Sh("--audit ./-", "echo out").Prints("out\n").Silent()
		b.Outside("cat ./-").Shows(`"event":"exit"`)
	})
}

func TestAuditDashIntoAWritableGrantIsProtected(t *testing.T) {
	b := box.New(t)
	b.Outside(box.Binary() + ` --rw . --audit - -- sh -c 'echo x >>other && ! echo x >>log' >log`).Says("Read-only")
	b.Outside("cat other; wc -l <log").Prints("x\n2\n")
}

func TestLogThatTheCommandCanWriteToIsNamed(t *testing.T) {
	b := box.New(t)
	for _, line := range []string{"--quiet --audit - -- true 2>&1 | cat", "--audit /dev/stderr -- true 2>&1 >/dev/null | cat", "--audit log -- true 2>&1 >>log"} {
		b.Outside(box.Binary() + " " + line).Shows("can forge lines of the log")
	}
	b.Outside(box.Binary() + " --audit /dev/fd/3 -- true 3>&1 >&2").Shows(`"event":"exit"`).Silent()
	b.Outside(box.Binary() + " --audit /dev/null -- true >/dev/null").Silent()
}

func TestAuditDashNeedsAStdoutToTake(t *testing.T) {
	b := box.New(t)
	withRuntimeDir(b)
	b.Run("worker", "--audit", "-").Misuse("--audit -", "name a file")
	b.Run("start", "--name", runName(), "--audit", "-").Misuse("name a file")
}
