package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

func TestNoRuleLetsNothingOut(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Need("curl", "python3")
		b.Write("udp.py", pyEchoUDP)
		b.Write("empty", "# no hosts yet\n")
		for _, flags := range []string{"", "--net none", "--deny www.site.test", "--allow-file empty"} {
			b.Refused(flags, box.Curl+"forbidden.test || "+box.Curl+lab.Forbidden+" || "+box.Curl+"["+lab.Forbidden6+"]")
			b.Refused(flags, "python3 udp.py "+lab.Forbidden)
		}
		if n := b.Far.Packets(lab.Resolver); n > 0 {
			t.Errorf("%d packets reached the resolver: %v", n, b.Far.Queries())
		}
		b.Sh("--allow www.site.test", box.Curl+"www.site.test/ping").Prints("pong\n")
	})
}

func TestOtherResolversNeedARule(t *testing.T) {
	b := box.New(t)
	b.Need("dig")
	dig := "dig +short +tries=1 +time=30 @" + lab.Resolver + " "
	for _, transport := range []string{"+notcp ", "+tcp "} {
		b.Refused("--allow *.site.test:*", dig+transport+"leak.site.test").Says(lab.Resolver + ":53")
	}
	if n := b.Far.Packets(lab.Resolver); n > 0 {
		t.Errorf("%d packets reached the resolver", n)
	}
	b.Sh("--allow udp://"+lab.Resolver+":53", dig+"neighbour.test").Prints(lab.Site + "\n")
}

// A refusal must be an error that the client sees, not silence that it has to time out on.
func TestRefusalsNeedNoTimeout(t *testing.T) {
	b := box.New(t)
	b.Py("--allow www.site.test", `import socket, sys
socket.gethostbyname("www.site.test")
for kind in socket.SOCK_STREAM, socket.SOCK_DGRAM:
    for host in sys.argv[1:]:
        for _ in range(30):  # More than the kernel's usual burst of ICMP errors.
            s = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, kind)
            s.settimeout(30)
            try:
                s.connect((host, 443 if kind == socket.SOCK_DGRAM else 444)); s.send(b"QUIC"); s.recv(1)
                sys.exit(f"{host} answered")
            except (ConnectionRefusedError, PermissionError): pass
            except OSError as e:
                if "unreachable" not in str(e) and "No route" not in str(e): raise
print("all refused")`, lab.Site, lab.Forbidden, lab.Forbidden6, lab.Blackhole).Prints("all refused\n")
	if n := b.Far.Packets(lab.Site); n > 0 {
		t.Errorf("%d packets reached a refused port", n)
	}
}

func TestEachRefusalIsExplainedOnceWithAFlagThatWorks(t *testing.T) {
	b := box.New(t)
	b.Need("curl", "python3")
	b.Write("udp.py", pyEchoUDP)
	for _, c := range []struct{ command, fix string }{
		{box.Curl + "neighbour.test", "--allow neighbour.test"},
		{box.Curl + "api.internal:8080", "--allow api.internal:8080"},
		{box.Curl + lab.Edge, "--allow " + lab.Edge + ":80"},
		{box.Curl + "[" + lab.Site6 + "]", "--allow '[" + lab.Site6 + "]:80'"},
		{"python3 udp.py " + lab.Edge, "--allow udp://" + lab.Edge + ":7001"},
		{box.Curl + "private.site.test", "--allow-private " + lab.Private + "/32"},
	} {
		t.Run(c.fix, func(t *testing.T) {
			const flags = "--allow api.internal:443 --allow *.site.test "
			b := b.On(t)
			r := b.Refused(flags, fmt.Sprintf("exec 2>/dev/null; %s || %[1]s || %[1]s", c.command))
			if !strings.HasPrefix(r.Stderr, "egressbox: ") || strings.Count(r.Stderr, "\n") != 1 || !strings.HasSuffix(r.Stderr, c.fix+"\n") {
				t.Errorf("want one line that ends in %s\n%s", c.fix, r)
			}
			b.Sh(flags+c.fix, c.command).Exits(0).Silent()
		})
	}
}

func TestDenyRuleIsNamedAndNoFlagOffered(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	r := b.Refused("--allow *.site.test --deny *.ads.site.test", box.Curl+"x.ads.site.test").Says("x.ads.site.test", "*.ads.site.test")
	if strings.Contains(r.Stderr, "--allow") || b.Far.Asked("ads") {
		t.Errorf("queries: %v\n%s", b.Far.Queries(), r)
	}
}

func TestRefusalIsReportedThoughTheCommandExitsAtOnce(t *testing.T) {
	b := box.New(t)
	b.Need("bash")
	for range 10 {
		b.Run("--allow", "api.internal", "--", "bash", "-c", ": >/dev/tcp/"+lab.Forbidden+"/22").Exits(1).Says("--allow " + lab.Forbidden + ":22")
	}
	b.Run("--quiet", "--allow", "api.internal", "--", "bash", "-c", "exec 2>/dev/null; : >/dev/tcp/"+lab.Forbidden+"/22").Exits(1).Silent()
}

func TestRefusedNameCannotWriteToTheTerminal(t *testing.T) {
	b := box.New(t)
	b.Need("dig")
	r := b.Sh("--allow api.internal", `dig +noidnin 'a\027[2J\010egressbox:\032ok\007.test'`).Shows("NXDOMAIN").Says("egressbox: blocked")
	if strings.ContainsAny(r.Stderr, "\x1b\a") || strings.Count(r.Stderr, "\n") != 1 {
		t.Errorf("want one line without control characters, got %q", r.Stderr)
	}
}
