package e2e

import (
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

func TestReloadCutsLiveFlows(t *testing.T) {
	const holdTwoFlows = `import socket
kept, cut = (socket.create_connection((host, 7001)) for host in ("api.internal", "six.test"))
for flow in kept, cut:
    flow.send(b"."); flow.recv(1)
print("ready", flush=True)
try:
    print("read", cut.recv(1))
except ConnectionError:
    print("cut")
kept.send(b"kept"); print(kept.recv(4).decode())`
	inEachMode(t, func(_ *testing.T, b *box.Box, mode string) {
		withRuntimeDir(b)
		policy := b.Write("../policy.toml", `allow = ["api.internal:7001", "six.test:7001"]`)
		p := b.StartPy(mode+" --name "+runName()+" --config "+policy, holdTwoFlows)
		p.WaitFor("ready\n")
		b.Write(policy, `allow = ["api.internal:7001"]`)
		b.Run("reload", runName()).Prints("")
		p.Wait().Prints("ready\ncut\nkept\n")
	})
}
