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

// A generation is the sets behind one Replace, and what the kernel holds in them.
// Each array has one set for each address family.
type generation struct {
	conn   *conn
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
	key        []byte // scratch space for profile
}

// create makes the sets, and fills them with spans.
func (g *generation) create(spans []policy.Span) error {
	g.entered, g.profiles = map[netip.Addr]uint32{}, map[string]uint32{}
	var ranges, singles [2]uint32
	for _, span := range spans {
		if span.First == span.Last {
			singles[familyOf(span.First)]++
		} else {
			ranges[familyOf(span.First)]++
		}
	}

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
	for i, f := range families {
		toProfile := nftables.Set{IsMap: true, KeyType: addressType(i), DataType: nftables.TypeMark}
		g.entries[i] = add("entries"+f.name, toProfile)
		if toProfile.Size = singles[i]; singles[i] > 0 { // with a size, the hash never has to grow
			g.singles[i] = add("singles"+f.name, toProfile)
		}
		if toProfile.Size, toProfile.Interval = 0, true; ranges[i] > 0 {
			g.ranges[i] = add("ranges"+f.name, toProfile)
		}
	}
	if err := errors.Join(err, g.conn.flush()); err != nil {
		return err
	}
	return g.setSpans(spans)
}

func (g *generation) setSpans(spans []policy.Span) error {
	l := &loader{conn: g.conn}
	profiles := make([]uint32, len(spans))
	for n, span := range spans {
		profiles[n] = g.profile(l, span.Ports)
	}
	// One kind at a time, so that each message holds many elements.
	for _, single := range [...]bool{true, false} {
		for n, span := range spans {
			switch i := familyOf(span.First); {
			case single != (span.First == span.Last):
			case single:
				l.add(g.singles[i], span.First.AsSlice(), native32(profiles[n]))
			default:
				l.add(g.ranges[i], span.First.AsSlice(), native32(profiles[n]))
				if end := span.Last.Next(); end.IsValid() { // an interval with no end runs to the last address
					l.end(g.ranges[i], end.AsSlice())
				}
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
