package egress_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/egress"
	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/policy"
)

func startRouted(t *testing.T, rules ...string) *run {
	t.Helper()
	forward(t)
	return start(t, config(t, policy.NetRouted, rules...))
}

// uplinkAddrs returns the gateways' IPv4 addresses, as the host's routes show them.
func uplinkAddrs(t *testing.T) (addrs []netip.Addr) {
	for line := range strings.Lines(command(t, "ip -4 route")) {
		if strings.Contains(line, "dev egressbox") {
			addrs = append(addrs, netip.MustParseAddr(strings.Fields(line)[0]))
		}
	}
	return addrs
}

func hostState(t *testing.T) string {
	return command(t, "nft -s list ruleset") + command(t, "ip -o link") + command(t, "ip -4 route") + command(t, "ip -6 route")
}

func TestRoutedIsATrueConnection(t *testing.T) {
	forward(t)
	before := hostState(t)
	peers := make(chan string, 2)
	for _, addr := range []string{lab.Spare + ":7001", "[" + lab.Spare6 + "]:7001"} {
		lab.Serve(t, addr, func(c *net.TCPConn) {
			peers <- c.RemoteAddr().(*net.TCPAddr).IP.String()
			_, _ = io.Copy(c, c)
		})
	}
	cfg := config(t, policy.NetRouted, "203.0.113.30:7001-7002", "[2001:db8::30]:7001")
	cfg.Audit = "on"
	r := start(t, cfg)
	r.reaches("tcp 203.0.113.30:7001")
	r.reaches("tcp [2001:db8::30]:7001")
	if a, b := <-peers, <-peers; a != lab.Host || b != lab.Host6 {
		t.Errorf("the far side saw %s and %s, want the host's addresses", a, b)
	}
	if _, err := r.Dial("tcp", "203.0.113.30:7002"); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("connect to a closed port: %v", err)
	}
	r.says("filters by address and port only")
	if !r.recorded(func(e audit.Event) bool {
		return e.Event == audit.Connect && e.Verdict == audit.Allow && e.Port == 7001 && e.Rule == "203.0.113.30:7001-7002"
	}) {
		t.Errorf("the flow was not recorded: %v", r.events)
	}
	if after := hostState(t); after != before {
		t.Errorf("the host was:\n%s\nand is left as:\n%s", before, after)
	}
}

func TestRoutedCleansUpWithoutInit(t *testing.T) {
	forward(t)
	before := hostState(t)
	r := start(t, config(t, policy.NetRouted))
	must(t, r.Conn.Close())
	if must(t, r.Close(nil)); hostState(t) != before {
		t.Errorf("the host was:\n%s\nand is left as:\n%s", before, hostState(t))
	}
}

func TestRoutedPing(t *testing.T) {
	far := lab.Watch(t)
	r := startRouted(t, "api.internal", "[2001:db8::10]:443")
	r.lookup("api.internal", dns.TypeA)
	must(t, errors.Join(r.ping(lab.Private), r.ping(lab.Site6)))
	for _, addr := range []string{lab.Forbidden, lab.Forbidden6} {
		if err := r.ping(addr); !errors.Is(err, syscall.ECONNREFUSED) || far.Leaked() > 0 {
			t.Errorf("ping %s: %v, with %d packets leaked", addr, err, far.Leaked())
		}
	}
	r.says("icmp://203.0.113.20: ping reaches only")
}

func TestRoutedBesideAForwardPolicyOfDrop(t *testing.T) {
	for _, flavour := range []string{"nft", "legacy"} {
		t.Run(flavour, func(t *testing.T) {
			programs := []string{"iptables-" + flavour, "ip6tables-" + flavour}
			rules := func() string { return command(t, programs[0]+" -S FORWARD") + command(t, programs[1]+" -S FORWARD") }
			if flavour == "legacy" {
				lab.NeedRoot(t) // the list of its tables is readable by root alone
			} else {
				t.Cleanup(func() { command(t, "nft flush ruleset") })
			}
			for _, program := range programs {
				lab.Need(t, program)
				admin(t, program+" -P FORWARD DROP", program+" -P FORWARD ACCEPT")
				admin(t, program+" -A FORWARD -m conntrack --ctstate NEW -m comment --comment theirs -j REJECT", program+" -F FORWARD")
			}
			before := rules()
			// What a killed run leaves.
			command(t, programs[0]+" -I FORWARD -i egressbox99999 -j ACCEPT")

			first := startRouted(t, "203.0.113.10:7001", "[2001:db8::10]:7001")
			second := startRouted(t, "udp://203.0.113.10:7001")
			if during := rules(); strings.Count(during, "egressbox") != 8 || strings.Contains(during, "99999") {
				t.Errorf("with two runs:\n%s", during)
			}
			second.reaches("udp 203.0.113.10:7001")
			must(t, second.Close(nil))
			first.reaches("tcp 203.0.113.10:7001")
			first.reaches("tcp [2001:db8::10]:7001")
			first.refuses("udp 203.0.113.10:7001")
			must(t, first.Close(nil))
			if after := rules(); after != before {
				t.Errorf("the chain was:\n%s\nand is left as:\n%s", before, after)
			}
		})
	}
}

