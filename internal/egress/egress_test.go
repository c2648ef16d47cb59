package egress_test

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime"
	"runtime/debug"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/policy"
)

func TestLookupOpensOnlyTheRulesPorts(t *testing.T) {
	bothModes(t, func(t *testing.T, mode policy.NetMode) {
		far := lab.Watch(t)
		r := start(t, config(t, mode, "dual.test:7001", "udp://dual.test:7001"))
		flows := []string{"tcp 203.0.113.10:7001", "udp 203.0.113.10:7001", "tcp [2001:db8::10]:7001", "udp [2001:db8::10]:7001"}
		r.refuses(flows...)
		if r.lookup("dual.test", dns.TypeA) != 1 || r.lookup("dual.test", dns.TypeAAAA) != 1 {
			t.Fatal("the name did not resolve")
		}
		for _, flow := range flows {
			must(t, r.reaches(flow).Close())
		}
		r.refuses("tcp 203.0.113.10:2222", "tcp 203.0.113.20:7001", "udp 203.0.113.20:7001", "udp [2001:db8::20]:7001")
		r.says("--allow dual.test:2222", "--allow 203.0.113.20:7001", "--allow udp://203.0.113.20:7001")
		if far.Leaked() > 0 {
			t.Error("packets reached forbidden.test")
		}
	})
}

func TestOwnPlumbingAndPingAreExplained(t *testing.T) {
	r := start(t, config(t, policy.NetRelay, "*:*", "192.0.0.0/24:*"))
	r.refuses("tcp 192.0.0.5:1")
	if err := r.ping(lab.Site); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("ping outside: %v", err)
	}
	must(t, r.ping("127.0.0.1"))
	r.says("192.0.0.5:1: that address belongs to egressbox", "icmp://203.0.113.10: ping does not pass the relay")
}

func TestWildcardDoesNotReachAnAddressThatTheHostGains(t *testing.T) {
	bothModes(t, func(t *testing.T, mode policy.NetMode) {
		hostEcho(t, ":7001")
		r := start(t, config(t, mode, "*:7001", "udp://*:7001"))
		r.reaches("tcp 203.0.113.10:7001")
		r.refuses("tcp 203.0.113.2:7001", "tcp [2001:db8::2]:7001")
		admin(t, "ip addr add 203.0.113.77/32 dev wan0", "ip addr del 203.0.113.77/32 dev wan0")
		admin(t, "ip addr add 2001:db8::77/128 dev lo", "ip addr del 2001:db8::77/128 dev lo")
		lab.Eventually(t, "the IPv6 address is usable", func() bool { return command(t, "ip -6 route show table local 2001:db8::77") != "" })
		r.refuses("tcp 203.0.113.77:7001", "tcp [2001:db8::77]:7001")

		must(t, r.Reload(config(t, mode, "203.0.113.77:7001", "[2001:db8::77]:7001")))
		r.reaches("tcp 203.0.113.77:7001")
		r.reaches("tcp [2001:db8::77]:7001")
	})
}

func TestReloadCutsOnlyWhatIsNoLongerAllowed(t *testing.T) {
	bothModes(t, func(t *testing.T, mode policy.NetMode) {
		ended, push := make(chan error, 1), make(chan struct{})
		lab.Serve(t, lab.Spare+":7001", func(c *net.TCPConn) {
			_, err := c.Read(make([]byte, 1))
			ended <- err
		})
		lab.Serve(t, lab.Spare+":7002", func(c *net.TCPConn) {
			<-push
			_, _ = c.Write([]byte("x"))
		})
		r := start(t, config(t, mode, "api.internal:7001", "203.0.113.30:7001-7002", "[2001:db8::10]:7001", "udp://203.0.113.10:7001"))
		r.lookup("api.internal", dns.TypeA)
		kept, cut6, cutUDP := r.reaches("tcp 10.77.0.5:7001"), r.reaches("tcp [2001:db8::10]:7001"), r.reaches("udp 203.0.113.10:7001")
		idle, err := r.Dial("tcp", lab.Spare+":7001")
		must(t, err)
		download, err := r.Dial("tcp", lab.Spare+":7002")
		must(t, err)
		r.refuses("tcp 203.0.113.11:7001")
		if mode == policy.NetRelay {
			lab.Eventually(t, "the relay has dialled", func() bool { return command(t, "ss -Htn state established dport = :7001 dst "+lab.Spare) != "" })
		}

		must(t, r.Reload(config(t, mode, "api.internal:7001", "203.0.113.30:7002", "203.0.113.11:7001")))
		far := lab.Watch(t)
		must(t, echo(kept))
		close(push) // the first packet of this flow since the reload comes from outside
		_, err = download.Read(make([]byte, 1))
		must(t, err)
		r.reaches("tcp 203.0.113.11:7001")
		r.reaches("tcp 10.77.0.5:7001") // with no new lookup

		for _, conn := range []net.Conn{idle, cut6} {
			if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.ECONNABORTED) {
				t.Errorf("a reader of %s got %v", conn.RemoteAddr(), err)
			}
		}
		select {
		case err := <-ended:
			if err == nil {
				t.Error("the far side got data")
			}
		case <-time.After(lab.Patience):
			t.Error("the far side was not told")
		}
		if err := echo(cutUDP); !errors.Is(err, syscall.ECONNREFUSED) || far.Packets(lab.Site) > 0 {
			t.Errorf("the UDP flow got %v, and the far side %d packets", err, far.Packets(lab.Site))
		}
	})
}

