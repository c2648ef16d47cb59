package firewall

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// tableOwned is NFT_TABLE_F_OWNER. Only the socket that made such a table can change it, "nft flush
// ruleset" passes it over, and the kernel removes it when that socket closes, even after SIGKILL.
const tableOwned = 0x2

// A Host is what a routed run adds to the host's firewall: one table of its own, and two rules in
// iptables' FORWARD chain. None of it holds policy, so losing it opens nothing that the gateway refuses.
//
// Every method needs CAP_NET_ADMIN on the calling thread. A Host is not safe for concurrent use.
type Host struct {
	batch *batch
	table *nftables.Table // nil until Claim
	own   [2]*nftables.Set
	// opened are the FORWARD chains that have this run's rules.
	opened []forwardChain
}

// OpenHost connects to the firewall of the calling thread's network namespace.
func OpenHost() (*Host, error) {
	b, err := newBatch()
	if err != nil {
		return nil, err
	}
	return &Host{batch: b}, nil
}

// Claim makes the table for the link that is to have that name, which LinkName gave. The table is
// the lock on the name: if a live run has it, the error is EEXIST.
func (h *Host) Claim(link string) error {
	attrs, err := netlink.MarshalAttributes([]netlink.Attribute{
		{Type: unix.NFTA_TABLE_NAME, Data: append([]byte(link), 0)},
		{Type: unix.NFTA_TABLE_FLAGS, Data: binary.BigEndian.AppendUint32(nil, tableOwned)},
	})
	if err != nil {
		return err
	}
	// The library cannot send a table's flags.
	frame := func(kind netlink.HeaderType) netlink.Message {
		return netlink.Message{
			Header: netlink.Header{Type: kind, Flags: netlink.Request},
			Data:   []byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, unix.NFNL_SUBSYS_NFTABLES},
		}
	}
	_, err = h.batch.socket.SendMessages([]netlink.Message{
		frame(unix.NFNL_MSG_BATCH_BEGIN),
		message(unix.NFT_MSG_NEWTABLE, netlink.Acknowledge|netlink.Create|netlink.Excl, nftables.TableFamilyINet, attrs),
		frame(unix.NFNL_MSG_BATCH_END),
	})
	if err == nil {
		_, err = h.batch.socket.Receive()
	}
	if err != nil {
		return fmt.Errorf("create the host's nftables table %s: %w", link, bare(err))
	}
	h.table = &nftables.Table{Family: nftables.TableFamilyINet, Name: link}
	return nil
}

func message(kind netlink.HeaderType, flags netlink.HeaderFlags, family nftables.TableFamily, attrs []byte) netlink.Message {
	return netlink.Message{
		Header: netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | kind, Flags: netlink.Request | flags},
		Data:   append([]byte{byte(family), unix.NFNETLINK_V0, 0, 0}, attrs...),
	}
}

// Release undoes Claim.
func (h *Host) Release() error {
	h.batch.conn.DelTable(h.table)
	h.table = nil
	return h.batch.flush()
}

// Masquerade fills the claimed table. What comes in on the link with that index must be from one
// of sources, and leaves with the host's address. It reaches the host itself only at the addresses
// given to SetOwn: not at one that the host gains later, which a wide rule in the gateway would
// cover, nor by broadcast.
func (h *Host) Masquerade(index int, sources []netip.Addr) error {
	guard := filterChain("guard", nftables.ChainHookPrerouting, nftables.ChainPolicyAccept)
	guard.Priority = nftables.ChainPriorityMangle // ahead of DNAT, by which containers' ports are published
	guard.add(arrivedOn(expr.CmpOpNeq, index), accept())
	guard.add(stateIn(expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED), accept())
	guard.add(stateIn(expr.CtStateBitINVALID), drop()) // it would leave without being masqueraded
	for _, addr := range sources {
		guard.add(source(expr.CmpOpNeq, addr), drop())
	}
	guard.add(forwarded(), accept())
	for i, f := range families {
		h.own[i] = &nftables.Set{Table: h.table, Name: "own" + f.name, ID: uint32(i + 1), KeyType: addressType(i)} //nolint:gosec // 1 or 2
		h.batch.fail(h.batch.conn.AddSet(h.own[i], nil))
		guard.add(f.is(), clause{
			header(expr.PayloadBaseNetworkHeader, f.dst, f.size),
			&expr.Lookup{SourceRegister: reg, SetName: h.own[i].Name, SetID: h.own[i].ID},
		}, accept())
	}
	guard.add(reset())
	guard.add(unreachable())

	nat := natChain()
	nat.add(arrivedOn(expr.CmpOpEq, index), tcpFlag(tcpSYN, tcpSYN), clampMSS())
	nat.add(arrivedOn(expr.CmpOpEq, index), masquerade())

	addChains(h.batch.conn, h.table, guard, nat)
	if err := h.batch.flush(); err != nil {
		return fmt.Errorf("install the host's masquerade rule: %w", err)
	}
	return nil
}

// SetOwn lists the addresses that the gateway's policy knows to be the host's.
func (h *Host) SetOwn(addrs []netip.Addr) error {
	var elements [2][]nftables.SetElement
	for _, addr := range addrs {
		elements[familyOf(addr)] = append(elements[familyOf(addr)], nftables.SetElement{Key: addr.AsSlice()})
	}
	for i, set := range h.own {
		h.batch.conn.FlushSet(set)
		addElements(h.batch, set, elements[i])
	}
	if err := h.batch.flush(); err != nil {
		return fmt.Errorf("list the host's addresses in its firewall: %w", err)
	}
	return nil
}

// Close removes everything that h added.
func (h *Host) Close() error {
	err := h.closeForward()
	_ = h.batch.conn.CloseLasting()
	return err
}
