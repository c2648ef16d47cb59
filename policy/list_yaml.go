package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// endpointsKey opens the list of destinations in a workflow's harden-runner step.
const endpointsKey = "allowed-endpoints:"

// isYAMLKey reports whether word is like "with:". No rule is.
func isYAMLKey(word string) bool {
	key, ok := strings.CutSuffix(word, ":")
	return ok && key != "" && !strings.ContainsFunc(key, func(r rune) bool { return r != '-' && r != '_' && !isASCIIAlphanumeric(r) })
}

// afterYAMLKey returns the words of a "key: value" line that are rules. It reads one step, and
// never a whole workflow, in which each line of a script could pass for a host.
func (l *list) afterYAMLKey(words []string) ([]string, error) {
	key, value := words[0], words[1:]
	opensBlock := len(value) == 1 && slices.Contains([]string{">", ">-", ">+", "|", "|-", "|+"}, value[0])
	ofTheStep := slices.Contains([]string{"steps:", "name:", "uses:", "with:", "egress-policy:"}, key) || strings.HasPrefix(key, "disable-")
	switch {
	case key == endpointsKey && l.key == "deny":
		return nil, errors.New("allowed-endpoints lists what to allow; give this file to --allow-file")
	case key == endpointsKey && !opensBlock:
		return value, nil
	case key == endpointsKey, l.hasEndpoints && ofTheStep && !opensBlock:
		return nil, nil
	case l.hasEndpoints:
		return nil, fmt.Errorf("%s is not part of harden-runner's list; keep only the allowed-endpoints block of one job", quoteInput(key))
	}
	return nil, fmt.Errorf("%s is a heading or a YAML key, or lacks its port; keep one rule a line, and start a comment with #", quoteInput(key))
}
