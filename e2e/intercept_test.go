package e2e

import (
	"fmt"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

const versionOneOnly = "--allow 'GET,HEAD https://api.site.test/v1/*'"

// onlyVersionOneArrived checks the far side after a test of versionOneOnly.
func onlyVersionOneArrived(t *testing.T, b *box.Box) {
	t.Helper()
	for _, seen := range b.Far.Requests() {
		if seen.Host != "api.site.test" || seen.Method != http.MethodGet || !strings.HasPrefix(seen.URI, "/v1/a") {
			t.Errorf("arrived: %+v", seen)
		}
	}
}

func TestHTTPRulesWithCurl(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Need("curl")
		for _, version := range []string{"1.1", "2"} {
			curl := "curl -sS -m 30 --path-as-is -w '%{http_code} %{http_version}\n' --http" + version + " https://api.site.test"
			b.Sh(versionOneOnly+" --audit log", curl+"/v1/a?token=hush").Prints("hello from api.site.test\n200 " + version + "\n").Silent()
			b.Sh(versionOneOnly+" --audit log", curl+"/v1/a -d x").
				Shows("egressbox: blocked", "403 "+version).Says("--allow 'POST https://api.site.test/v1/a'")
			for _, request := range []string{"/admin", "/v1/../admin", "/v1/%2e%2e/admin", "/v1/a -H Host:neighbour.test"} {
				b.Sh(versionOneOnly, curl+request).Shows("403 " + version)
			}
		}
		onlyVersionOneArrived(t, b)
		if log := b.Read("log"); strings.Count(log, `"event":"http"`) != 4 || !strings.Contains(log, `"path":"/v1/a"`) || strings.Contains(log, "hush") {
			t.Errorf("the audit log:\n%s", log)
		}
	})
}

func TestInterceptionNeedsNoSetUpInPython(t *testing.T) {
	b := box.New(t)
	b.Write("x.py", `import http.client, httpx, requests, ssl
strict = ssl.create_default_context(); strict.verify_flags |= ssl.VERIFY_X509_STRICT
for path in "/v1/a", "/admin":
    c = http.client.HTTPSConnection("api.site.test", context=strict); c.request("GET", path)
    print(c.getresponse().status, *(client.get("https://api.site.test" + path).status_code for client in (requests, httpx)))`)
	b.Run(append(box.Split(versionOneOnly), "--", box.Venv(t)+"/bin/python", "x.py")...).Prints("200 200 200\n403 403 403\n")
	onlyVersionOneArrived(t, b)
}

func TestInterceptionNeedsNoSetUpInNodeAndGo(t *testing.T) {
	b := box.New(t)
	b.Need("node")
	b.Write("x.mjs", `for (const path of ["/v1/a", "/admin"]) console.log(String((await fetch("https://api.site.test" + path)).status));`)
	b.Sh(versionOneOnly, "node x.mjs").Prints("200\n403\n")

	source := b.Write("x.go", `package main
import ("fmt"; "net/http")
func main() {
	for _, path := range []string{"/v1/a", "/admin"} {
		res, err := http.Get("https://api.site.test" + path)
		if err != nil { panic(err) }
		fmt.Println(res.StatusCode, res.Proto)
	}
}`)
	if out, err := exec.Command(lab.Need(t, "go"), "build", "-o", b.Path("x"), source).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	b.Sh(versionOneOnly, "./x").Prints("200 HTTP/2.0\n403 HTTP/2.0\n")
	onlyVersionOneArrived(t, b)
}

func TestGitMayCloneWithASecretButNotPush(t *testing.T) {
	b := box.New(t).With("TOKEN=" + secretValue)
	b.Need("git")
	repo, lastSubject := farSideRepository(t)
	backend := &cgi.Handler{
		Path: lab.Need(t, "git"), Args: []string{"http-backend"},
		Env: []string{"GIT_PROJECT_ROOT=" + filepath.Dir(repo), "GIT_HTTP_EXPORT_ALL=1"},
	}
	lab.HandleHTTP(t, "git.site.test", func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password == secretValue {
			backend.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
		w.WriteHeader(http.StatusUnauthorized)
	})
	const flags, script = "--allow git.site.test --secret TOKEN@git.site.test", `set -- "https://git:$TOKEN@git.site.test/repo.git"; ` + gitRoundTrip
	b.Sh(flags+" --deny 'POST https://git.site.test/*/git-receive-pack'", script).Shows("content\n").Says("403")
	if got := lastSubject(); got != "first\n" {
		t.Errorf("despite the rule, the last commit is %q", got)
	}
	b.Sh(flags, script).Prints("content\n").Silent()
}

