package firewall

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"strconv"

	"github.com/google/nftables"

	"github.com/egressbox/egressbox/policy"
)

// maxPortRanges bounds the ports set. Profiles are kept until the next Replace, and whoever runs
// the DNS for several allowed names can make new ones by pointing those names at one address.
const maxPortRanges = 1 << 19

// A spanSet maps the spans of one shape to their profiles.
type spanSet struct {
	shape
	set *nftables.Set
}

// A generation is the sets behind one Replace, and what the kernel holds in them.
type generation struct {
	conn   *conn
	table  *nftables.Table
	number uint32
	sets   []*nftables.Set

	spans   []spanSet
	entries [2]*nftables.Set // Entry -> profile, for each address family
	ports   *nftables.Set    // intervals of profile . protocol . port

	entered    map[netip.Addr]uint32
	profiles   map[string]uint32 // by encoded ports; numbered from 1, since an unset mark is 0
	portRanges int
	key        []byte // scratch space for profile
}

// create makes the sets, and fills them with spans.
func (g *generation) create(spans []policy.Span) error {
	g.entered, g.profiles = map[netip.Addr]uint32{}, map[string]uint32{}
	var err error
	add := func(name string, set nftables.Set) *nftables.Set {
		g.sets = append(g.sets, &set)
		set.Table, set.Name = g.table, name+"_"+strconv.FormatUint(uint64(g.number), 10)
		set.ID = uint32(len(g.sets))
		err = errors.Join(err, g.conn.AddSet(&set, nil))
		return &set
	}
	// To the kernel this key is one 12-byte number, so it uses a tree. Declared as a
	// concatenation it would get the pipapo backend, whose inserts take quadratic time.
	key := nftables.TypeInteger
	key.Bytes = 12
	g.ports = add("ports", nftables.Set{Interval: true, KeyType: key})
	toProfile := func(family int) nftables.Set {
		return nftables.Set{IsMap: true, KeyType: addressType(family), DataType: nftables.TypeMark}
	}
	for i, f := range families {
		g.entries[i] = add("entries"+f.name, toProfile(i))
	}
	groups := groupSpans(spans)
	for _, group := range groups {
		set, name := toProfile(group.family), "ranges"+families[group.family].name
		if set.Interval = group.bits == anyLength; !set.Interval {
			set.Size = uint32(len(group.members)) // so the hash never has to grow
			name += "_by" + strconv.Itoa(group.bits)
		}
		g.spans = append(g.spans, spanSet{group.shape, add(name, set)})
	}
	if err := errors.Join(err, g.conn.flush()); err != nil {
		return err
	}
	return g.setSpans(groups, spans)
}

// setSpans fills one set at a time, so that each message holds many elements.
func (g *generation) setSpans(groups []spanGroup, spans []policy.Span) error {
	l := &loader{conn: g.conn}
	profiles := make([]uint32, len(spans))
	for n, span := range spans {
		profiles[n] = g.profile(l, span.Ports)
	}
	for i, group := range groups {
		set := g.spans[i].set
		for _, n := range group.members {
			l.add(set, spans[n].First.AsSlice(), native32(profiles[n]))
			if end := spans[n].Last.Next(); group.bits == anyLength && end.IsValid() { // an interval with no end runs to the last address
				l.end(set, end.AsSlice())
			}
			l.mayCommit()
		}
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
	g.key = g.key[:0]
	for _, ranges := range [...][]policy.PortRange{ports.TCP, ports.UDP} {
		g.key = binary.AppendUvarint(g.key, uint64(len(ranges)))
		for _, r := range ranges {
			g.key = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(g.key, r.First), r.Last)
		}
	}
	if profile, ok := g.profiles[string(g.key)]; ok {
		return profile
	}
	if g.portRanges += len(ports.TCP) + len(ports.UDP); g.portRanges > maxPortRanges {
		l.err = fmt.Errorf("more than %d port ranges in different combinations; use fewer distinct port lists", maxPortRanges)
		return 0
	}
	profile := uint32(len(g.profiles) + 1)
	g.profiles[string(g.key)] = profile
	g.addPorts(l, profile, policy.TCP, ports.TCP)
	g.addPorts(l, profile, policy.UDP, ports.UDP)
	return profile
}

// addPorts lays keys out as the judge chain loads them: each field padded to four bytes.
// An interval's end is exclusive, and a 1 in the port's padding is just past that port.
func (g *generation) addPorts(l *loader, profile uint32, proto policy.Proto, ranges []policy.PortRange) {
	key := func(port uint16, padding byte) []byte {
		return append(binary.BigEndian.AppendUint16(append(native32(profile), byte(proto), 0, 0, 0), port), 0, padding)
	}
	for _, r := range ranges {
		l.add(g.ports, key(r.First, 0), nil)
		l.end(g.ports, key(r.Last, 1))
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
