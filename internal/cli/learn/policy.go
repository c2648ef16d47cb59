package learn

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/egressbox/egressbox/policy"
)

const (
	// discardPort lets a name resolve while opening as little as a rule can.
	discardPort = 9
	// portsPerRule keeps a rule short enough to read, and to parse.
	portsPerRule = 64
)

// A Policy is what was learnt, on top of the settings that the run was given.
type Policy struct {
	Learnt, Refused int  // how many new rules there are, and how many commented out
	Incomplete      bool // there were too many destinations to keep

	rules   []learntRule
	refused []string
}

type learntRule struct{ text, comment string }

// Policy works out the rules that given lacks. hosts is the text of the host's hosts file.
func (l *Learner) Policy(given *policy.Config, hosts string) (*Policy, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	before, err := policy.New(given.Allow, given.Deny, given.AllowPrivate)
	if err != nil {
		return nil, err
	}
	hostsWords := strings.Fields(strings.ToLower(strings.ReplaceAll(hosts, "#", " ")))
	// An exact rule for a hosts-file name can lead to the host's loopback, which
	// learning never allows. Such a name counts only if it was seen to lead elsewhere.
	inward := func(name policy.Name) bool {
		return strings.HasSuffix("."+string(name), ".localhost") ||
			!l.lookups[name] && (slices.Contains(hostsWords, string(name)) || slices.Contains(hostsWords, string(name)+"."))
	}

	p := &Policy{Incomplete: l.overflow}
	allow := slices.Clone(given.Allow)
	add := func(text, comment string) {
		if rule, err := policy.ParseAllow(text); err == nil {
			allow = append(allow, rule)
			p.rules = append(p.rules, learntRule{text, comment})
			p.Learnt++
		}
	}
	refusals := slices.Collect(maps.Keys(l.refusals))

	used := map[policy.Name]bool{}
	groups := l.missing(before)
	for _, g := range slices.SortedFunc(maps.Keys(groups), compareGroups) {
		used[g.name] = true
		for ports := range slices.Chunk(groups[g], portsPerRule) {
			if text := g.rule(ports); inward(g.name) {
				refusals = append(refusals, text)
			} else {
				add(text, g.comment())
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(l.lookups)) {
		if !used[name] && !inward(name) && !before.Lookup(name).Allow {
			add(fmt.Sprintf("%s:%d", name, discardPort), "# only looked up; the discard port lets it resolve")
		}
	}
	p.suggest(refusals)
	if _, err := policy.New(allow, given.Deny, given.AllowPrivate); err != nil {
		return nil, fmt.Errorf("what the command needs does not fit the rules given: %w", err)
	}
	return p, nil
}

// A group is the flows that one rule can cover.
type group struct {
	name         policy.Name // empty if host is an address
	host, scheme string
}

func compareGroups(a, b group) int {
	return cmp.Or(strings.Compare(a.host, b.host), strings.Compare(a.scheme, b.scheme))
}

func (g group) rule(ports []uint16) string {
	items := make([]string, len(ports))
	for i, port := range ports {
		items[i] = strconv.Itoa(int(port))
	}
	return g.scheme + g.host + ":" + strings.Join(items, ",")
}

func (g group) comment() string {
	if g.scheme == "tcp://" {
		return "# the client did not present the name, so it cannot be checked"
	}
	return ""
}

// missing returns, sorted, the ports of the flows that before does not let through.
func (l *Learner) missing(before *policy.Policy) map[group][]uint16 {
	needed := map[policy.Dest]bool{} // as in flows, but one entry for all of a name's addresses
	for dest, opaque := range l.flows {
		byName := policy.Dest{Name: dest.Name, Port: dest.Port, Proto: dest.Proto}
		decision := before.Decide(dest)
		covered := decision.Allow && (!opaque || decision.Check != policy.CheckName)
		// A name resolves only under a rule by name; and a plain rule would undo the operator's HTTP rules.
		if covered && (dest.Name == "" || before.Lookup(dest.Name).Allow) || before.Decide(byName).Intercept {
			continue
		}
		if dest.Name != "" {
			dest = byName
		}
		needed[dest] = needed[dest] || opaque
	}
	groups := map[group][]uint16{}
	for dest, opaque := range needed {
		g := group{name: dest.Name, host: string(dest.Name)}
		if dest.Name == "" {
			g.host = dest.Addr.String()
		}
		if strings.Contains(g.host, ":") {
			g.host = "[" + g.host + "]"
		}
		if dest.Proto == policy.UDP {
			g.scheme = "udp://"
		} else if opaque {
			g.scheme = "tcp://"
		}
		groups[g] = append(groups[g], dest.Port)
	}
	for _, ports := range groups {
		slices.Sort(ports)
	}
	return groups
}

// suggest keeps rules for the operator to judge.
func (p *Policy) suggest(rules []string) {
	slices.Sort(rules)
	for _, text := range slices.Compact(rules) {
		if rule, err := policy.ParseAllow(text); err == nil && !rule.Wildcard() {
			p.refused = append(p.refused, text)
		}
	}
	p.Refused = len(p.refused)
}
