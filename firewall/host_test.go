package firewall_test

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/firewall"
	"github.com/egressbox/egressbox/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

func TestClaimIsExclusiveUntilItsOwnerEnds(t *testing.T) {
	var hosts [2]*firewall.Host
	for i := range hosts {
		var err error
		if hosts[i], err = firewall.OpenHost(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = hosts[i].Close() })
	}
	name := firewall.LinkName(7)
	if err := hosts[0].Claim(name); err != nil {
		t.Fatal(err)
	}
	if err := hosts[1].Claim(name); !errors.Is(err, unix.EEXIST) {
		t.Errorf("a second claim: %v", err)
	}
	if err := errors.Join(hosts[0].Release(), hosts[1].Claim(name), hosts[1].Close(), hosts[0].Claim(name)); err != nil {
		t.Errorf("after Release and after Close: %v", err)
	}
}
