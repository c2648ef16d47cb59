package firewall

import (
	"fmt"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// LogUnanswered makes the calling thread's network namespace log, in the group Refused, each
// attempt to reach a port of its own on which nothing listens. It blocks nothing.
func LogUnanswered() error {
	c, err := dial()
	if err != nil {
		return err
	}
	defer c.close()

	watch := preroutingChain("watch", nftables.ChainPriorityFilter, nftables.ChainPolicyAccept)
	watch.add(arrivedOn(expr.CmpOpNeq, loopbackIndex), accept())
	watch.add(tcpFlag(tcpSYN, 0), accept())
	watch.add(clause{&expr.Socket{Key: expr.SocketKeyTransparent, Register: reg}}, accept()) // fails if there is no socket
	watch.add(protoIs(unix.IPPROTO_TCP), logTo(Refused))
	watch.add(protoIs(unix.IPPROTO_UDP), logTo(Refused))
	table := inetTable(tableName)
	if err := c.addChains(appendTable(nil, table, 0), table, watch); err != nil {
		return fmt.Errorf("watch the sandbox's loopback: %w", err)
	}
	return nil
}
