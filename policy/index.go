package policy

import (
	"net/netip"
	"slices"
)

// ruleIndex finds the rules for a host, in time that does not depend on how many other hosts have rules.
type ruleIndex struct {
	exact    map[Name][]*rule
	wildcard map[Name][]*rule
	prefix   map[netip.Prefix][]*rule
	lengths  []int // each length that a key of prefix has, ascending
	anyHost  []*rule
}

func addRule[K comparable](m *map[K][]*rule, key K, r *rule) {
	if *m == nil {
		*m = make(map[K][]*rule)
	}
	(*m)[key] = append((*m)[key], r)
}

func (x *ruleIndex) add(r *rule) {
	switch r.kind {
	case hostExact:
		addRule(&x.exact, r.name, r)
	case hostWildcard:
		addRule(&x.wildcard, r.name, r)
	case hostAny:
		x.anyHost = append(x.anyHost, r)
	case hostAddress, hostLocalhost:
		for _, prefix := range r.prefixes() {
			addRule(&x.prefix, prefix, r)
			if i, found := slices.BinarySearch(x.lengths, prefix.Bits()); !found {
				x.lengths = slices.Insert(x.lengths, i, prefix.Bits())
			}
		}
	}
}

func (x *ruleIndex) hasNames() bool { return len(x.exact)+len(x.wildcard) > 0 }

// match returns, in a new slice, the rules whose host covers d, the most specific first. It ignores ports.
func (x *ruleIndex) match(d Dest) []*rule {
	var found []*rule
	for _, name := range [...]Name{d.Name, d.Alias} {
		if name != "" {
			found = x.appendWildcards(append(found, x.exact[name]...), name.parent())
		}
	}
	return append(x.appendPrefixes(found, d.Addr), x.anyHost...)
}

// appendWildcards appends the rules that cover every name under suffix.
func (x *ruleIndex) appendWildcards(found []*rule, suffix Name) []*rule {
	for ; suffix != "" && len(x.wildcard) > 0; suffix = suffix.parent() {
		found = append(found, x.wildcard[suffix]...)
	}
	return found
}

// appendPrefixes appends the address rules that cover addr, the narrowest first.
func (x *ruleIndex) appendPrefixes(found []*rule, addr netip.Addr) []*rule {
	for _, bits := range slices.Backward(x.lengths) {
		// A length that only the other family has gives an invalid prefix, which is no key.
		prefix := netip.PrefixFrom(addr, bits).Masked()
		found = append(found, x.prefix[prefix]...)
	}
	return found
}

// matchDenies is match for deny rules, which also cover the NAT64 and 6to4 spellings of their addresses.
func (x *ruleIndex) matchDenies(d Dest) []*rule {
	found := x.match(d)
	if inner, ok := embeddedIPv4(d.Addr); ok {
		found = x.appendPrefixes(found, inner)
	}
	return found
}

// onPort keeps, in place, the rules that have d's port.
func onPort(rules []*rule, d Dest) []*rule {
	return slices.DeleteFunc(rules, func(r *rule) bool { return !r.ports.Contains(d.Proto, d.Port) })
}
