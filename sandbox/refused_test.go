package sandbox_test

import (
	"strings"
	"testing"

	"github.com/egressbox/egressbox/sandbox"
)

func TestFailOnBlockForACommandAStepAndTheSession(t *testing.T) {
	s := newSession(t, "--fail-on-block", "--quiet")
	refused, _ := s.start(shell("getent hosts forbidden.test; true"))
	if exit := s.wait(refused); exit != (sandbox.Exit{Code: 123}) {
		t.Errorf("a command that met a refusal ended with %+v", exit)
	}
	s.prints(shell("echo later"), "later\n")

	resident, _ := s.start(shell("sleep 1000"))
	for script, want := range map[string]int{"getent hosts forbidden.test": 123, "true": 0} {
		step, err := resident.BeginStep(nil)
		if err != nil {
			t.Fatal(err)
		}
		other, _ := s.start(shell(script))
		s.wait(other)
		if exit, _ := step.End(); exit.Code != want {
			t.Errorf("a step beside %q ended with %+v, want %d", script, exit, want)
		}
	}

	if err := s.Close(); err != nil {
		t.Error(err)
	}
	if result, err := s.Wait(); result.ExitCode != 123 || err != nil || !strings.Contains(s.said.String(), "refused forbidden.test") {
		t.Errorf("the session ended with %+v, %v, and said %q", result, err, s.said)
	}
}
