package monitor

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/egressbox/egressbox/internal/cli/control"
)

func TestKeyAnswersOnlyAQuestionThatCouldBeRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		screen := &terminal{out: io.Discard, columns: func() int { return 80 }}
		questions := []control.Question{{ID: 1, Rule: "a.test:443"}, {ID: 2, Rule: "b.test:443"}, {ID: 3, Rule: "c.test:443"}}
		press := func(why, key string, at time.Time, want int) {
			t.Helper()
			if got, _ := screen.take(input{key, at}); got.question.ID != want {
				t.Errorf("%s: question %d was answered, want %d", why, got.question.ID, want)
			}
		}
		press("no question", "s", time.Now(), 0)
		time.Sleep(time.Second)
		_ = screen.ask(questions[:1])
		press("it has just come", "s", time.Now(), 0)
		for range 20 {
			time.Sleep(readingTime / 2)
			press("a key is held", "s", time.Now(), 0)
		}
		time.Sleep(time.Second)
		press("a paste", "so", time.Now(), 0)
		time.Sleep(time.Second)
		_ = screen.ask(questions)
		press("more have come behind it", "o", time.Now(), 1)

		time.Sleep(time.Second)
		meantForFirst := time.Now()
		_ = screen.ask(questions[1:])
		time.Sleep(time.Second)
		press("a key that waited in the queue", "s", meantForFirst, 0)
		press("it has been read", "s", time.Now(), 2)

		press("Tab", "\t", time.Now(), 0)
		press("Tab has just brought it", "s", time.Now(), 0)
		time.Sleep(time.Second)
		_ = screen.ask(questions[2:])
		press("an older one has gone", "s", time.Now(), 3)
	})
}

func TestPromptIsEscapedAndErasedWhole(t *testing.T) {
	var out strings.Builder
	screen := &terminal{out: &out, columns: func() int { return 40 }}
	_ = screen.ask([]control.Question{{ID: 1, Rule: "\x1b[2J.test:443"}})
	if strings.Contains(out.String(), "\x1b") {
		t.Errorf("the prompt is %q", out.String())
	}
	out.Reset()
	_ = screen.ask(nil)
	if want := "\x1b[2A\r\x1b[J"; out.String() != want {
		t.Errorf("three rows were erased with %q, want %q", out.String(), want)
	}
}