func TestHTTPDenyRuleHoldsHoweverTheHostIsAllowed(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	const deny = " --deny https://api.site.test/admin* --deny http://api.site.test/admin*"
	for _, allow := range []string{"api.site.test", "*.site.test", "*:80,443", lab.Site + ":80,443", "tcp://api.site.test:80,443"} {
		curl := box.Curl
		if strings.HasPrefix(allow, lab.Site) {
			curl += "--connect-to ::" + lab.Site + ": "
		}
		for _, scheme := range []string{"http", "https"} {
			b.Sh("--allow "+allow+deny, fmt.Sprintf("%s %s://api.site.test/ping && %[1]s %[2]s://api.site.test/admin", curl, scheme)).
				Exits(22).Shows("pong\n").Says("denied by rule")
		}
	}
	b.Py("--allow *.site.test"+deny, pyStatuses, "www.site.test", "80", plainGet("www.site.test", "")+"GET /admin HTTP/1.1\r\nHost: api.site.test\r\n\r\n").
		Says("blocked api.site.test:80")
	b.Py("--allow *.site.test"+deny, pyStatuses, "api.site.test", "443", "\x01 no request\r\n").Prints("\n").Says("HTTP rules apply")
	for _, seen := range b.Far.Requests() {
		if seen.URI == "/admin" {
			t.Errorf("arrived: %+v", seen)
		}
	}
}

func TestHTTPRulesForAnAddressOrAnotherPort(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	for _, origin := range []string{"https://" + lab.Site, "http://[" + lab.Site6 + "]:8080", "https://site.test:8443"} {
		rule := "--allow 'GET " + origin + "/ping'"
		b.Sh(rule, box.Curl+origin+"/ping").Prints("pong\n").Silent()
		b.Refused(rule, box.Curl+origin+"/other").Says("403")
	}
}

func TestOnlyHostsWithARuleAreIntercepted(t *testing.T) {
	box.New(t).Py(versionOneOnly+" --allow www.site.test", `import socket, ssl
for host in "api.site.test", "www.site.test", "api.site.test":
    s = ssl.create_default_context().wrap_socket(socket.create_connection((host, 443)), server_hostname=host)
    print("egressbox run" in str(s.getpeercert()["issuer"]))`).Prints("True\nFalse\nTrue\n").
		Says("api.site.test shares its address with www.site.test:443", "'https://www.site.test:443/*'")
}

func TestHTTPRuleForTheNeighbourClosesFronting(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	const flags = versionOneOnly + " --allow https://www.site.test:443/*"
	b.Sh(flags, box.Curl+"https://api.site.test/v1/a https://www.site.test/ping").Prints("hello from api.site.test\npong\n").Silent()
	b.Refused(flags, box.Curl+"-H Host:api.site.test https://www.site.test/admin").Says("403")
	for _, seen := range b.Far.Requests() {
		if seen.URI == "/admin" {
			t.Errorf("arrived: %+v", seen)
		}
	}
}

func TestUninspectedNeighbourLiftsNoHTTPRule(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	for _, c := range []struct{ scheme, port string }{{"https", "443"}, {"http", "8080"}} {
		api, www := c.scheme+"://api.site.test:"+c.port, c.scheme+"://www.site.test:"+c.port
		b.Sh("--allow 'GET "+api+"/ping' --allow tcp://www.site.test:"+c.port,
			fmt.Sprintf("%s %s/ping && %[1]s %[3]s/ping && %[1]s -H Host:neighbour.test %[2]s/ping && %[1]s %[3]s/admin", box.Curl, www, api)).
			Exits(22).Shows("pong\npong\npong\n").Says("no rule allows this method and path")
	}
	for _, seen := range b.Far.Requests() {
		if seen.URI == "/admin" {
			t.Errorf("arrived: %+v", seen)
		}
	}
}

func TestWebSocketNeedsARuleForItsHandshake(t *testing.T) {
	b := box.New(t).With("KEY=" + secretValue)
	serveWebSocketEcho(t, "api.site.test")
	b.Py(versionOneOnly, pyWebSocket, "wss://api.site.test/admin").Prints("403\n")
	b.Py(versionOneOnly, pyWebSocket, "wss://api.site.test/v1/a").Prints("101\nkey None\nyes\n").Silent()
	b.Py(versionOneOnly+" --secret KEY@api.site.test", pyWebSocket, "wss://api.site.test/v1/a").Prints("101\nkey " + secretMasked + "\nyes\n").Silent()
	onlyVersionOneArrived(t, b)
}

func TestEventsStreamThroughUnbuffered(t *testing.T) {
	b := box.New(t).With("KEY=" + secretValue)
	b.Need("curl")
	next := make(chan struct{})
	lab.HandleHTTP(t, "api.site.test", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for _, event := range []string{"one", "two"} {
			fmt.Fprintf(w, "data: %s\n\n", event)
			w.(http.Flusher).Flush()
			select {
			case <-next:
			case <-r.Context().Done():
			}
		}
	})
	for _, version := range []string{"--http1.1", "--http2"} {
		p := b.StartSh(versionOneOnly+" --secret KEY@api.site.test", box.Curl+version+" -N https://api.site.test/v1/a")
		for _, event := range []string{"one\n\n", "two\n\n"} {
			p.WaitFor(event)
			next <- struct{}{}
		}
		p.Wait().Prints("data: one\n\ndata: two\n\n").Silent()
	}
}
