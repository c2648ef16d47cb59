package relay

import (
	"bufio"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/policy"
)

func environment(pairs ...string) func(string) string {
	return func(name string) string {
		for i := 0; i < len(pairs); i += 2 {
			if pairs[i] == name {
				return pairs[i+1]
			}
		}
		return ""
	}
}

func TestParseProxy(t *testing.T) {
	for flag, addr := range map[string]string{
		"http://p.test:3128/": "p.test:3128", "p.test:3128": "p.test:3128", "HTTP://p.test": "p.test:80",
		"https://u:p%40ss@[2001:db8::1]": "[2001:db8::1]:443", "env": "e.test:8080",
	} {
		if p, err := ParseProxy(flag, environment("https_proxy", "e.test:8080")); err != nil || p.addr != addr {
			t.Errorf("%s: %+v, %v", flag, p, err)
		}
	}
	for _, flag := range []string{
		"env", "socks5://u:hunter2@p.test", "http://u:hunter2@p.test:0", "http://u:hunter2@p.test:99999", "http://u:hunter2@",
		"http://u:hunter2%zz@p.test", "http://hunter2:1/x@p.test", "http://hunter2:1#@p.test", "http://u:hunter2", "hunter2:x://y@p.test",
	} {
		if _, err := ParseProxy(flag, environment()); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", flag, err)
		}
	}
}

func FuzzParseProxy(f *testing.F) {
	f.Add("http://user:", "@proxy.test:3128", "a.test,10.0.0.0/8")
	f.Fuzz(func(t *testing.T, before, after, noProxy string) {
		p, err := ParseProxy("env", environment("HTTPS_PROXY", before+"hunter2"+after, "NO_PROXY", noProxy))
		if err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Fatalf("the error quotes the URL: %v", err)
		}
		if p.carries("127.0.0.1") || err == nil && strings.Count(p.authorization, "\n") > 1 {
			t.Fatalf("parsed as %+v", p)
		}
	})
}

func TestNoProxy(t *testing.T) {
	p := must(ParseProxy("env", environment("HTTPS_PROXY", "p.test:1", "NO_PROXY", "corp.test, .only.test,10.0.0.0/8")))
	for host, carried := range map[string]bool{
		"a.test": true, "corp.test": false, "a.corp.test": false, "xcorp.test": true, "a.only.test": false,
		"10.1.2.3": false, "203.0.113.1": true, "localhost": false, "127.0.0.2": false, "::1": false,
	} {
		if p.Handles(policy.Name(host)) != carried {
			t.Errorf("%s: carried is not %v", host, carried)
		}
	}
}

func TestTLSProxy(t *testing.T) {
	cert := must(lab.Certificate(lab.Spare))
	lab.Serve(t, lab.Spare+":3129", func(plain *net.TCPConn) {
		c := tls.Server(plain, &tls.Config{Certificates: []tls.Certificate{*cert}})
		defer c.Close()
		in := bufio.NewReader(c)
		req, err := http.ReadRequest(in)
		switch {
		case err != nil:
		case req.Header.Get("Proxy-Authorization") != "Basic dTpwQHNz":
			send(c, "HTTP/1.1 407 No\r\n\r\n")
		case req.Host == "hosts-file.test:22":
			send(c, "HTTP/1.1 502 No\r\n\r\n")
		case req.Host == "banned.test:22":
			send(c, "HTTP/1.1 403 No\r\nContent-Length: 5\r\n\r\n")
		default:
			send(c, "HTTP/1.1 200 OK\r\n\r\n"+req.Host) // a server that speaks first
			_, _ = io.Copy(c, in)
		}
	})
	r := newRig(t, "*.site.test:22 hosts-file.test:22 banned.test:22 udp://a.site.test:7001",
		Options{Proxy: must(ParseProxy("https://u:p%40ss@"+lab.Spare+":3129", nil))})

	c, data := r.serve("a.site.test", 22)(), string(noise(4<<20))
	expect(t, c, "a.site.test:22")
	go func() {
		send(c, data)
		_ = c.CloseWrite()
	}()
	if got, err := io.ReadAll(c); string(got) != data || err != nil {
		t.Errorf("got %d of %d bytes back: %v", len(got), len(data), err)
	}
	for name, target := range map[string]string{"b.site.test": "b.site.test:22", "hosts-file.test": lab.Site + ":22"} {
		c := r.serve(name, 22, lab.Site)()
		expect(t, c, target)
		c.Close()
	}
	expectReset(t, r.serve("banned.test", 22, lab.Site)())
	r.notice("403 Forbidden")
	send(r.serveUDP("a.site.test", 7001)(), "x")
	r.refusal("UDP cannot go through the proxy")
}
