package sandbox_test

import (
	"context"
	"slices"
	"testing"

	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/sandbox"
)

func TestCallbackAnswersQuestions(t *testing.T) {
	lab.Need(t, "curl")
	far := lab.Watch(t)
	cfg, err := sandbox.LoadPolicy("--env", "PATH=/usr/bin:/bin", "--workdir", "/home/sandbox")
	if err != nil {
		t.Fatal(err)
	}
	asked := make(chan string, 10)
	answers := map[string]sandbox.Answer{"api.internal": sandbox.AnswerSession, "site.test": sandbox.AnswerOnce}
	box, err := sandbox.New(cfg, sandbox.Options{Ask: func(_ context.Context, q sandbox.Question) sandbox.Answer {
		asked <- q.Rule
		return answers[q.Host]
	}})
	if err != nil {
		t.Fatal(err)
	}
	defer box.Close()
	if err := box.Start(shell("for host in api.internal site.test api.internal site.test forbidden.test; do curl -sf $host/ping; done")); err != nil {
		t.Fatal(err)
	}
	result, err := box.Wait()
	if err != nil || result.ExitCode != 7 || !slices.Equal(result.Blocked, []string{"forbidden.test:80"}) {
		t.Errorf("got %+v, %v", result, err)
	}
	var rules []string
	for len(asked) > 0 {
		rules = append(rules, <-asked)
	}
	if want := []string{"api.internal:80", "site.test:80", "site.test:80", "forbidden.test:80"}; !slices.Equal(rules, want) {
		t.Errorf("asked about %v, want %v", rules, want)
	}
	if len(far.Requests()) != 4 || far.Asked("forbidden") || far.Leaked() > 0 {
		t.Errorf("the far side saw %v and %v", far.Requests(), far.Queries())
	}
}

func TestWatchShowsQuestionsUntilTheSessionEnds(t *testing.T) {
	lab.Need(t, "curl")
	s := newSession(t, "--ask", "--name", "watched")
	watched := make(chan error)
	go func() {
		watched <- s.Watch(t.Context(), func(update sandbox.Update) error {
			for _, q := range update.Questions {
				return s.Answer(q.ID, sandbox.AnswerOnce)
			}
			return nil
		})
	}()
	if got := s.output(shell("curl -sf site.test/ping")); got != "pong\n" {
		t.Errorf("got %q", got)
	}
	if err := s.Close(); err != nil {
		t.Error(err)
	}
	if err := <-watched; err != nil {
		t.Error(err)
	}
}
