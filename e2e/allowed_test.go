package e2e

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

// pyEchoUDP prints what port 7001 of argv[1] sends back. Like curl, it exits with 28 if nothing comes.
const pyEchoUDP = `import socket, sys
family, kind, _, _, addr = socket.getaddrinfo(sys.argv[1], 7001, type=socket.SOCK_DGRAM)[0]
s = socket.socket(family, kind); s.settimeout(30); s.connect(addr)
s.send(b"echo")
try: print(s.recv(9).decode())
except socket.timeout: sys.exit(28)
`

func TestReachesTheAllowedHostAndNothingElse(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Need("python3")
		b.Write("x.py", "import sys, urllib.request as u\nprint(u.urlopen(sys.argv[1], timeout=30).read().decode(), end='')")
		fetch := func(url string) box.Result { return b.Run("--allow", "api.internal:443", "--", "python3", "x.py", url) }
		fetch("https://api.internal/").Prints("hello from api.internal\n").Silent()
		fetch("https://forbidden.test/").Exits(1).Says("--allow forbidden.test")
		fetch("https://" + lab.Forbidden).Exits(1).Says("--allow " + lab.Forbidden + ":443")
		fetch("https://api.internal/redirect?to=https://forbidden.test/").Exits(1).Says("--allow forbidden.test")
		if b.Far.Asked("forbidden") {
			t.Errorf("a refused name was looked up: %v", b.Far.Queries())
		}
	})
}

func TestEachRuleFormAdmitsJustWhatItNames(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	lab.AddRecords(t, "xn--bcher-kva.test A "+lab.Site)
	for _, c := range []struct{ flags, reached, refused string }{
		{"--allow api.internal:443", "https://api.internal", "http://api.internal"},
		{"--allow www.site.test", "http://www.site.test https://www.site.test", "www.site.test:8080 a.www.site.test site.test"},
		{"--allow WWW.Site.Test.", "https://www.site.test wWw.SITE.test. https://www.site.test.", "other.site.test"},
		{"--allow Bücher.test", "https://xn--bcher-kva.test", "bucher.test"},
		{"--allow www.site.test:81,8000-8090", "www.site.test:8080", "www.site.test https://www.site.test:8443"},
		{"--allow www.site.test:8080-8442", "www.site.test:8080", "https://www.site.test:8443"},
		{"--allow www.site.test:*", "www.site.test www.site.test:8080 https://www.site.test:8443", "other.site.test"},
		{"--allow https://www.site.test/", "https://www.site.test", "http://www.site.test"},
		{"--allow http://www.site.test:8080", "www.site.test:8080", "www.site.test"},
		{"--allow *.site.test", "a.site.test https://a.b.c.site.test", "site.test a.site.test:8080 a.site.test.forbidden.test"},
		{"--allow *.ite.test --allow api.internal", "api.internal", "www.site.test site.test"},
		{"--allow *:443", "https://neighbour.test https://six.test https://" + lab.Edge, "neighbour.test https://api.internal https://" + lab.Private},
		{"--allow six.test", "https://six.test", "[" + lab.Forbidden6 + "] six.test:8080"},
		{"--allow " + lab.Site + ":80", lab.Site, lab.Edge + " " + lab.Site + ":8080"},
		{"--allow 10.77.0.0/24:8080", lab.Private + ":8080", lab.Private + " " + lab.Site + ":8080"},
		{"--allow 198.51.100.16/28:8080", "198.51.100.16:8080 198.51.100.31:8080", "198.51.100.15:8080 198.51.100.32:8080"},
		{"--allow [" + lab.Site6 + "]:80", "[" + lab.Site6 + "]", "[" + lab.Forbidden6 + "] " + lab.Site},
		{"--allow [::ffff:" + lab.Site + "]:80", lab.Site, lab.Edge},
		{"--allow tcp://www.site.test:443", "https://www.site.test", "www.site.test"},
		{"--allow udp://www.site.test:80 --allow api.internal", "api.internal", "www.site.test"},
		{"--allow www.site.test --allow neighbour.test:8080", "www.site.test neighbour.test:8080", "neighbour.test www.site.test:8080"},

		{"--allow *.site.test --deny bad.site.test", "good.site.test", "bad.site.test https://BAD.site.test."},
		{"--deny bad.site.test --allow *.site.test:*", "good.site.test:8080", "bad.site.test:8080"},
		{"--allow *.site.test --deny *.ads.site.test", "ads.site.test", "x.ads.site.test"},
		{"--allow www.site.test --deny www.site.test:80", "https://www.site.test", "www.site.test"},
		{"--allow www.site.test --allow alias.test --deny " + lab.Edge, "www.site.test", "alias.test"},
		{"--allow *:80 --deny 203.0.113.16/28 --deny [" + lab.Forbidden6 + "]", "www.site.test six.test", "forbidden.test " + lab.Forbidden},
		{"--allow 203.0.113.0/24:80 --deny " + lab.Forbidden, lab.Site, lab.Forbidden},
	} {
		t.Run(c.flags, func(t *testing.T) {
			var script, want string
			for url := range strings.FieldsSeq(c.reached) {
				script += fmt.Sprintf("%s'%s/ping'\n", box.Curl, url)
				want += "pong\n"
			}
			for url := range strings.FieldsSeq(c.refused) {
				script += fmt.Sprintf("%s'%s/refused'; case $? in 0|28) ;; *) echo 'refused %[2]s'; esac\n", box.Curl, url)
				want += "refused " + url + "\n"
			}
			b.On(t).Sh(c.flags, script).Prints(want).Says("egressbox: blocked ")
		})
	}
	for _, r := range b.Far.Requests() {
		if r.URI != "/ping" {
			t.Errorf("the far side received %s%s", r.Host, r.URI)
		}
	}
}