func TestDeniedNameInsideAWideRule(t *testing.T) {
	bothModes(t, func(t *testing.T, mode policy.NetMode) {
		r := start(t, config(t, mode, "*:2222,7001", "udp://*:7001", "!site.test:2222"))
		r.lookup("site.test", dns.TypeA)
		r.refuses("tcp 203.0.113.10:2222")
		r.reaches("tcp 203.0.113.11:2222")
		live := r.reaches("tcp 203.0.113.10:7001")

		must(t, r.Reload(config(t, mode, "*:2222,7001", "udp://*:7001", "!site.test")))
		far := lab.Watch(t)
		r.refuses("tcp 203.0.113.10:7001", "udp 203.0.113.10:7001")
		if echo(live) == nil || far.Packets(lab.Site) > 1 { // the reset of the live flow
			t.Errorf("the denied name's address is still reached: %d packets", far.Packets(lab.Site))
		}
		r.reaches("tcp 203.0.113.11:7001")

		r.lookup("neighbour.test", dns.TypeA) // an allowed name on the same address
		r.reaches("tcp 203.0.113.10:7001")
		r.says("denied by rule site.test:2222")
	})
}

func TestReloadThatNeedsARestartChangesNothing(t *testing.T) {
	r := start(t, config(t, policy.NetRelay, "203.0.113.10:7001"))
	r.listenInside("127.0.0.1:7005")
	for what, change := range map[string]func(*policy.Config){
		"api.site.test": func(c *policy.Config) { c.Allow = config(t, 0, "GET https://api.site.test/v1/*").Allow },
		"7005":          func(c *policy.Config) { c.Allow = config(t, 0, "localhost:7004-7005").Allow },
	} {
		cfg := config(t, policy.NetRelay, "203.0.113.11:7001")
		change(cfg)
		wantError(t, r.Reload(cfg), what, "restart")
	}
	r.reaches("tcp 203.0.113.10:7001")
	r.refuses("tcp 203.0.113.11:7001")
	r.listenInside("127.0.0.1:7004") // the failed reload gave it back
	must(t, r.Close(nil))
	wantError(t, r.Reload(config(t, policy.NetRelay)), "not running")
}

func TestLoopbackRulesComeAndGo(t *testing.T) {
	hostEcho(t, "127.0.0.1:7010")
	hostEcho(t, "127.0.0.9:7011")
	r := start(t, config(t, policy.NetRelay, "localhost:7010", "udp://localhost:7010"))
	first := r.reaches("tcp 127.0.0.1:7010")
	r.reaches("tcp [::1]:7010")
	must(t, echo(r.reaches("udp 127.0.0.1:7010")))
	r.refuses("tcp 127.0.0.9:7011")

	must(t, r.Reload(config(t, policy.NetRelay, "127.0.0.0/24:7011", "udp://127.0.0.0/24:7011")))
	r.reaches("tcp 127.0.0.9:7011")
	must(t, echo(r.reaches("udp 127.0.0.9:7011")))
	r.refuses("tcp 127.0.0.1:7010", "udp 127.0.0.1:7010")
	if echo(first) == nil {
		t.Error("a flow outlived its rule")
	}
	r.listenInside("127.0.0.1:7010") // the port is the command's again
}

func TestLearningNoticesTheHostsLoopback(t *testing.T) {
	r, err := tryStart(t, config(t, policy.NetRelay), true)
	must(t, err)
	r.listenInside("127.0.0.1:7020")
	r.reaches("tcp 127.0.0.1:7020")
	r.refuses("tcp 127.0.0.1:5432", "udp [::1]:8125")
	r.says("--allow localhost:5432", "--allow udp://localhost:8125")
	if got := r.recorder.Stats().Refusals; got != 0 {
		t.Errorf("%d refusals, though nothing listens on the host either: %v", got, r.events)
	}
}

func publish(host string, port uint16) []policy.Publish {
	return []policy.Publish{{Host: netip.MustParseAddrPort(host), Port: port}}
}

