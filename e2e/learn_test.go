package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
)

// rulesInForce returns the rules of a policy file as check reads them.
func rulesInForce(t *testing.T, b *box.Box, name string) string {
	t.Helper()
	var report struct{ Destinations []struct{ Rule string } }
	if err := json.Unmarshal([]byte(b.Run("check", "--json", name).Exits(0).Stdout), &report); err != nil {
		t.Fatal(err)
	}
	var rules []string
	for _, d := range report.Destinations {
		rules = append(rules, d.Rule)
	}
	return strings.Join(rules, " ")
}

func TestLearnThenEnforce(t *testing.T) {
	python := func(code string) string { return `python3 -c "import socket; ` + code + `"` }
	for name, c := range map[string]struct{ script, rules string }{
		"nothing":        {"echo offline", ""},
		"web":            {pingAPI + " && " + box.Curl + "api.internal:8080/ping", "api.internal:443,8080"},
		"alias":          {box.Curl + "https://alias.test/ping", "alias.test:443"},
		"shared address": {box.Curl + "www.site.test/ping https://neighbour.test/ping", "neighbour.test:443 www.site.test:80"},
		"other TLS name": {box.Curl + "--connect-to ::www.site.test: https://neighbour.test/ping", "neighbour.test:443 www.site.test:443"},
		"addresses":      {box.Curl + "203.0.113.10/ping http://[2001:db8::10]/ping", "203.0.113.10:80 [2001:db8::10]:80"},
		"name, address":  {box.Curl + "https://www.site.test/ping 203.0.113.10:8080/ping", "203.0.113.10:8080 www.site.test:443"},
		"only looked up": {"getent hosts alias.test && ! getent hosts absent.test", "alias.test:9"},
		"server first":   {python("print(socket.create_connection(('api.internal', 2222)).recv(7))"), "api.internal:2222"},
		"not HTTP on 80": {python("s = socket.create_connection(('api.internal', 80)); s.send(b'SSH-2.0-client\\r\\n'); print(s.recv(12))"), "tcp://api.internal:80"},
		"udp":            {python("s = socket.socket(type=2); s.sendto(b'hi', ('api.internal', 7001)); print(s.recv(9))"), "udp://api.internal:7001"},
	} {
		t.Run(name, func(t *testing.T) {
			b := box.New(t)
			b.Need("curl")
			learnt := b.Sh("learn --output p.toml", c.script).Exits(0).Says("network is open")
			if got := rulesInForce(t, b, "p.toml"); got != c.rules {
				t.Errorf("learnt %q, want %q", got, c.rules)
			}
			b.Sh("--config p.toml", c.script).Prints(learnt.Stdout)
			b.Refused("--config p.toml", box.Curl+"https://forbidden.test/")
		})
	}
}

func TestLearnKeepsInwardDestinationsRefused(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	b.Sh("learn --output p.toml --deny forbidden.test", `for d in 10.77.0.5:8080 169.254.77.7 127.0.0.1:8123 forbidden.test; do `+
		box.Curl+`$d/ping; done; touch file; exit 3`).Exits(3).Says("status 3")
	text := b.Read("p.toml")
	for _, want := range []string{`# "10.77.0.5:8080"`, `# "169.254.77.7:80"`, `# "localhost:8123"`} {
		if !strings.Contains(text, want) {
			t.Errorf("no %s in\n%s", want, text)
		}
	}
	if rules := rulesInForce(t, b, "p.toml"); rules != "forbidden.test" || b.Exists("file") {
		t.Errorf("more than the deny rule is in force, or the files were open: %s", rules)
	}
}

func TestLearnRefusesABarePrivateAddressThatANameAlsoLeadsTo(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	b.Sh("learn --output p.toml", pingAPI+" && ! "+box.Curl+"10.77.0.5:8080/ping").Prints("pong\n")
	if text := b.Read("p.toml"); rulesInForce(t, b, "p.toml") != "api.internal:443" || !strings.Contains(text, `# "10.77.0.5:8080"`) {
		t.Errorf("learnt:\n%s", text)
	}
}

func TestLearnKeepsTheOtherFlagsAndTheOldFile(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Need("curl")
		b.Write("etc/p.toml", "allow = ['www.site.test'] # mine\n")
		const script = pingAPI + " > $OUT"
		b.Sh("learn --config etc/p.toml --output etc/p.toml --scratch out --env OUT=result", script).Exits(0).Says("p.toml.bak")
		b.Outside(fmt.Sprintf("rm out/result && grep mine etc/p.toml.bak && test $(stat -c %%u:%%a etc/p.toml) = %d:600", b.UID))
		b.Sh("--config etc/p.toml", script).Prints("")
		if got := rulesInForce(t, b, "etc/p.toml"); b.Read("out/result") != "pong\n" || got != "www.site.test api.internal:443" {
			t.Errorf("rules: %s", got)
		}
	})
}

func TestLearnFollowsNoPlantedLink(t *testing.T) {
	b := box.New(t)
	victim := b.Write(b.Home+"/victim", "safe")
	b.Sh("learn --rw . --output p.toml", "ln -s "+victim+" p.toml; ln -s "+victim+" next.toml").Exits(0)
	b.Sh("learn --rw . --output next.toml", "true").Misuse("symlink")
	if info, err := os.Lstat(b.Path("p.toml")); err != nil || !info.Mode().IsRegular() || b.Read(victim) != "safe" {
		t.Errorf("the link was followed: %v, %v", info, err)
	}
}
