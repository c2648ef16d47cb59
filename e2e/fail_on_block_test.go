package e2e

import (
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

const (
	getAllowed = box.Curl + "https://api.internal/ping"
	// shrugOff meets a refusal and succeeds, as a program's telemetry does.
	shrugOff = "curl -s -m 30 forbidden.test; true"
)

func TestFailOnBlockTurnsOnlySuccessInto123(t *testing.T) {
	box.Each(t, func(_ *testing.T, b *box.Box) {
		b.Need("curl", "dig")
		const flags = "--allow api.internal:443 --fail-on-block"
		b.Sh(flags, getAllowed).Prints("pong\n").Silent()
		b.Sh("--allow api.internal:443", shrugOff).Exits(0)
		b.Sh(flags, shrugOff).Exits(123).Says("--fail-on-block", "--allow forbidden.test")
		b.Sh(flags+" --quiet", shrugOff).Exits(123).Says("--fail-on-block", "refused forbidden.test")
		b.Sh(flags, shrugOff+"; exit 3").Exits(3)
		b.Sh(flags+" --audit log", "dig -x 192.0.2.1 >/dev/null").Exits(0).Silent()
		b.Outside("cat log").Shows(`"routine":true`)
	})
}

// The kernel tells of a refused packet later, when a quick command is already gone.
func TestFailOnBlockSeesEveryKindOfRefusal(t *testing.T) {
	b := box.New(t)
	b.Need("curl", "bash")
	const flags = "--fail-on-block --quiet --allow 'GET https://api.internal/ping'"
	b.Sh(flags, getAllowed).Prints("pong\n")
	b.Sh(flags, "curl -s -m 30 -d x https://api.internal/ping").Exits(123).Says("POST api.internal:443/ping")
	for range 10 {
		b.Sh(flags, "exec bash -c 'echo >/dev/udp/"+lab.Private+"/9; exit 0'").Exits(123).Says("udp://" + lab.Private + ":9")
	}
}

func TestFailOnBlockIsTheSameInEveryRecord(t *testing.T) {
	b := box.New(t)
	b.Need("curl", "python3")
	b.Sh("--fail-on-block --audit log --result-fd 1", shrugOff).Exits(123).Shows(`"exit_code":123`, `"blocked":["forbidden.test"]`)
	b.Outside("tail -n 1 log").Shows(`"event":"exit","exit_code":123`)

	worker := b.Start("worker", "--fail-on-block")
	worker.Send(`{"language": "sh", "code": "` + shrugOff + `", "id": 1}` + "\n" + `{"code": "pass", "id": 2}` + "\n")
	worker.Finish().Exits(0).Shows(`"returncode":123,"id":1`, `"returncode":0,"id":2`)
}

func TestFailOnBlockInASession(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	withRuntimeDir(b)
	const flags = "--allow api.internal:443 --fail-on-block --quiet --audit log"
	s := startSession(t, b, flags)
	s.sh(shrugOff).Exits(123).Says("--fail-on-block", "forbidden.test")
	s.sh(getAllowed).Prints("pong\n").Silent()
	s.sh(shrugOff).Exits(123)
	s.sh(shrugOff + "; exit 3").Exits(3)
	b.Run("stop", s.name).Exits(123).Says("--fail-on-block", "forbidden.test")
	b.Outside(`grep -o '"exit_code":[0-9]*' log | cut -d: -f2 | xargs`).Prints("123 0 123 3 123\n")

	s = startSession(t, b, flags)
	s.sh(getAllowed).Prints("pong\n")
	b.Run("stop", s.name).Prints("").Silent()
}

func TestFailOnBlockSeesARefusalBetweenCommands(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	withRuntimeDir(b)
	s := startSession(t, b, "--fail-on-block --rw .")
	s.sh("(until [ -e go ]; do sleep .01; done; " + shrugOff + "; touch went) >/dev/null 2>&1 &").Prints("")
	b.Outside("touch go; until [ -e went ]; do sleep .01; done")
	s.sh("true").Prints("")
	b.Run("stop", s.name).Exits(123).Says("forbidden.test")
}

func TestFailOnBlockUnderAskCountsConnectionsAndNotStandIns(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	flags := "--fail-on-block --ask --name " + runName()
	b.Sh(flags, "getent hosts forbidden.test").Exits(0).Says("forbidden.test was not looked up")
	b.Sh(flags, "curl -s -m 1 forbidden.test; true").Exits(123)
	if b.Far.Asked("forbidden") {
		t.Error("the name was looked up")
	}
}

func TestFailOnBlockWhileLearningCountsWhatARunWould(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	const flags = "learn --fail-on-block --output -"
	b.Sh(flags, "curl -s localhost:9; true").Exits(0).Shows(`# "localhost:9"`)
	b.Sh(flags, "curl -s localhost:"+listenUnvisited(t, "127.0.0.1")+"; true").Exits(123)
}
