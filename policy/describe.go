package policy

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Describe says in words what the rule covers, with the defaults filled in.
func (r Rule) Describe() string {
	if r.rule == nil {
		return ""
	}
	var host string
	switch r.kind {
	case hostWildcard:
		host = "subdomains of " + string(r.name)
	case hostAny:
		host = "any host"
		if !r.deny {
			host = "any public host"
		}
	case hostLocalhost:
		host = "this machine's loopback"
	case hostAddress:
		host = r.prefix.String()
		if r.prefix.IsSingleIP() {
			host = r.prefix.Addr().String()
		}
	default:
		host = string(r.name)
	}
	text := host + ", " + r.ports.Describe()
	switch {
	case r.request != nil:
		text += ", matching requests only"
	case r.uninspected && !r.deny:
		text += ", no name check"
	}
	return text
}

// Wildcard reports whether the rule's host is * or *.NAME, which do not lead to private addresses.
func (r Rule) Wildcard() bool {
	return r.rule != nil && (r.kind == hostWildcard || r.kind == hostAny)
}

// Describe lists the ports for people, as in "TCP 80,443".
func (p Ports) Describe() string {
	var parts []string
	add := func(protos string, ranges []PortRange) {
		var items []string
		for _, r := range ranges {
			switch {
			case r == everyPort()[0]:
				items = append(items, "on every port")
			case r.First == r.Last:
				items = append(items, strconv.Itoa(int(r.First)))
			default:
				items = append(items, fmt.Sprintf("%d-%d", r.First, r.Last))
			}
		}
		if len(items) > 0 {
			parts = append(parts, protos+" "+strings.Join(items, ","))
		}
	}
	if slices.Equal(p.TCP, p.UDP) {
		add("TCP and UDP", p.TCP)
	} else {
		add("TCP", p.TCP)
		add("UDP", p.UDP)
	}
	return strings.Join(parts, " and ")
}
