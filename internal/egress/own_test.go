package egress

import (
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/policy"
)

func TestWildcardsReachNothingWhileTheHostsAddressesAreUnknown(t *testing.T) {
	cfg := &policy.Config{}
	for _, text := range []string{"*:443", "exact.test"} {
		rule, err := policy.ParseAllow(text)
		if err != nil {
			t.Fatal(err)
		}
		cfg.Allow = append(cfg.Allow, rule)
	}
	n, err := New(cfg, Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = n.Close(nil) }()
	decide := func(name policy.Name, addr string) policy.Decision {
		return n.judge.Policy().Decide(policy.Dest{Name: name, Addr: netip.MustParseAddr(addr), Port: 443, Proto: policy.TCP})
	}
	const gained = "203.0.113.78"
	lab.Admin(t, "ip", "addr", "add", gained, "dev", "wan0")
	defer lab.Admin(t, "ip", "addr", "del", gained+"/32", "dev", "wan0")

	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	_ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max})
	wild, exact := decide("", gained), decide("exact.test", lab.Site)
	_, _, compileErr := n.compile(cfg)
	_ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
	if wild.Allow || !strings.Contains(wild.Reason, "could not be read") || !exact.Allow || compileErr == nil {
		t.Errorf("with no descriptor free: by * %+v, by name %+v, a new policy: %v", wild, exact, compileErr)
	}
	if own, other := decide("", gained), decide("", lab.Site); own.Allow || !other.Allow {
		t.Errorf("afterwards: the host %+v, another %+v", own, other)
	}
}
