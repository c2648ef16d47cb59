package e2e

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

// serveOnEveryHostAddress starts a web server on the lab's host, and counts its connections.
func serveOnEveryHostAddress(t *testing.T) (port string, connections *atomic.Int32) {
	l, err := net.Listen("tcp", ":0")
	if err != nil {
		t.Fatal(err)
	}
	connections = new(atomic.Int32)
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "the host") }),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				connections.Add(1)
			}
		},
	}
	go func() { _ = server.Serve(l) }()
	t.Cleanup(func() { server.Close() })
	return fmt.Sprint(l.Addr().(*net.TCPAddr).Port), connections
}

func TestWildcardsStayOutOfPrivateRanges(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	for _, c := range []struct{ record, addr, cidr string }{
		{"A", "10.88.0.1", "10.88.0.0/16"},
		{"A", "172.31.255.1", "172.16.0.0/12"},
		{"A", "192.168.7.1", "192.168.7.0/24"},
		{"A", "100.127.0.1", "100.127.0.0/16"},
		{"AAAA", "fd77::1", "fd77::1/128"},
	} {
		t.Run(c.addr, func(t *testing.T) {
			b, far := b.On(t), lab.Watch(t)
			lab.Claim(t, c.cidr)
			lab.AddRecords(t, "in.site.test "+c.record+" "+c.addr)
			const fetch = box.Curl + "in.site.test:8080/ping"
			b.Refused("--allow *.site.test:8080", fetch).Says("--allow-private")
			b.Refused("--allow *:8080", fetch+" || "+box.Curl+net.JoinHostPort(c.addr, "8080"))
			b.Refused("--allow *.site.test:8080 --allow-private 10.77.0.0/16", fetch)
			b.Refused("--allow api.internal --allow-private "+c.cidr, box.Curl+net.JoinHostPort(c.addr, "8080"))
			if requests := far.Requests(); len(requests) > 0 {
				t.Errorf("the private server received %v", requests)
			}
			b.Sh("--allow *.site.test:8080 --allow-private "+c.cidr, fetch).Prints("pong\n")
			b.Sh("--allow in.site.test:8080", fetch).Prints("pong\n")
		})
	}
}

func TestNamesDoNotLeadToTheHost(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	port, connections := serveOnEveryHostAddress(t)
	lab.AddRecords(t,
		"own6.site.test AAAA "+lab.Host6, "loop6.site.test AAAA ::1", "mapped.site.test AAAA ::ffff:127.0.0.1",
		"zero.site.test A 0.0.0.0", "zero6.site.test AAAA ::", "via.site.test CNAME loop.site.test")
	lab.AppendLine(t, "/etc/hosts", "127.0.0.1 file.site.test")
	fetch := func(host string) string { return box.Curl + host + ":" + port }

	for _, label := range []string{"own", "own6", "file"} {
		b.Refused("--allow *.site.test:*", fetch(label+".site.test"))
	}
	for _, label := range []string{"loop", "loop6", "mapped", "zero", "zero6", "via"} {
		name := label + ".site.test"
		b.Refused("--allow *.site.test:* --allow "+name+":"+port, fetch(name))
	}
	for _, addr := range []string{lab.Host, "[" + lab.Host6 + "]", "127.0.0.1", "localhost", "0.0.0.0"} {
		b.Refused("--allow *:*", fetch(addr))
	}
	if n := connections.Load(); n > 0 {
		t.Errorf("the host's server had %d connections", n)
	}

	for _, host := range []string{"own.site.test", "file.site.test", lab.Host, "127.0.0.1", "localhost"} {
		b.Sh("--allow "+host+":"+port, fetch(host)).Prints("the host\n")
	}
}

func TestLinkLocalNeedsANarrowAddressRule(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	for _, flags := range []string{"--allow link.site.test", "--allow *.site.test", "--allow *:80", "--allow 169.0.0.0/8:80"} {
		b.Refused(flags, box.Curl+"link.site.test || "+box.Curl+lab.LinkLocal).Says("--allow " + lab.LinkLocal)
	}
	if n := b.Far.Packets(lab.LinkLocal); n > 0 {
		t.Errorf("%d packets reached the link-local host", n)
	}
	for _, rule := range []string{lab.LinkLocal + ":80", "169.254.77.0/24:80"} {
		b.Sh("--allow "+rule, box.Curl+lab.LinkLocal+"/ping").Prints("pong\n")
	}
}

func TestAnswersKeepOnlyTheAddressesThatMayBeDialled(t *testing.T) {
	b := box.New(t)
	b.Need("dig", "curl")
	var records []string
	for _, data := range []string{
		"A " + lab.Site, "A " + lab.Private, "A 127.0.0.1", "A 224.0.0.251", "A 0.0.0.0", "A " + lab.LinkLocal, "A " + lab.Forbidden,
		"AAAA " + lab.Site6, "AAAA ff02::1", "AAAA fe80::77", "AAAA ::ffff:" + lab.Private,
		"AAAA 64:ff9b::" + lab.Private, "AAAA 64:ff9b::" + lab.Forbidden, // NAT64
		"AAAA 2002:a4d:5::1", // 6to4 for the private address
	} {
		records = append(records, "mixed.site.test "+data)
	}
	lab.AddRecords(t, records...)
	script := "dig +short mixed.site.test A mixed.site.test AAAA; ! " + box.Curl + "--connect-to ::" + lab.Private + ": mixed.site.test"
	b.Sh("--allow *.site.test --deny "+lab.Forbidden, script).Prints(strings.Join([]string{lab.Site, lab.Site6, ""}, "\n"))
	if n := b.Far.Packets(lab.Private); n > 0 {
		t.Errorf("%d packets reached the private host", n)
	}
}

func TestRebindingToAPrivateAddressIsRefused(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	lab.AddRecords(t, "turn.site.test 0 A "+lab.Site)
	p := b.StartSh("--allow *.site.test", box.Curl+"turn.site.test/ping; read x; while "+box.Curl+"turn.site.test/ping; do sleep 0.1; done")
	p.WaitFor("pong\n")
	lab.AddRecords(t, "turn.site.test 0 A "+lab.Private)
	p.Finish().Says("--allow-private")
	if n := b.Far.Packets(lab.Private); n > 0 {
		t.Errorf("%d packets reached the private host", n)
	}
}