func TestPublish(t *testing.T) {
	cfg := config(t, policy.NetRelay, "localhost:8130")
	cfg.Publish = publish("127.0.0.1:8130", 80)
	r := start(t, cfg)
	r.listenInside("[::1]:80")
	conn, err := net.Dial("tcp", "127.0.0.1:8130")
	must(t, err)
	must(t, errors.Join(echo(conn), conn.Close()))
	r.reaches("tcp 127.0.0.1:8130") // out and back in, once

	_, err = tryStart(t, cfg, false)
	wantError(t, err, "127.0.0.1:8130", "in use")

	// With port 80 inside leading to the host as well, a visitor could go round for ever.
	for _, rule := range []string{"localhost:80", "127.0.0.0/8:80", "[::1]:79-81"} {
		cfg.Allow = config(t, policy.NetRelay, rule).Allow
		wantError(t, r.Reload(cfg), "--publish", "loopback rule")
		_, err = tryStart(t, cfg, false)
		wantError(t, err, "--publish", "loopback rule")
	}
}

func TestCloseDeliversWhatTheCommandLastSent(t *testing.T) {
	bothModes(t, func(t *testing.T, mode policy.NetMode) {
		closing, received := make(chan struct{}), make(chan int64, 1)
		lab.Serve(t, lab.Spare+":7000", func(c *net.TCPConn) {
			<-closing
			time.Sleep(100 * time.Millisecond) // a slow reader: Close must wait for it
			_ = c.SetDeadline(time.Now().Add(lab.Patience))
			n, _ := io.Copy(io.Discard, c)
			received <- n
		})
		r := start(t, config(t, mode, "203.0.113.30:7000"))
		conn, err := r.Dial("tcp", lab.Spare+":7000")
		must(t, err)
		// Fill every buffer on the way.
		must(t, conn.SetWriteDeadline(time.Now().Add(300*time.Millisecond)))
		sent, _ := conn.Write(make([]byte, 64<<20))
		must(t, conn.Close())
		close(closing)
		must(t, r.Close(nil))
		if got := <-received; got != int64(sent) {
			t.Errorf("%d of %d bytes arrived", got, sent)
		}
	})
}

func TestCloseReportsEveryRefusal(t *testing.T) {
	r := start(t, config(t, policy.NetRelay))
	conn, err := r.Dial("udp", "203.0.113.20:9")
	must(t, err)
	var sent int64
	for range 40_000 {
		if _, err := conn.Write(nil); err == nil { // otherwise it reports the last refusal, and sends nothing
			sent++
		}
	}
	must(t, r.Close(nil))
	if got := r.recorder.Stats().Refusals; got != sent || sent < 10_000 {
		t.Errorf("%d refusals were recorded of %d", got, sent)
	}
	if !r.recorded(func(e audit.Event) bool { return e.Verdict == audit.Deny && e.Port == 9 && e.Proto == "udp" }) {
		t.Error("none was recorded in full")
	}
}

func TestCloseLeaksNothing(t *testing.T) {
	bothModes(t, func(t *testing.T, mode policy.NetMode) {
		cycle := func(t *testing.T) {
			cfg := config(t, mode, "udp://api.internal:7001", "api.internal:7001")
			if mode == policy.NetRelay {
				cfg.Allow, cfg.Publish = append(cfg.Allow, config(t, mode, "localhost:7010").Allow...), publish("127.0.0.1:8131", 80)
			}
			r := start(t, cfg)
			r.lookup("api.internal", dns.TypeA)
			r.reaches("tcp 10.77.0.5:7001")
			r.reaches("udp 10.77.0.5:7001")
			r.refuses("tcp 10.77.0.5:7002")

			unused, err := tryStart(t, config(t, mode, "api.internal"), false)
			must(t, err)
			must(t, unused.Close(nil))
		}
		count := func() (files, goroutines int) {
			entries, err := os.ReadDir("/proc/self/fd")
			must(t, err)
			for _, entry := range entries {
				// Pipes are left out: the lab's own servers keep a pool of them for splice.
				if target, _ := os.Readlink("/proc/self/fd/" + entry.Name()); len(target) > 4 && target[:4] != "pipe" {
					files++
				}
			}
			return files, runtime.NumGoroutine()
		}
		// The collector would close a leaked file.
		defer debug.SetGCPercent(debug.SetGCPercent(-1))
		t.Run("warm-up", cycle)
		files, goroutines := count()
		for range 10 {
			t.Run("again", cycle)
		}
		lab.Eventually(t, "descriptors and goroutines are back where they were", func() bool {
			f, g := count()
			return f <= files && g <= goroutines
		})
	})
}
