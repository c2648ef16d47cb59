package stress

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

// After SIGKILL the kernel takes the gateway's rules away before its links, and may do so while
// the command still runs. This holds a routed run in that state.
func TestGatewayWithoutItsRulesForwardsNothing(t *testing.T) {
	b := box.NewAs(t, box.Root)
	b.Need("curl")
	forward(t)
	// The run's own table on the host is gone by then too, so count ahead of it.
	lab.Admin(t, "nft", `add table inet watch; add counter inet watch left
		add chain inet watch early { type filter hook prerouting priority raw; }
		add rule inet watch early iifname "egressbox*" ip daddr `+lab.Forbidden+` counter name left
		add rule inet watch early iifname "egressbox*" ip6 daddr `+lab.Forbidden6+` counter name left`)
	script := box.Curl + `api.internal/ping; read _; "$0" pester 20ms child`
	p := b.Start("--net", "routed", "--allow", "api.internal", "--ro", self(), "--", "sh", "-c", script, self())
	p.WaitFor("pong\n")

	proc, gateways := fmt.Sprint("/proc/", initOf(p.Pid)), 0
	for _, ns := range must(filepath.Glob(proc + "/task/*/ns/net")) {
		if must(os.Readlink(ns)) != must(os.Readlink(proc+"/ns/net")) {
			lab.Admin(t, "nsenter", "--net="+ns, "nft", "delete", "table", "inet", "egressbox")
			gateways++
		}
	}
	p.Send("\n")
	p.Wait().Exits(0)
	if count := lab.Admin(t, "nft", "list", "counter", "inet", "watch", "left"); gateways != 1 || !strings.Contains(count, "packets 0 ") {
		t.Errorf("%d gateways; what left for the forbidden host:\n%s", gateways, count)
	}
}
