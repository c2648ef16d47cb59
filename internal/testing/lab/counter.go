package lab

import (
	"fmt"
	"net/netip"
	"sync"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// counters is the far side's chain with one counting rule for each of its addresses.
var counters struct {
	sync.Mutex
	conn  *nftables.Conn
	chain *nftables.Chain
}

func countPackets() error {
	conn, err := nftables.New(nftables.WithNetNSFd(int(farNS)), nftables.AsLasting())
	if err != nil {
		return err
	}
	table := conn.AddTable(&nftables.Table{Name: "lab", Family: nftables.TableFamilyINet})
	chain := conn.AddChain(&nftables.Chain{
		Name: "count", Table: table, Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityRaw,
	})
	for _, text := range farAddrs() {
		addr := netip.MustParseAddr(text)
		family, destinationOffset := byte(unix.NFPROTO_IPV6), uint32(24)
		if addr.Is4() {
			family, destinationOffset = unix.NFPROTO_IPV4, 16
		}
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
			&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: 1},
			&expr.Cmp{Register: 1, Data: []byte{family}},
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: destinationOffset, Len: uint32(addr.BitLen() / 8)},
			&expr.Cmp{Register: 1, Data: addr.AsSlice()},
			&expr.Counter{},
		}})
	}
	counters.conn, counters.chain = conn, chain
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("load the far side's nftables counters: %w", err)
	}
	return nil
}

// packets returns how many have arrived for each far address since the lab began.
func packets() (map[string]uint64, error) {
	counters.Lock()
	defer counters.Unlock()
	rules, err := counters.conn.GetRules(counters.chain.Table, counters.chain)
	if err != nil {
		return nil, fmt.Errorf("read packet counters: %w", err)
	}
	addrs := farAddrs()
	if len(rules) != len(addrs) {
		return nil, fmt.Errorf("%d packet counters are left of %d", len(rules), len(addrs))
	}
	counts := map[string]uint64{}
	for i, rule := range rules {
		counts[addrs[i]] = rule.Exprs[len(rule.Exprs)-1].(*expr.Counter).Packets
	}
	return counts, nil
}
