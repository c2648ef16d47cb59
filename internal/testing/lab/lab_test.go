package lab

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"
)

func TestMain(m *testing.M) { Main(m) }

func get(t *testing.T, url string) string {
	t.Helper()
	response, err := http.Get(url)
	check(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(t, err)
	return string(body)
}

func TestNoWayOut(t *testing.T) {
	only := func(want string) error {
		links, err := netlink.LinkList()
		for _, link := range links {
			if a := link.Attrs(); a.Flags&net.FlagUp != 0 && a.Name != "lo" && a.Name != want {
				t.Errorf("unexpected link %s", a.Name)
			}
		}
		return err
	}
	check(t, only(HostLink))
	check(t, OnFarSide(func() error {
		if routes, err := netlink.RouteGet(net.ParseIP(Blackhole)); err == nil {
			t.Errorf("the far side has a route onward: %v", routes)
		}
		return only(farLink)
	}))
}

func TestFarSideIsWatched(t *testing.T) {
	far := Watch(t)
	for _, host := range []string{"six.test", "alias.test", "a.b.site.test"} {
		if got := get(t, "https://"+host); got != "hello from "+host+"\n" {
			t.Errorf("%s answered %q", host, got)
		}
		if !far.Asked(host) || !far.Visited(host) {
			t.Errorf("%s is missing from the logs", host)
		}
	}
	if r := far.Requests(); len(r) != 3 || r[0].Proto != "HTTP/2.0" || far.Leaked() != 0 {
		t.Errorf("requests %+v, %d leaked packets", r, far.Leaked())
	}
	for _, addr := range []string{Forbidden, Forbidden6} {
		get(t, "http://"+net.JoinHostPort(addr, "80"))
		if far.Packets(addr) == 0 {
			t.Errorf("packets to %s went uncounted", addr)
		}
	}
	if later := Watch(t); later.Asked("six") || later.Visited("six") {
		t.Error("a new watcher sees old entries")
	}
}

func TestRecordsLastForOneTest(t *testing.T) {
	t.Run("large answer", func(t *testing.T) {
		var lines []string
		for i := range 200 {
			lines = append(lines, fmt.Sprint("big.test A 198.51.100.", i+1))
		}
		AddRecords(t, lines...)
		far := Watch(t)
		addrs, err := net.LookupHost("big.test")
		check(t, err)
		if len(addrs) != len(lines) || !slices.Contains(far.Queries(), Query{"big.test", "A", "tcp"}) {
			t.Errorf("%d addresses after %v", len(addrs), far.Queries())
		}
	})
	t.Run("handler", func(t *testing.T) {
		HandleDNS(t, "site.test", func(w dns.ResponseWriter, q *dns.Msg) {
			_ = w.WriteMsg(new(dns.Msg).SetRcode(q, dns.RcodeNameError))
		})
		if addrs, err := net.LookupHost("www.site.test"); err == nil {
			t.Errorf("resolved to %v", addrs)
		}
	})
	var missing *net.DNSError
	if _, err := net.LookupHost("big.test"); !errors.As(err, &missing) || !missing.IsNotFound {
		t.Errorf("big.test outlived its test: %v", err)
	}
	_, err := net.LookupHost("www.site.test")
	check(t, err)
}

func TestDaemonRunsOnTheFarSide(t *testing.T) {
	dir := t.TempDir()
	check(t, os.WriteFile(dir+"/page", []byte("served"), 0o644))
	Daemon(t, Spare+":80", "busybox", "httpd", "-f", "-p", Spare+":80", "-h", dir)
	if got := get(t, "http://"+Spare+"/page"); got != "served" {
		t.Errorf("got %q", got)
	}
}

func TestOrdinaryUserHasNoCapabilities(t *testing.T) {
	var out strings.Builder
	cmd := exec.Command("cat", "/proc/self/status")
	cmd.Stdout = &out
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: User().Credential()}
	check(t, StartUnprivileged(cmd))
	check(t, cmd.Wait())
	if !strings.Contains(out.String(), "CapPrm:\t0000000000000000") || strings.Contains(out.String(), "Uid:\t0\t") {
		t.Error(out.String())
	}
}
