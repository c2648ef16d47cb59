package policy

import "slices"

// ruleIndex finds the rules for a host in time that hardly depends on how many other hosts have rules.
type ruleIndex struct {
	exact    map[Name][]*rule
	wildcard map[Name][]*rule
	prefix   prefixIndex
	anyHost  []*rule
}

// indexFor returns an empty index with room for rules. Growing its maps would double the time that a long list takes.
func indexFor(rules []Rule) ruleIndex {
	var count [hostLocalhost + 1]int
	for _, r := range rules {
		if r.rule != nil {
			count[r.kind]++
		}
	}
	return ruleIndex{
		exact:    make(map[Name][]*rule, count[hostExact]),
		wildcard: make(map[Name][]*rule, count[hostWildcard]),
		prefix:   prefixIndex{added: make([]prefixRule, 0, count[hostAddress])},
	}
}

func addRule(m *map[Name][]*rule, key Name, r *rule) {
	if *m == nil {
		*m = make(map[Name][]*rule)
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
	case hostAddress:
		x.prefix.add(r.prefix, r)
	case hostLocalhost:
		for _, p := range r.prefixes() {
			x.prefix.add(p, r)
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
	return append(x.prefix.appendRules(found, d.Addr), x.anyHost...)
}

// appendWildcards appends the rules that cover every name under suffix.
func (x *ruleIndex) appendWildcards(found []*rule, suffix Name) []*rule {
	for ; suffix != "" && len(x.wildcard) > 0; suffix = suffix.parent() {
		found = append(found, x.wildcard[suffix]...)
	}
	return found
}

// matchDenies is match for deny rules, which also cover the NAT64 and 6to4 spellings of their addresses.
func (x *ruleIndex) matchDenies(d Dest) []*rule {
	found := x.match(d)
	if len(x.prefix.nodes) == 0 {
		return found
	}
	if inner, ok := embeddedIPv4(d.Addr); ok {
		found = x.prefix.appendRules(found, inner)
	}
	return found
}

// onPort keeps, in place, the rules that have d's port.
func onPort(rules []*rule, d Dest) []*rule {
	return slices.DeleteFunc(rules, func(r *rule) bool { return !r.ports.Contains(d.Proto, d.Port) })
}
