package firewall

import (
	"encoding/binary"
	"errors"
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
type generation struct {
	conn   *conn
	table  *nftables.Table
	number uint32
	sets   []*nftables.Set

	spans   [2]*nftables.Set // Span -> profile, for each address family; nil if it has none
	entries [2]*nftables.Set // Entry -> profile, for each address family
	ports   *nftables.Set    // intervals of portKey

	entered    map[netip.Addr]uint32
	profiles   map[string]uint32 // by encoded ports; numbered from 1, since an unset mark is 0
	portRanges int
}

func newGeneration(c *conn, table *nftables.Table, number uint32) *generation {
	return &generation{conn: c, table: table, number: number, entered: map[netip.Addr]uint32{}, profiles: map[string]uint32{}}
}

// load makes the sets, and fills them.
func (g *generation) load(spans []policy.Span, entries []Entry) error {
	g.ports = &nftables.Set{Interval: true, KeyType: portKeyType()}
	err := g.addSet("ports", g.ports)
	for i, f := range families {
		g.entries[i] = profileMap(i)
		err = errors.Join(err, g.addSet("entries"+f.name, g.entries[i]))
		if slices.ContainsFunc(spans, func(s policy.Span) bool { return familyOf(s.First) == i }) {
			g.spans[i] = profileMap(i)
			g.spans[i].Interval = true
			err = errors.Join(err, g.addSet("spans"+f.name, g.spans[i]))
		}
	}
	if err := errors.Join(err, g.conn.flush()); err != nil {
		return err
	}
	if err := g.addSpans(spans); err != nil {
		return err
	}
	return g.setEntries(entries, true)
}

func profileMap(family int) *nftables.Set {
	return &nftables.Set{IsMap: true, KeyType: addressType(family), DataType: nftables.TypeMark}
}

// addSet queues the making of a set, for the next flush.
func (g *generation) addSet(name string, set *nftables.Set) error {
	g.sets = append(g.sets, set)
	set.Table, set.Name, set.ID = g.table, name+"_"+strconv.FormatUint(uint64(g.number), 10), uint32(len(g.sets))
	return g.conn.AddSet(set, nil)
}

func (g *generation) addSpans(spans []policy.Span) error {
	l := &loader{conn: g.conn}
	// The ports go first, since the loader starts a new message whenever the set changes.
	profiles := make([]uint32, len(spans))
	for i, span := range spans {
		profiles[i] = g.profile(l, span.Ports)
	}
	for i, span := range spans {
		set := g.spans[familyOf(span.First)]
		l.add(set, span.First.AsSlice(), native32(profiles[i]))
		if end := span.Last.Next(); end.IsValid() { // an interval with no end runs to the last address
			l.end(set, end.AsSlice())
		}
		l.mayCommit()
	}
	return l.finish()
}

// setEntries applies entries in order. One without ports is removed unless keepEmpty is set.
// After an error, g no longer knows what the kernel holds.
func (g *generation) setEntries(entries []Entry, keepEmpty bool) error {
	l := &loader{conn: g.conn}
	for _, entry := range entries {
		set, profile := g.entries[familyOf(entry.Addr)], g.profile(l, entry.Ports)
		old, present := g.entered[entry.Addr]
		wanted := profile != 0 || keepEmpty
		if old == profile && present == wanted {
			continue
		}
		// These two share a transaction, so an address that changes is never missing in between.
		if present {
			l.remove(set, entry.Addr.AsSlice())
			delete(g.entered, entry.Addr)
		}
		if wanted {
			l.add(set, entry.Addr.AsSlice(), native32(profile))
			g.entered[entry.Addr] = profile
		}
		l.mayCommit()
	}
	return l.finish()
}

// profile returns the number that stands for ports, or 0 for no ports, and loads it if it is new.
func (g *generation) profile(l *loader, ports policy.Ports) uint32 {
	if ports.Empty() {
		return 0
	}
	var key []byte
	for _, ranges := range [...][]policy.PortRange{ports.TCP, ports.UDP} {
		key = binary.AppendUvarint(key, uint64(len(ranges)))
		for _, r := range ranges {
			key = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(key, r.First), r.Last)
		}
	}
	if profile, ok := g.profiles[string(key)]; ok {
		return profile
	}
	g.portRanges += len(ports.TCP) + len(ports.UDP)
	if g.portRanges > maxPortRanges {
		l.err = fmt.Errorf("more than %d port ranges in different combinations; use fewer distinct port lists", maxPortRanges)
		return 0
	}
	profile := uint32(len(g.profiles) + 1)
	g.profiles[string(key)] = profile
	g.addPorts(l, profile, policy.TCP, ports.TCP)
	g.addPorts(l, profile, policy.UDP, ports.UDP)
	return profile
}

// portKey is profile . protocol . port as the judge chain loads it: each field padded to four bytes.
func portKey(profile uint32, proto policy.Proto, port uint16, padding byte) []byte {
	return append(binary.BigEndian.AppendUint16(append(native32(profile), byte(proto), 0, 0, 0), port), 0, padding)
}

// portKeyType is to the kernel one 12-byte number, so that intervals get a tree. Declared as a
// concatenation they would get the pipapo backend, whose inserts take quadratic time.
func portKeyType() nftables.SetDatatype {
	key := nftables.TypeInteger
	key.Bytes = 12
	return key
}

func (g *generation) addPorts(l *loader, profile uint32, proto policy.Proto, ranges []policy.PortRange) {
	for _, r := range ranges {
		l.add(g.ports, portKey(profile, proto, r.First, 0), nil)
		// An interval's end is exclusive, and a 1 in the port's padding is just past that port.
		l.end(g.ports, portKey(profile, proto, r.Last, 1))
		l.mayCommit()
	}
}

// delete removes the sets. No rule refers to them, so a failure only wastes memory.
func (g *generation) delete() {
	for _, set := range g.sets {
		g.conn.DelSet(set)
	}
	_ = g.conn.flush()
}
