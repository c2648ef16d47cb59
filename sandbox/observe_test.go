package sandbox_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/policy"
	"github.com/egressbox/egressbox/sandbox"
)

func TestObserverMayReloadAtAnyEvent(t *testing.T) {
	lab.Need(t, "python3")
	// One flow of each kind is still open when the command ends.
	const code = `import socket
flows = [socket.create_connection(("api.internal", 7001)), socket.socket(type=socket.SOCK_DGRAM)]
flows[1].connect(("api.internal", 7001))
address = flows[0].getpeername()[0]  # a later lookup could meet the narrow rules
for flow in flows:
    flow.send(b"\0")
    flow.recv(1)
socket.socket(type=socket.SOCK_DGRAM).sendto(b"\0", ("127.0.0.1", 7001))
socket.socket().connect_ex((address, 80))`
	wide := allow(t, "api.internal:7001")
	wide.Allow = append(wide.Allow, allow(t, "udp://api.internal:7001").Allow[0], allow(t, "udp://localhost:7001").Allow[0])
	narrow := allow(t, "site.test")
	for name, c := range map[string]struct {
		next func(sandbox.Event) *policy.Config
		code int
	}{
		"the same rules": {func(sandbox.Event) *policy.Config { return wide }, 0},
		"rules that cut the flow at hand": {func(e sandbox.Event) *policy.Config {
			if e.Event == "start" || e.Event == "dns" {
				return wide
			}
			return narrow
		}, 1},
		"rules that close the port at hand": {func(e sandbox.Event) *policy.Config {
			if e.Addr.IsLoopback() {
				return narrow
			}
			return wide
		}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			var box *sandbox.Sandbox
			var reloads atomic.Int32
			box, err := sandbox.New(wide, sandbox.Options{Programs: []string{"/usr/bin/python3"}, Observe: func(e sandbox.Event) {
				if e.Event != "reload" && box.Reload(c.next(e)) == nil {
					reloads.Add(1)
				}
			}})
			if err != nil {
				t.Fatal(err)
			}
			ended := make(chan sandbox.Result)
			go func() {
				_ = box.Start(sandbox.Command{Args: []string{"/usr/bin/python3", "-c", code}})
				result, _ := box.Wait()
				_ = box.Close()
				ended <- result
			}()
			select {
			case result := <-ended:
				if result.ExitCode != c.code || reloads.Load() < 3 {
					t.Errorf("exit status %d after %d reloads", result.ExitCode, reloads.Load())
				}
			case <-time.After(lab.Patience):
				t.Fatal("the run hangs")
			}
		})
	}
}