func TestRoutedWarnsOfAChainThatItWillNotEdit(t *testing.T) {
	admin(t, "nft add table inet mine", "nft delete table inet mine")
	command(t, "nft add chain inet mine through { type filter hook forward priority 0 ; policy drop ; }")
	startRouted(t).says("chain through in table mine", `iifname "egressbox*"`)
}

func TestFlushingTheHostsFirewallOpensNothing(t *testing.T) {
	far := lab.Watch(t)
	r := startRouted(t, "203.0.113.10:7001")
	command(t, "nft flush ruleset")
	r.refuses("tcp 203.0.113.20:7001", "udp [2001:db8::20]:7001", "tcp 203.0.113.2:7001")
	r.reaches("tcp 203.0.113.10:7001")
	if far.Leaked() > 0 {
		t.Error("packets reached forbidden.test")
	}
}

func TestRoutedKeepsTheHostAndOtherSandboxesApart(t *testing.T) {
	hostEcho(t, ":7001")
	lab.AddRecords(t, "myhost.test 60 A "+lab.Host)
	other := startRouted(t, "myhost.test:7001")
	other.listenInside(":7001")
	neighbour := netip.AddrPortFrom(uplinkAddrs(t)[0], 7001).String()
	other.lookup("myhost.test", dns.TypeA)
	other.reaches("tcp 203.0.113.2:7001")

	r := startRouted(t, "*:*", "0.0.0.0/0:*", "udp://0.0.0.0/0:*", "[::/0]:*", "203.0.113.0/24:7001", neighbour)
	r.reaches("tcp 203.0.113.10:7001")
	r.refuses("tcp 203.0.113.2:7001", "udp 203.0.113.2:7001", "tcp [2001:db8::2]:7001", "tcp "+neighbour)
	r.refuses("udp 203.0.113.255:7001") // the host would take its subnet's broadcast
	r.says("--allow 203.0.113.2:7001", neighbour+": that address belongs to egressbox")
}

func TestRoutedDropsInboundPackets(t *testing.T) {
	r := startRouted(t, "udp://203.0.113.2:7030")
	server, err := net.ListenPacket("udp", lab.Host+":7030")
	must(t, err)
	defer server.Close()
	var inside net.PacketConn
	r.Do(func() { inside, err = net.ListenPacket("udp4", ":7031") })
	must(t, err)
	defer inside.Close()
	deadline := time.Now().Add(lab.Patience)
	must(t, errors.Join(server.SetDeadline(deadline), inside.SetDeadline(deadline)))
	buf := make([]byte, 100)
	_, err = inside.WriteTo([]byte("out"), server.LocalAddr())
	must(t, err)
	_, gateway, err := server.ReadFrom(buf)
	must(t, err)

	// Even a host that routes the sandbox's own address to the link gets nothing in, but a reply.
	link := strings.Fields(command(t, "ip -o route get "+uplinkAddrs(t)[0].String()))[2]
	command(t, "ip route add 192.0.0.6 dev "+link)
	stranger, err := net.ListenPacket("udp", lab.Host+":7032")
	must(t, err)
	defer stranger.Close()
	for _, to := range []net.Addr{gateway, &net.UDPAddr{IP: net.IPv4(192, 0, 0, 6), Port: 7031}} {
		_, err = stranger.WriteTo([]byte("unasked"), to)
		must(t, err)
	}
	_, err = server.WriteTo([]byte("reply"), gateway)
	must(t, err)
	if n, _, err := inside.ReadFrom(buf); string(buf[:n]) != "reply" {
		t.Errorf("the sandbox read %q, %v", buf[:n], err)
	}
}

