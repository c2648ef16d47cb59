package firewall

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// An accept in one table does not undo a drop in another. So where Docker or ufw has told
// iptables' FORWARD chain to drop, a routed run's link must be accepted in that very chain.

const (
	linkPrefix  = "egressbox"
	filterTable = "filter"
	forward     = "FORWARD"
)

// LinkName returns the name of a routed run's interface on the host.
func LinkName(slot int) string { return linkPrefix + strconv.Itoa(slot) }

func isLinkName(name string) bool {
	slot, err := strconv.Atoi(strings.TrimPrefix(name, linkPrefix))
	return err == nil && slot >= 0 && name == LinkName(slot)
}

// A forwardChain is the FORWARD chain of one address family, in one flavour of iptables.
type forwardChain interface {
	// list returns the rules that are egressbox's, and whether the chain could stop a packet.
	list() (ours []forwardRule, filters bool, err error)
	// open accepts what comes from or goes to link, ahead of all other rules.
	open(link string) error
	remove(forwardRule) error
}

type forwardRule struct {
	link      string
	handle    uint64 // iptables-nft
	direction string // iptables-legacy
}

// OpenForward lets the claimed link's packets through iptables, and removes the rules of runs
// that were killed. It returns a warning for each other thing that may drop them.
func (h *Host) OpenForward(ipv6 bool) (warnings []string, err error) {
	all, err := h.conn.ListChains()
	if err != nil {
		return nil, fmt.Errorf("list the host's nftables chains: %w", err)
	}
	var chains [2][]forwardChain
	for _, c := range all {
		if c.Hooknum == nil || *c.Hooknum != *nftables.ChainHookForward {
			continue
		}
		drops := c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop
		i, known := map[nftables.TableFamily]int{nftables.TableFamilyIPv4: 0, nftables.TableFamilyIPv6: 1}[c.Table.Family]
		switch {
		case known && c.Table.Name == filterTable && c.Name == forward:
			chains[i] = append(chains[i], nftForward{h.conn, c, drops})
		case drops && (known || c.Table.Family == nftables.TableFamilyINet):
			warnings = append(warnings, fmt.Sprintf(
				`the host's nftables chain %s in table %s drops by default; it must accept iifname "%[3]s*" and oifname "%[3]s*"`,
				c.Name, c.Table.Name, linkPrefix))
		}
	}
	for i := range families {
		legacy, warning, err := findLegacy(i)
		if err != nil {
			return nil, err
		} else if warning != "" {
			warnings = append(warnings, warning)
		} else if legacy != nil {
			chains[i] = append(chains[i], legacy)
		}
		for _, c := range chains[i] {
			if err := h.open(c, i == 0 || ipv6); err != nil {
				return nil, fmt.Errorf("accept %s in the host's FORWARD chain: %w", h.table.Name, err)
			}
		}
	}
	return warnings, nil
}

func (h *Host) open(c forwardChain, wanted bool) error {
	ours, filters, err := c.list()
	if err != nil {
		return err
	}
	if len(ours) > 0 {
		// A run makes its table before its rules, so a rule listed above whose table is missing now is dead.
		tables, err := h.conn.ListTablesOfFamily(nftables.TableFamilyINet)
		if err != nil {
			return err
		}
		live := make(map[string]bool, len(tables))
		for _, t := range tables {
			live[t.Name] = t.Name != h.table.Name
		}
		for _, r := range ours {
			if !live[r.link] {
				_ = c.remove(r) // another run may have been quicker
			}
		}
	}
	if !wanted || !filters {
		return nil
	}
	h.opened = append(h.opened, c)
	return c.open(h.table.Name)
}

// closeForward looks the rules up afresh: the host's firewall may have been reloaded since.
func (h *Host) closeForward() (err error) {
	for _, c := range h.opened {
		ours, _, listErr := c.list()
		err = errors.Join(err, listErr)
		for _, r := range ours {
			if r.link == h.table.Name {
				err = errors.Join(err, c.remove(r))
			}
		}
	}
	h.opened = nil
	return err
}

// nftForward is the chain of iptables-nft, edited over netlink in the form that iptables itself writes.
type nftForward struct {
	conn  *conn
	chain *nftables.Chain
	drops bool
}

// list does not use the library, which gives up on a whole chain at one expression that it cannot read.
func (c nftForward) list() (ours []forwardRule, filters bool, err error) {
	data := appendAttr([]byte{byte(c.chain.Table.Family), unix.NFNETLINK_V0, 0, 0}, unix.NFTA_RULE_TABLE, []byte(filterTable+"\x00"))
	rules, err := c.conn.socket.Execute(netlink.Message{
		Header: netlink.Header{Type: nftablesMessage | unix.NFT_MSG_GETRULE, Flags: netlink.Request | netlink.Dump},
		Data:   appendAttr(data, unix.NFTA_RULE_CHAIN, []byte(forward+"\x00")),
	})
	for _, m := range rules {
		if r := parseForwardRule(m.Data); r.link != "" {
			ours = append(ours, r)
		}
	}
	return ours, c.drops || len(rules) > len(ours), err
}

// parseForwardRule leaves link empty unless the rule's expressions name one of our interfaces.
func parseForwardRule(data []byte) (r forwardRule) {
	attrs, err := netlink.NewAttributeDecoder(skip(data, nfgenmsgSize))
	if err != nil {
		return r
	}
	attrs.ByteOrder = binary.BigEndian
	for attrs.Next() {
		switch attrs.Type() {
		case unix.NFTA_RULE_HANDLE:
			r.handle = attrs.Uint64()
		case unix.NFTA_RULE_EXPRESSIONS:
			_, after, _ := bytes.Cut(attrs.Bytes(), []byte(linkPrefix))
			if slot, _, _ := bytes.Cut(after, []byte{0}); isLinkName(linkPrefix + string(slot)) {
				r.link = linkPrefix + string(slot)
			}
		}
	}
	return r
}

func (c nftForward) open(link string) error {
	for _, key := range [...]expr.MetaKey{expr.MetaKeyOIFNAME, expr.MetaKeyIIFNAME} {
		c.conn.InsertRule(&nftables.Rule{Table: c.chain.Table, Chain: c.chain, Exprs: rule(
			compare(meta(key), expr.CmpOpEq, append([]byte(link), 0)...), clause{&expr.Counter{}}, accept(),
		)})
	}
	return c.conn.flush()
}

func (c nftForward) remove(r forwardRule) error {
	if err := c.conn.DelRule(&nftables.Rule{Table: c.chain.Table, Chain: c.chain, Handle: r.handle}); err != nil {
		return err
	}
	return c.conn.flush()
}
