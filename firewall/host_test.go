package firewall_test

import (
	"errors"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/firewall"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

func closeHost(h *firewall.Host) error {
	socket, err := h.Close()
	_ = socket.Close()
	return err
}

// The kernel's listings are torn by concurrent changes. No run may lose its rules to that, or leave them.
func TestConcurrentRunsMindTheirOwnForwardRules(t *testing.T) {
	lab.Admin(t, "iptables-nft", "-P", "FORWARD", "DROP")
	t.Cleanup(func() { lab.Admin(t, "nft", "flush", "ruleset") })
	rules := func() int { return strings.Count(lab.Admin(t, "iptables-nft", "-S", "FORWARD"), "egressbox") }
	open := func(slot int) *firewall.Host {
		host, err := firewall.OpenHost()
		if err != nil {
			panic(err)
		}
		if err = host.Claim(firewall.LinkName(slot)); err == nil {
			_, err = host.OpenForward(false)
		}
		if err != nil {
			t.Error(err)
		}
		return host
	}
	hosts := make([]*firewall.Host, 100)
	each := func(do func(i int)) {
		var all sync.WaitGroup
		for i := range hosts {
			all.Go(func() { do(i) })
		}
		all.Wait()
	}
	closeOne := func(i int) {
		if err := closeHost(hosts[i]); err != nil {
			t.Error(err)
		}
	}
	each(func(i int) { hosts[i] = open(i) })
	each(func(i int) {
		if i%2 == 0 {
			closeOne(i)
			hosts[i] = open(len(hosts) + i)
		}
	})
	if got := rules(); got != 2*len(hosts) {
		t.Errorf("%d rules for %d runs", got, len(hosts))
	}
	if each(closeOne); rules() != 0 {
		t.Errorf("%d rules are left", rules())
	}
}

func TestClaimIsExclusiveUntilItsOwnerEnds(t *testing.T) {
	var hosts [2]*firewall.Host
	for i := range hosts {
		var err error
		if hosts[i], err = firewall.OpenHost(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = closeHost(hosts[i]) })
	}
	name := firewall.LinkName(7)
	if err := hosts[0].Claim(name); err != nil {
		t.Fatal(err)
	}
	if err := hosts[1].Claim(name); !errors.Is(err, unix.EEXIST) {
		t.Errorf("a second claim: %v", err)
	}
	if err := errors.Join(hosts[0].Release(), hosts[1].Claim(name), closeHost(hosts[1]), hosts[0].Claim(name)); err != nil {
		t.Errorf("after Release and after Close: %v", err)
	}
}

func TestCloseDoesNotLeaveTheTableToTheSocket(t *testing.T) {
	host, err := firewall.OpenHost()
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(host.Claim(firewall.LinkName(7)), host.Masquerade(1, nil)); err != nil {
		t.Fatal(err)
	}
	socket, err := host.Close()
	if err != nil || socket == nil {
		t.Fatal(socket, err)
	}
	defer socket.Close()
	if tables := lab.Admin(t, "nft", "list", "tables"); strings.Contains(tables, "egressbox") {
		t.Errorf("left on the host: %s", tables)
	}
}
