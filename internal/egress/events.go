package egress

import (
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/firewall"
	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/egress/gateway"
	"github.com/egressbox/egressbox/internal/egress/judge"
	"github.com/egressbox/egressbox/policy"
)

// refused explains a packet that the firewall rejected (promise 6).
func (n *Network) refused(packet firewall.Packet) {
	event, verdict := n.describe(packet, audit.Deny)
	addr := packet.To.Addr()
	switch {
	case gateway.Reserved(n.mode, addr):
		event.Reason = "that address belongs to egressbox itself"
	case packet.Protocol == unix.IPPROTO_ICMP && n.mode == policy.NetRelay:
		event.Reason = "ping does not pass the relay, only TCP and UDP do; --net routed lets it reach allowed hosts"
	case packet.Protocol == unix.IPPROTO_ICMP && !n.unforwarded(addr):
		event.Reason = "ping reaches only a host that has an allowed port"
		event.Fix = n.gate.Policy().DecideHost(policy.Dest{Name: verdict.Name, Addr: addr}).Fix
	case n.unforwarded(addr) && (verdict.Allow || packet.Protocol == unix.IPPROTO_ICMP):
		event.Reason = "the host does not forward IPv6, which --net routed needs (sysctl net.ipv6.conf.all.forwarding)"
	case verdict.Allow:
		event.Reason = "it was not allowed at that moment; try again, or reload the policy"
	default:
		event.Rule, event.Reason, event.Fix = verdict.Rule, verdict.Reason, verdict.Fix
	}
	n.opts.Recorder.Record(event)
}

// unanswered tells someone who is learning a policy that the command may have meant the host's loopback.
func (n *Network) unanswered(packet firewall.Packet) {
	if event, verdict := n.describe(packet, audit.Deny); packet.To.Addr().IsLoopback() && !verdict.Allow {
		event.Reason, event.Fix = "nothing listens there in the sandbox, whose loopback is its own", verdict.Fix
		n.opts.Recorder.Record(event)
	}
}

// admitted records a flow that routed mode let through.
func (n *Network) admitted(packet firewall.Packet) {
	event, verdict := n.describe(packet, audit.Allow)
	if verdict.Allow {
		event.Rule = verdict.Rule
	}
	n.opts.Recorder.Record(event)
}

func (n *Network) describe(packet firewall.Packet, outcome string) (audit.Event, judge.Verdict) {
	proto := policy.Proto(packet.Protocol)
	verdict := n.gate.Flow(packet.To, proto)
	event := audit.Event{
		Event: audit.Connect, Verdict: outcome,
		Host: string(verdict.Name), Addr: packet.To.Addr(), Port: packet.To.Port(),
	}
	switch packet.Protocol {
	case unix.IPPROTO_TCP, unix.IPPROTO_UDP:
		event.Proto = proto.String()
	case unix.IPPROTO_ICMP:
		event.Proto = "icmp"
	default:
		event.Proto = "ip" + strconv.Itoa(int(packet.Protocol))
	}
	return event, verdict
}

// lost returns what records the packets of one outcome that came too fast to be read.
func (n *Network) lost(outcome string) func(int64) {
	return func(count int64) {
		n.opts.Recorder.Record(audit.Event{
			Event: audit.Connect, Verdict: outcome, Count: count, Reason: "too many at once to look at each",
		})
	}
}
