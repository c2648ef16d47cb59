package firewall

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"github.com/google/nftables"

	"github.com/egressbox/egressbox/policy"
)

// maxPortRanges bounds the ports set. Profiles are kept until the next Replace, and whoever runs
// the DNS for several allowed names can make new ones by pointing those names at one address.
const maxPortRanges = 1 << 19

// A generation is the sets behind one Replace, and what the kernel holds in them.
// Each array has one set for each address family.
type generation struct {
	table  *nftables.Table
	number uint32
	sets   []*nftables.Set

	ranges  [2]*nftables.Set // spans of several addresses -> profile; nil if there are none
	singles [2]*nftables.Set // spans of one address, in a hash, which loads faster; likewise
	entries [2]*nftables.Set // Entry -> profile
	ports   *nftables.Set    // intervals of profile . protocol . port

	entered    map[netip.Addr]uint32
	profiles   map[string]uint32 // by encoded ports; numbered from 1, since an unset mark is 0
	portRanges int
	newPorts   []nftables.SetElement // not queued yet
	key        []byte                // scratch space for profile
}

func newGeneration(table *nftables.Table, number uint32) *generation {
	return &generation{table: table, number: number, entered: map[netip.Addr]uint32{}, profiles: map[string]uint32{}}
}

func (g *generation) addSet(b *batch, name string, set nftables.Set) *nftables.Set {
	g.sets = append(g.sets, &set)
	set.Table, set.Name = g.table, name+"_"+strconv.FormatUint(uint64(g.number), 10)
	set.ID = uint32(len(g.sets)) //nolint:gosec // seven at most
	b.fail(b.conn.AddSet(&set, nil))
	return &set
}

func (g *generation) addMap(b *batch, name string, family int, interval bool) *nftables.Set {
	return g.addSet(b, name+families[family].name,
		nftables.Set{IsMap: true, Interval: interval, KeyType: addressType(family), DataType: nftables.TypeMark})
}

// create queues the sets, filled with spans.
func (g *generation) create(b *batch, spans []policy.Span) {
	// To the kernel this key is one 12-byte number, so it uses a tree. Declared as a
	// concatenation it would get the pipapo backend, whose inserts take quadratic time.
	key := nftables.TypeInteger
	key.Bytes = 12
	g.ports = g.addSet(b, "ports", nftables.Set{Interval: true, KeyType: key})

	var ranges, singles [2][]nftables.SetElement
	for _, span := range spans {
		profile := g.profile(b, span.Ports)
		if profile == 0 {
			continue
		}
		i := familyOf(span.First)
		first := nftables.SetElement{Key: span.First.AsSlice(), Val: native32(profile)}
		if span.First == span.Last {
			singles[i] = append(singles[i], first)
			continue
		}
		ranges[i] = append(ranges[i], first)
		if end := span.Last.Next(); end.IsValid() { // an interval with no end runs to the last address
			ranges[i] = append(ranges[i], nftables.SetElement{Key: end.AsSlice(), IntervalEnd: true})
		}
	}
	for i := range families {
		g.entries[i] = g.addMap(b, "entries", i, false)
		if len(ranges[i]) > 0 {
			g.ranges[i] = g.addMap(b, "ranges", i, true)
			addElements(b, g.ranges[i], ranges[i])
		}
		if len(singles[i]) > 0 {
			g.singles[i] = g.addMap(b, "singles", i, false)
			addElements(b, g.singles[i], singles[i])
		}
	}
	g.queuePorts(b)
}

// setEntries queues the changes that entries make. If an address is listed twice, the last one counts.
func (g *generation) setEntries(b *batch, entries []Entry) {
	for some := range slices.Chunk(entries, elementsPerMessage) {
		changes := make(map[netip.Addr]uint32, len(some))
		for _, entry := range some {
			changes[entry.Addr] = g.profile(b, entry.Ports)
		}
		g.queuePorts(b)

		var removed, added [2][]nftables.SetElement
		for addr, profile := range changes {
			i, old := familyOf(addr), g.entered[addr]
			if old == profile {
				continue
			}
			if old != 0 {
				removed[i] = append(removed[i], nftables.SetElement{Key: addr.AsSlice()})
				delete(g.entered, addr)
			}
			if profile != 0 {
				added[i] = append(added[i], nftables.SetElement{Key: addr.AsSlice(), Val: native32(profile)})
				g.entered[addr] = profile
			}
		}
		b.reserve(2 * len(changes)) // an address that changes is never missing in between
		for i, set := range g.entries {
			if len(removed[i]) > 0 {
				b.fail(b.conn.SetDeleteElements(set, removed[i]))
			}
			if len(added[i]) > 0 {
				b.fail(b.conn.SetAddElements(set, added[i]))
			}
		}
	}
}

// profile returns the number that stands for ports, or 0 for no ports.
func (g *generation) profile(b *batch, ports policy.Ports) uint32 {
	count := len(ports.TCP) + len(ports.UDP)
	if count == 0 {
		return 0
	}
	g.key = appendPorts(g.key[:0], ports)
	if profile, ok := g.profiles[string(g.key)]; ok {
		return profile
	}
	if g.portRanges += count; g.portRanges > maxPortRanges {
		b.fail(fmt.Errorf("more than %d port ranges in different combinations: use fewer distinct port lists", maxPortRanges))
		return 0
	}
	profile := uint32(len(g.profiles) + 1) //nolint:gosec // capped above
	g.profiles[string(g.key)] = profile
	g.addPorts(profile, policy.TCP, ports.TCP)
	g.addPorts(profile, policy.UDP, ports.UDP)
	return profile
}

// addPorts lays keys out as the judge chain loads them: each field padded to four bytes.
// An interval's end is exclusive, and a 1 in the port's padding is just past that port.
func (g *generation) addPorts(profile uint32, proto policy.Proto, ranges []policy.PortRange) {
	key := func(port uint16, padding byte) []byte {
		return append(binary.BigEndian.AppendUint16(append(native32(profile), byte(proto), 0, 0, 0), port), 0, padding)
	}
	for _, r := range ranges {
		g.newPorts = append(g.newPorts,
			nftables.SetElement{Key: key(r.First, 0)},
			nftables.SetElement{Key: key(r.Last, 1), IntervalEnd: true})
	}
}

func (g *generation) queuePorts(b *batch) {
	addElements(b, g.ports, g.newPorts)
	g.newPorts = nil
}

// addElements never parts an interval's start from its end, since elementsPerMessage is even.
func addElements(b *batch, set *nftables.Set, elements []nftables.SetElement) {
	for some := range slices.Chunk(elements, elementsPerMessage) {
		if b.reserve(len(some)); b.err != nil {
			return
		}
		b.fail(b.conn.SetAddElements(set, some))
	}
}

// delete removes those sets that exist. No rule refers to them, so a failure only wastes memory.
func (g *generation) delete(b *batch) {
	for _, set := range g.sets {
		b.conn.DelSet(set)
		_ = b.flush()
	}
}

// appendPorts appends bytes that are equal only for equal ports.
func appendPorts(b []byte, ports policy.Ports) []byte {
	for _, ranges := range [...][]policy.PortRange{ports.TCP, ports.UDP} {
		b = binary.AppendUvarint(b, uint64(len(ranges)))
		for _, r := range ranges {
			b = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(b, r.First), r.Last)
		}
	}
	return b
}
