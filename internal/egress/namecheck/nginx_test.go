package namecheck

import (
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/egressbox/egressbox/internal/testing/lab"
)

const nginxConfig = `daemon off; master_process off; pid DIR/pid; error_log DIR/log;
events {}
http {
  access_log off; client_body_temp_path DIR/t; proxy_temp_path DIR/t; fastcgi_temp_path DIR/t; uwsgi_temp_path DIR/t; scgi_temp_path DIR/t;
  client_max_body_size 0;
  server { listen unix:DIR/socket; add_header Served "<$host>"; return 200; }
}`

// startNginx returns a function that tells for which hosts nginx serves a stream.
func startNginx(t *testing.T) func(stream []byte) []string {
	dir := t.TempDir()
	config := filepath.Join(dir, "nginx.conf")
	if err := os.WriteFile(config, []byte(strings.ReplaceAll(nginxConfig, "DIR", dir)), 0o600); err != nil {
		t.Fatal(err)
	}
	nginx := exec.CommandContext(t.Context(), lab.Need(t, "nginx"), "-e", dir+"/log", "-c", config)
	if err := nginx.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = nginx.Wait() })
	served := regexp.MustCompile(`Served: <(.*)>`)
	return func(stream []byte) (hosts []string) {
		var conn *net.UnixConn
		lab.Eventually(t, "nginx listens", func() bool {
			conn, _ = net.DialUnix("unix", nil, &net.UnixAddr{Name: dir + "/socket"})
			return conn != nil
		})
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(lab.Patience))
		_, _ = conn.Write(stream)
		_ = conn.CloseWrite()
		reply, _ := io.ReadAll(conn) // a reset comes after the responses
		for _, match := range served.FindAllSubmatch(reply, -1) {
			hosts = append(hosts, strings.Trim(string(match[1]), "[]"))
		}
		return hosts
	}
}

// pipeline makes well-formed requests, each for its own host, with decoys in their bodies.
func pipeline(random *rand.Rand) (stream string, hosts []string) {
	for i := range 2 + random.IntN(4) {
		host, decoy := fmt.Sprintf("h%d.test", i), get("decoy.test")
		hosts = append(hosts, host)
		cut := 1 + random.IntN(len(decoy)-1)
		stream += []string{
			get(host),
			crlf + head("GET http://"+host+"/x HTTP/1.1", host),
			head("POST / HTTP/1.1", host, length(decoy)) + decoy,
			head("GET / HTTP/1.0", host, "Connection: keep-alive", length(decoy)) + decoy,
			head("PUT / HTTP/1.1", host, "Transfer-Encoding: chunked") +
				fmt.Sprintf("%x;x=y\r\n%s\r\n%04X\r\n%s\r\n0\r\n\r\n", cut, decoy[:cut], len(decoy)-cut, decoy[cut:]),
		}[random.IntN(5)]
	}
	return stream, hosts
}

// damage edits a stream, mostly where it is framed.
func damage(random *rand.Rand, stream string) string {
	edits := []string{"", "", "\r", "\n", crlf, " ", "\t", "0", "1", "f", ";", ":", "\"", "+", "-", ",", "\x00", "\x0b", "\xff",
		"Content-Length: 5\r\n", "Transfer-Encoding: chunked\r\n", "Host: other.test\r\n"}
	at := random.IntN(len(stream))
	if i := strings.IndexAny(stream[at:], "\r\n:"); i >= 0 && random.IntN(4) > 0 {
		at = max(0, at+i+random.IntN(3)-1)
	}
	return stream[:at] + edits[random.IntN(len(edits))] + stream[min(at+random.IntN(2), len(stream)):]
}

// If nginx ended a request anywhere else than we do, it would serve a decoy, or skip a host.
func TestAgreesWithNginxOnWhereRequestsEnd(t *testing.T) {
	serve := startNginx(t)
	compare := func(stream string) (agreed int) {
		p := newProbe(Strict).send(stream, 1)
		var judged []string
		for _, name := range p.names {
			judged = append(judged, strings.TrimSuffix(strings.ToLower(name), "."))
		}
		// nginx may give up early, but until then it must read what we read. An
		// absolute target that differs from its Host is two names to us.
		for _, host := range serve(p.cleared) {
			if len(judged) > 1 && judged[0] != host && strings.Contains(stream, "://") {
				judged = judged[1:]
			}
			if len(judged) == 0 || judged[0] != host {
				t.Fatalf("nginx served %q; we judged %q in\n%q", host, p.names, stream)
			}
			judged, agreed = judged[1:], agreed+1
		}
		return agreed
	}
	cases := httpCases()
	for _, name := range slices.Sorted(maps.Keys(cases)) {
		compare(cases[name].stream)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		stream, hosts := pipeline(random)
		if agreed := compare(stream); agreed != len(hosts) {
			t.Fatalf("agreed on %d of %d well-formed requests in\n%q", agreed, len(hosts), stream)
		}
		for range 10 {
			compare(damage(random, stream))
			compare(damage(random, damage(random, stream)))
		}
	}
}