func TestUDPNeedsARuleOfItsOwn(t *testing.T) {
	b := box.New(t)
	b.Write("udp.py", pyEchoUDP)
	for rule, host := range map[string]string{
		"api.internal": "api.internal", "six.test": "six.test", "*.site.test": "ntp.site.test", lab.Edge: lab.Edge,
	} {
		b.Py("--allow udp://"+rule+":7001", pyEchoUDP, host).Prints("echo\n").Silent()
	}
	b.Refused("--allow api.internal:7001", "python3 udp.py api.internal").Says("--allow udp://api.internal:7001")
	b.Refused("--allow udp://api.internal:7002", "python3 udp.py api.internal")
}

func TestAllowedStreamsAreCarriedWhole(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	b.Py("--allow api.internal:2222,7000", `import socket
print(socket.create_connection(("api.internal", 2222), 30).makefile().readline().strip())
s = socket.create_connection(("api.internal", 7000), 30)
s.sendall(bytes(3_000_000)); s.shutdown(socket.SHUT_WR)
print(s.makefile().read(), end="")`).Prints("SSH-2.0-lab\n3000000 bytes\n").Silent()

	b.Sh("--allow www.site.test", `head -c 5000000 /dev/urandom >/tmp/sent
for url in http://www.site.test https://www.site.test; do
	`+box.Curl+`-H Expect: --data-binary @/tmp/sent $url/echo | cmp - /tmp/sent && echo same
done`).Prints("same\nsame\n")
}

func TestTLSIsLeftAloneByDefault(t *testing.T) {
	box.New(t).Py("--allow www.site.test", `import socket, ssl
s = ssl.create_default_context().wrap_socket(socket.create_connection(("www.site.test", 443)), server_hostname="www.site.test")
print(s.getpeercert()["issuer"][0][0][1])`).Prints("lab CA\n")
}

// The pause is what is being tested. EGRESSBOX_SLOW=1 makes it outlast the two
// minutes after which proxies commonly give up.
func TestIdleFlowsOutliveTheirTTL(t *testing.T) {
	pause := 2 * time.Second
	if os.Getenv("EGRESSBOX_SLOW") == "1" {
		pause = 200 * time.Second
	}
	b := box.New(t)
	b.Deadline += pause
	lab.Serve(t, lab.Edge+":9000", func(c *net.TCPConn) {
		time.Sleep(pause)
		_, _ = io.WriteString(c, "late\n")
	})
	b.Py("--allow alias.test:7001,9000", `import socket
addr = socket.gethostbyname("alias.test")
idle = socket.create_connection((addr, 7001)); idle.send(b"\0"); idle.recv(1)
print(socket.create_connection((addr, 9000)).recv(9).decode(), end="")
for s in idle, socket.create_connection((addr, 7001)):
    s.send(b"\0ok"); print(s.recv(3, socket.MSG_WAITALL)[1:].decode())`).Prints("late\nok\nok\n")
}

// These are addresses that other sandboxes, container engines and VPNs take for themselves.
func TestOwnAddressesShadowNoPrivateNetwork(t *testing.T) {
	b := box.New(t)
	b.Need("curl", "ip")
	for _, addr := range []string{"10.0.2.2", "10.200.0.1", "172.17.0.1", "192.168.127.1", "100.64.0.1", "198.18.0.1"} {
		lab.Claim(t, addr+"/32")
		b.Sh("--allow "+addr+":8080", box.Curl+addr+":8080").Prints("hello from " + addr + "\n")
	}
	r := b.Sh("--allow api.internal", `ip -4 -o addr show scope global | tr -s ' ' | cut -d ' ' -f 4 | cut -d / -f 1
sed -n 's/^nameserver //p' /etc/resolv.conf`).Exits(0).Shows(".")
	for text := range strings.FieldsSeq(r.Stdout) {
		addr, err := netip.ParseAddr(text)
		if err != nil || addr.Is4() && addr.IsPrivate() || netip.MustParsePrefix("100.64.0.0/10").Contains(addr) {
			t.Errorf("the sandbox uses %s, which a user's network might", text)
		}
	}
}

func TestManyAddressRulesAllHold(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	var list strings.Builder
	for i := range 10_000 {
		fmt.Fprintf(&list, "10.99.%d.%d:8080\n", i/100, i%100*2)
	}
	b.Write("list", list.String())
	lab.Claim(t, "10.99.0.0/16")
	b.Sh("--allow-file list", box.Curl+"10.99.0.2:8080/ping 10.99.50.100:8080/ping 10.99.99.198:8080/ping").Prints("pong\npong\npong\n")
	b.Refused("--allow-file list", box.Curl+"10.99.50.101:8080")
}
