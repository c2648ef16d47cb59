package firewall_test

import (
	"errors"
	"net/netip"
	"os"
	"runtime/debug"
	"testing"

	"github.com/google/nftables"

	"github.com/egressbox/egressbox/firewall"
	"github.com/egressbox/egressbox/netns"
	"github.com/egressbox/egressbox/policy"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newFirewall installs a firewall in a namespace of its own.
func newFirewall(t *testing.T) (f *firewall.Firewall, ns *netns.Namespace) {
	ns = netns.New()
	t.Cleanup(func() { _ = ns.Close() })
	must(t, ns.Do(func() (err error) {
		f, err = firewall.New(firewall.Config{
			SandboxLink: 1000,
			Sandbox:     []netip.Addr{netip.MustParseAddr("192.0.0.6")},
			Gateway:     []netip.Addr{netip.MustParseAddr("192.0.0.5")},
		})
		return err
	}))
	t.Cleanup(func() { _ = f.Close() })
	return f, ns
}

// listed returns the IPv4 addresses at which the namespace's spans and entries start.
func listed(t *testing.T, ns *netns.Namespace) map[string]bool {
	found := map[string]bool{}
	must(t, ns.Do(func() error {
		var conn nftables.Conn
		sets, err := conn.GetSets(&nftables.Table{Family: nftables.TableFamilyINet, Name: "egressbox"})
		for _, set := range sets {
			elements, listErr := conn.GetSetElements(set)
			err = errors.Join(err, listErr)
			for _, e := range elements {
				if len(e.Key) == 4 && !e.IntervalEnd {
					found[netip.AddrFrom4([4]byte(e.Key)).String()] = true
				}
			}
		}
		return err
	}))
	return found
}

func oneAddress(text string) []policy.Span {
	addr := netip.MustParseAddr(text)
	return []policy.Span{{First: addr, Last: addr, Ports: policy.Ports{TCP: []policy.PortRange{{First: 80, Last: 80}}}}}
}

func TestCloseLeavesNoDescriptor(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // or a finalizer could hide a leak
	descriptors := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		must(t, err)
		return len(entries)
	}
	before := descriptors()
	f, ns := newFirewall(t)
	var hold *firewall.LoopbackHold
	must(t, ns.Do(func() (err error) { hold, err = firewall.NewLoopbackHold(); return err }))
	must(t, f.Replace(oneAddress("203.0.113.1"), nil))
	if descriptors() <= before {
		t.Fatal("an open firewall holds no descriptor, so this test shows nothing")
	}
	must(t, errors.Join(f.Close(), f.Close(), hold.Close(), ns.Close()))
	if after := descriptors(); after > before {
		t.Errorf("%d descriptors before, and %d after", before, after)
	}
}

func TestAClosedFirewallKeepsItsTable(t *testing.T) {
	f, ns := newFirewall(t)
	must(t, f.Replace(oneAddress("203.0.113.1"), nil))
	must(t, f.Close())
	other := oneAddress("203.0.113.2")
	for call, err := range map[string]error{
		"Admit":    f.Admit([]firewall.Entry{{Addr: other[0].First, Ports: other[0].Ports}}),
		"Replace":  f.Replace(other, nil),
		"SkipHold": f.SkipHold(nil),
	} {
		if !errors.Is(err, os.ErrClosed) {
			t.Errorf("%s after Close: %v", call, err)
		}
	}
	if got := listed(t, ns); len(got) != 1 || !got["203.0.113.1"] {
		t.Errorf("the table has %v", got)
	}
}

func TestStagedSpansComeWithTheNextReplaceOnly(t *testing.T) {
	f, ns := newFirewall(t)
	f.Stage(oneAddress("203.0.113.1"))
	must(t, f.Replace(oneAddress("203.0.113.3"), nil))
	if got := listed(t, ns); len(got) != 2 || !got["203.0.113.1"] || !got["203.0.113.3"] {
		t.Errorf("the table has %v", got)
	}
	must(t, f.Replace(nil, nil))
	if got := listed(t, ns); len(got) != 0 {
		t.Errorf("the emptied table has %v", got)
	}
}
