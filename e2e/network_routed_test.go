package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

// eachRouted runs a test as root and under sudo, on a host that forwards.
func eachRouted(t *testing.T, test func(*testing.T, *box.Box)) {
	box.NativeOnly(t, "it refuses --net routed")
	lab.NeedRoot(t)
	lab.Sysctl(t, "net.ipv4.ip_forward", "1")
	lab.Sysctl(t, "net.ipv6.conf.all.forwarding", "1")
	for _, caller := range []box.Caller{box.Root, box.Sudo} {
		t.Run(string(caller), func(t *testing.T) { test(t, box.NewAs(t, caller)) })
	}
}

// inEachMode runs a test with the flag of each network mode that has a way out.
func inEachMode(t *testing.T, test func(t *testing.T, b *box.Box, mode string)) {
	t.Run("relay", func(t *testing.T) { test(t, box.New(t), "--net relay") })
	t.Run("routed", func(t *testing.T) { eachRouted(t, func(t *testing.T, b *box.Box) { test(t, b, "--net routed") }) })
}

// routedTraces returns the lines in which the host's network mentions a routed run.
func routedTraces(t *testing.T, iptables string) (traces []string) {
	state := lab.Admin(t, "ip", "-o", "link") + lab.Admin(t, "ip", "route") + lab.Admin(t, "ip", "-6", "route") +
		lab.Admin(t, "nft", "list", "tables") + lab.Admin(t, iptables, "-S")
	for line := range strings.Lines(state) {
		if strings.Contains(line, "egressbox") {
			traces = append(traces, line)
		}
	}
	return traces
}

func TestRoutedReachesWhatIsAllowed(t *testing.T) {
	eachRouted(t, func(t *testing.T, b *box.Box) {
		b.Need("curl", "ping")
		const flags = "--net routed --allow api.internal:443 --allow six.test"
		b.Sh(flags, box.Curl+"https://api.internal/ping https://six.test/ping && ping -c1 api.internal >/dev/null").
			Prints("pong\npong\n").Says("address and port only")
		b.Refused(flags, box.Curl+"api.internal:8080").Says("--allow api.internal:8080")
		b.Refused(flags, box.Curl+"forbidden.test").Says("--allow forbidden.test")
		b.Refused(flags, "ping -c1 "+lab.Forbidden).Says("icmp://" + lab.Forbidden)
		if traces := routedTraces(t, "iptables-nft"); len(traces) > 0 {
			t.Errorf("left on the host: %q", traces)
		}
	})
}

func TestRoutedMisuse(t *testing.T) {
	b := box.New(t)
	b.Sh("--net routed", "echo ran").Misuse("CAP_NET_ADMIN", "sudo")
	b.Sh("--net routed --max-upload 1M", "echo ran").Misuse("--max-upload", "relay")
}

func TestRoutedAfterSIGKILL(t *testing.T) {
	for _, iptables := range []string{"iptables-nft", "iptables-legacy"} {
		t.Run(iptables, func(t *testing.T) {
			eachRouted(t, func(t *testing.T, b *box.Box) {
				b.Need("curl")
				lab.Admin(t, iptables, "-P", "FORWARD", "DROP")
				t.Cleanup(func() {
					lab.Admin(t, iptables, "-P", "FORWARD", "ACCEPT")
					lab.Admin(t, "nft", "flush", "ruleset")
				})
				// A program of that name on the caller's PATH must not be what runs as root.
				planted := b.Write("../bin/iptables-legacy", "#!/bin/sh\ntouch \"$0.ran\"\n")
				b = b.With("PATH=" + filepath.Dir(planted) + ":/usr/bin:/bin")

				const flags, fetch = "--net routed --allow api.internal", box.Curl + "api.internal/ping"
				p := b.StartSh(flags, fetch+"; cat")
				p.WaitFor("pong\n")
				_ = p.Kill()
				p.Wait()
				lab.Eventually(t, "only the two rules for a missing interface are left", func() bool {
					traces := routedTraces(t, iptables)
					return len(traces) == 2 && strings.HasPrefix(traces[0], "-A FORWARD -i egressbox")
				})

				b.Sh(flags, fetch).Prints("pong\n")
				if traces := routedTraces(t, iptables); len(traces) > 0 {
					t.Errorf("left after the next run: %q", traces)
				}
				if _, err := os.Stat(planted + ".ran"); err == nil {
					t.Error("iptables was looked up on PATH")
				}
			})
		})
	}
}

func TestRoutedRunsSideBySideKeepTheirOwnPolicy(t *testing.T) {
	eachRouted(t, func(t *testing.T, b *box.Box) {
		b.Need("curl")
		lab.Admin(t, "iptables-nft", "-P", "FORWARD", "DROP")
		t.Cleanup(func() { lab.Admin(t, "nft", "flush", "ruleset") })
		hosts := []string{lab.Private, lab.Site}
		var runs []*box.Process
		for i := range 16 {
			runs = append(runs, b.StartSh("--net routed --allow "+hosts[i%2], box.Curl+hosts[0]+"; "+box.Curl+hosts[1]+"; true"))
		}
		for i, p := range runs {
			p.Wait().Prints("hello from " + hosts[i%2] + "\n")
		}
		if traces := routedTraces(t, "iptables-nft"); len(traces) > 0 {
			t.Errorf("left on the host: %q", traces)
		}
	})
}
