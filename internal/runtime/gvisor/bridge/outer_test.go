package bridge

import (
	"errors"
	"testing"
	"time"

	"github.com/egressbox/egressbox/internal/initrpc"
)

func TestALateAnswerIsNotTakenForAnother(t *testing.T) {
	conn, end, err := initrpc.Pair()
	must(t, err)
	inner := initrpc.New(end)
	defer inner.Close()
	defer conn.Close()
	o, err := NewOuter(conn, nil, nil)
	must(t, err)
	request := func(number uint64) any { return listen{Number: number} }
	for range 3 {
		if o.ask(time.Millisecond, request) == nil {
			t.Fatal("a request without an answer has succeeded")
		}
	}
	go func() {
		for range 4 {
			asked, _ := initrpc.Expect[listen](inner)
			if asked.Number < 4 {
				_ = inner.Send(done{asked.Number, initrpc.NewError(errors.New("late"))})
			} else {
				_ = inner.Send(done{Number: asked.Number})
			}
		}
	}()
	must(t, o.ask(time.Minute, request))
}
