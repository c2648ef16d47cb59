package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

const proxyPassword = "hunter2"

// behindTinyproxy leaves the host no way out but a proxy, and no DNS. It returns the proxy's URL.
func behindTinyproxy(t *testing.T, b *box.Box) string {
	b.Need("curl")
	config := b.Write("tinyproxy.conf", fmt.Sprintf("Listen %s\nPort 3128\nLogLevel Critical\nBasicAuth user %s\n", lab.Spare, proxyPassword))
	lab.Daemon(t, lab.Spare+":3128", "tinyproxy", "-d", "-c", config)
	lab.Admin(t, "nft", fmt.Sprintf(`add table inet corporate; add chain inet corporate out { type filter hook output priority 0; };
add rule inet corporate out oifname %s meta l4proto { tcp, udp } th dport != 3128 ip daddr != %s reject`, lab.HostLink, lab.Private))
	t.Cleanup(func() { lab.Admin(t, "nft", "delete table inet corporate") })
	return "http://user:" + proxyPassword + "@" + lab.Spare + ":3128"
}

func TestProxyIsTheOnlyWayOut(t *testing.T) {
	b := box.New(t)
	url := behindTinyproxy(t, b)
	flags := "--audit log --proxy " + url + " --allow www.site.test:80,443,2222 --allow " + lab.Edge + ":80 --allow 'GET https://api.site.test/ping'"
	b.Sh(flags, box.Curl+"https://www.site.test/ping http://www.site.test/ping http://"+lab.Edge+"/ping https://api.site.test/ping").
		Prints(strings.Repeat("pong\n", 4)).Silent()
	b.Py(flags, "import socket; print(socket.create_connection(('www.site.test', 2222), 30).recv(11).decode())").Prints("SSH-2.0-lab\n")

	b.Refused(flags, box.Curl+"https://forbidden.test/").Says("--allow forbidden.test")
	b.Refused(flags, box.Curl+"--connect-to ::www.site.test: https://neighbour.test/")
	b.Refused(flags, box.Curl+"-x "+lab.Spare+":3128 https://forbidden.test/")
	if b.Far.Visited("neighbour") || b.Far.Asked("forbidden") {
		t.Error("the proxy was a way round the policy")
	}

	inside := b.With("HTTPS_PROXY="+url).Sh(flags, "env; cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ")
	wrong := b.Refused(strings.Replace(flags, "user:", "other:", 1), box.Curl+"https://www.site.test/ping").Says("could not be reached", "password")
	if all := inside.Stdout + inside.Stderr + wrong.Stderr + b.Read("log"); strings.Contains(all, proxyPassword) {
		t.Errorf("the password shows in:\n%s", all)
	}
}

func TestProxyFromTheEnvironment(t *testing.T) {
	b := box.New(t)
	b = b.With("HTTPS_PROXY="+behindTinyproxy(t, b), "NO_PROXY=10.0.0.0/8")
	const rules = " --allow " + lab.Site + ":80 --allow " + lab.Private + ":80"
	b.Refused(rules, box.Curl+lab.Site).Says("--proxy env")
	b.Sh("--proxy env"+rules, box.Curl+lab.Site+"/ping "+lab.Private+"/ping").Prints("pong\npong\n").Silent()
	for _, seen := range b.Far.Requests() {
		if direct := strings.HasPrefix(seen.Remote, lab.Host+":"); direct != (seen.Host == lab.Private) {
			t.Errorf("%s came from %s", seen.Host, seen.Remote)
		}
	}
	port, _ := serveOnEveryHostAddress(t)
	b.Sh("--proxy env --allow localhost:"+port, box.Curl+"localhost:"+port).Exits(0).Silent()
}
