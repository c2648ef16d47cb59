package limits

import (
	"strings"
	"testing"
	"time"

	"github.com/egressbox/egressbox/internal/host/cgroup"
)

func TestCPUTimeThatCannotBeReadEndsTheRun(t *testing.T) {
	t.Chdir(t.TempDir()) // the zero Group looks for its files here
	e := &Enforcer{limits: Limits{CPUTime: time.Hour}, cpuTime: new(cgroup.Group)}
	if _, _, err := e.cpuCheck(procfs{})(); err == nil {
		t.Fatal("an unreadable counter passed for no use")
	}
	if hit := <-e.Watch(nil, nil); !hit.Fatal || !strings.Contains(hit.Message, "--cpu-time cannot be enforced") {
		t.Errorf("got %+v", hit)
	}
}