func TestOnlyTheSandboxsOwnSourceAddressPasses(t *testing.T) {
	bothModes(t, func(t *testing.T, mode policy.NetMode) {
		server := lab.ListenPacket(t, "["+lab.Spare6+"]:7001")
		must(t, server.SetDeadline(time.Now().Add(lab.Patience)))
		r := start(t, config(t, mode, "udp://[2001:db8::30]:7001"))
		// IP_FREEBIND takes no privilege, and over IPv6 lets a socket send from any address.
		freely := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
			return raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1) })
		}}
		for _, source := range []string{"2001:db8::99", "fd65:6772:6573::2"} {
			var conn net.PacketConn
			var err error
			r.Do(func() { conn, err = freely.ListenPacket(t.Context(), "udp6", "["+source+"]:0") })
			must(t, err)
			_, err = conn.WriteTo([]byte(source), server.LocalAddr())
			must(t, errors.Join(err, conn.Close()))
		}
		buf := make([]byte, 100)
		if n, _, err := server.ReadFrom(buf); string(buf[:n]) != "fd65:6772:6573::2" {
			t.Errorf("the far side first read %q, %v", buf[:n], err)
		}
	})
}

func TestRoutedAddressesAvoidTheHostsRoutes(t *testing.T) {
	admin(t, "ip route add 128.0.0.0/1 via "+lab.Router, "ip route del 128.0.0.0/1") // as a VPN does
	for range 3 {
		startRouted(t)
	}
	admin(t, "ip route add 250.251.0.0/16 via "+lab.Router, "ip route del 250.251.0.0/16")
	startRouted(t, "203.0.113.10:7001").reaches("tcp 203.0.113.10:7001")
	if addrs := uplinkAddrs(t); len(addrs) != 4 || !addrs[0].IsLinkLocalUnicast() || addrs[1].As4()[0] != 250 {
		t.Errorf("got %v, want three from the first pool and one from the second", addrs)
	}

	admin(t, "ip route add 169.254.0.0/16 via "+lab.Router, "ip route del 169.254.0.0/16")
	_, err := tryStart(t, config(t, policy.NetRouted), false)
	wantError(t, err, "no address free", "250.251.0.0/18")
}

func TestRoutedFollowsASmallPathMTU(t *testing.T) {
	admin(t, "ip route add 10.77.0.5 via "+lab.Router+" mtu 1300", "ip route del 10.77.0.5")
	conn, err := startRouted(t, "10.77.0.5:7000").Dial("tcp", "10.77.0.5:7000")
	must(t, err)
	_, err = conn.Write(make([]byte, 3_000_000))
	must(t, errors.Join(err, conn.(*net.TCPConn).CloseWrite()))
	if got, err := io.ReadAll(conn); string(got) != "3000000 bytes\n" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestRoutedNeedsForwarding(t *testing.T) {
	lab.Sysctl(t, "net.ipv4.ip_forward", "0")
	lab.Sysctl(t, "net.ipv6.conf.all.forwarding", "0")
	cfg := config(t, policy.NetRouted, "dual.test:7001", "[2001:db8::10]:7001")
	_, err := tryStart(t, cfg, false)
	wantError(t, err, "sysctl -w net.ipv4.ip_forward=1")

	lab.Sysctl(t, "net.ipv4.ip_forward", "1")
	r := start(t, cfg)
	if r.lookup("dual.test", dns.TypeA) != 1 || r.lookup("dual.test", dns.TypeAAAA) != 0 {
		t.Error("want an A record and no AAAA")
	}
	r.reaches("tcp 203.0.113.10:7001")
	r.refuses("tcp [2001:db8::10]:7001")
	r.says("does not forward IPv6")
}

func TestRoutedRefusesWhatNeedsTheRelay(t *testing.T) {
	with := func(change func(*policy.Config)) *policy.Config {
		cfg := config(t, policy.NetRouted, "api.internal")
		change(cfg)
		return cfg
	}
	for flag, cfg := range map[string]*policy.Config{
		"localhost:80": config(t, policy.NetRouted, "localhost:80"),
		"/v1/*":        config(t, policy.NetRouted, "GET https://api.site.test/v1/*"),
		"--deny":       config(t, policy.NetRouted, "api.site.test", "!POST https://api.site.test/*"),
		"--proxy":      with(func(c *policy.Config) { c.Proxy = "env" }),
		"--max-upload": with(func(c *policy.Config) { c.MaxUpload = 1 }),
		"--publish":    with(func(c *policy.Config) { c.Publish = publish("127.0.0.1:8130", 80) }),
		"--secret":     with(func(c *policy.Config) { c.Secret = []policy.Secret{{Name: "KEY", Host: "api.internal"}} }),
	} {
		_, err := tryStart(t, cfg, false)
		wantError(t, err, flag, "needs the relay")
		if got := egress.Check(cfg); fmt.Sprint(got) != fmt.Sprint(err) {
			t.Errorf("Check says %v, and New %v", got, err)
		}
	}
}
