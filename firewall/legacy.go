package firewall

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/coreos/go-iptables/iptables"
)

// lockWait is how many seconds iptables-legacy may wait for its lock, which concurrent runs take in turn.
const lockWait = 30

// legacyForward is the chain of iptables-legacy, which only that program can edit.
type legacyForward struct {
	iptables *iptables.IPTables
}

// findLegacy returns nil if the host has no legacy filter table for that family. It asks the
// kernel, because running iptables-legacy would create the table.
func findLegacy(family int) (chain forwardChain, warning string, err error) {
	tables, program, proto := "ip_tables_names", "iptables-legacy", iptables.ProtocolIPv4
	if family == 1 {
		tables, program, proto = "ip6_tables_names", "ip6tables-legacy", iptables.ProtocolIPv6
	}
	names, err := os.ReadFile("/proc/thread-self/net/" + tables)
	if errors.Is(err, fs.ErrPermission) {
		return nil, program + " cannot be read without root; if its FORWARD chain drops, it must accept -i and -o " + linkPrefix + "+", nil
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // no file: the module is not loaded
		return nil, "", err
	}
	if !slices.Contains(strings.Fields(string(names)), filterTable) {
		return nil, "", nil
	}
	// It runs as root, so the caller's PATH has no say.
	for _, dir := range [...]string{"/usr/sbin/", "/sbin/", "/usr/bin/", "/bin/"} {
		if _, err := os.Stat(dir + program); err != nil {
			continue
		}
		ipt, err := iptables.New(iptables.IPFamily(proto), iptables.Path(dir+program), iptables.Timeout(lockWait))
		if err != nil {
			return nil, "", fmt.Errorf("run %s: %w", dir+program, err)
		}
		return legacyForward{ipt}, "", nil
	}
	return nil, "the host has rules of " + program + " but not the program; install it if its FORWARD chain drops", nil
}

func (c legacyForward) list() (ours []forwardRule, filters bool, err error) {
	lines, err := c.iptables.List(filterTable, forward)
	for _, line := range lines {
		// -A FORWARD -i egressbox7 -j ACCEPT
		if w := strings.Fields(line); len(w) == 6 && isLinkName(w[3]) && w[5] == "ACCEPT" {
			ours = append(ours, forwardRule{link: w[3], direction: w[2]})
		} else if line != "-P "+forward+" ACCEPT" {
			filters = true
		}
	}
	return ours, filters, oneLine(err)
}

func (c legacyForward) open(link string) error {
	for _, direction := range [...]string{"-o", "-i"} {
		if err := c.iptables.Insert(filterTable, forward, 1, direction, link, "-j", "ACCEPT"); err != nil {
			return oneLine(err)
		}
	}
	return nil
}

func (c legacyForward) remove(r forwardRule) error {
	return oneLine(c.iptables.Delete(filterTable, forward, r.direction, r.link, "-j", "ACCEPT"))
}

// oneLine flattens an error that quotes the program's output.
func oneLine(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(strings.Join(strings.Fields(err.Error()), " "))
}
