package memcap

import (
	"runtime"
	"runtime/debug"
	"testing"

	"github.com/egressbox/egressbox/internal/testing/lab"
)

func TestSpentOnlyWhileMemoryIsHeld(t *testing.T) {
	const limit = 60 << 20
	held := make([]byte, limit*3/4)
	runtime.GC()
	Enforce()
	if Spent() {
		t.Error("spent without a limit")
	}
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(limit))
	lab.Eventually(t, "memory is spent", Spent)
	runtime.KeepAlive(held)

	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // Spent must notice by itself.
	lab.Eventually(t, "memory is free again", func() bool { return !Spent() })
}
