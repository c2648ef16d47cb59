package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

func TestCNAMEWorksButAllowsNoOtherName(t *testing.T) {
	b := box.New(t)
	b.Need("curl", "dig")
	b.Sh("--allow alias.test", box.Curl+"https://alias.test; dig +short alias.test").Prints("hello from alias.test\n" + lab.Edge + "\n").Silent()
	b.Refused("--allow alias.test", "dig alias.test; "+box.Curl+"https://cdn.edge.test")
	b.Refused("--allow alias.test", box.Curl+"--connect-to ::alias.test: https://cdn.edge.test")
	if b.Far.Visited("cdn.edge") {
		t.Error("the CNAME's target was reached under its own name")
	}
}

func TestAddressIsAdmittedBeforeItIsAnswered(t *testing.T) {
	const names = 200
	var records []string
	for i := range names {
		records = append(records, fmt.Sprintf("n%d.site.test A 198.51.100.%d", i, i+1))
	}
	lab.AddRecords(t, records...)
	box.New(t).Py("--allow *.site.test:8080", `import socket, sys
from concurrent.futures import ThreadPoolExecutor
def connect(i):  # Neighbouring tasks share a name, so that some answers come from the cache.
    socket.create_connection((f"n{i // 3}.site.test", 8080), 30).close()
print(len(list(ThreadPoolExecutor(8).map(connect, range(3 * int(sys.argv[1]))))))`, fmt.Sprint(names)).Prints(fmt.Sprintln(3 * names)).Silent()
}

func TestAddressIsClosedUntilItsNameIsLookedUp(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	pinned := box.Curl + "--resolve www.site.test:80:" + lab.Site + " www.site.test/ping"
	b.Sh("--allow www.site.test", pinned+"; echo $?; getent hosts www.site.test >/dev/null; "+pinned).Prints("7\npong\n")
}

func TestOldAndNewAddressOfANameBothWork(t *testing.T) {
	b := box.New(t)
	lab.AddRecords(t, "moving.test 0 A "+lab.Site)
	p := b.StartPy("--allow moving.test:2222", `import socket, sys, time
old = new = socket.gethostbyname("moving.test"); print(old); sys.stdin.read()
while new == old:
    time.sleep(0.05); new = socket.gethostbyname("moving.test")
for addr in old, new: print(addr, socket.create_connection((addr, 2222), 30).recv(3).decode())`)
	p.WaitFor(lab.Site)
	lab.AddRecords(t, "moving.test 0 A "+lab.Edge)
	p.Finish().Prints(lab.Site + "\n" + lab.Site + " SSH\n" + lab.Edge + " SSH\n")
}

func TestNamesThatShareAnAddressAllWork(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	b.Sh("--allow www.site.test:443 --allow neighbour.test:443,8080",
		box.Curl+"https://www.site.test neighbour.test:8080/ping https://neighbour.test https://www.site.test/ping").
		Prints("hello from www.site.test\npong\nhello from neighbour.test\npong\n").Silent()
}

func TestShortNamesFollowTheSearchList(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	lab.AppendLine(t, "/etc/resolv.conf", "search first.test corp.test")
	lab.AddRecords(t, "db.corp.test A "+lab.Private)
	b.Sh("--allow db.corp.test:2222", "getent ahostsv4 db | head -n 1").Shows(lab.Private)
	if b.Far.Asked("first.test") {
		t.Errorf("a refused candidate went upstream: %v", b.Far.Queries())
	}
	b.Sh("--allow db.corp.test", box.Curl+"db/ping").Prints("pong\n")
	b.Sh("--allow db", box.Curl+"db/ping").Prints("pong\n").Silent()
	b.Sh("--allow six.test", box.Curl+"six.test/ping").Prints("pong\n").Silent()

	// The resolver goes on to try the search list, which is no second destination.
	r := b.Refused("--allow db", box.Curl+"neighbour.test 2>/dev/null").Says("--allow neighbour.test\n")
	if strings.Count(r.Stderr, "\n") != 1 {
		t.Errorf("want one line\n%s", r)
	}
}

// musl and c-ares stop their search at REFUSED, and musl drops a good A record after NXDOMAIN for AAAA.
func TestResponseCodesSuitEveryResolver(t *testing.T) {
	b := box.New(t)
	b.Need("dig")
	for query, want := range map[string][]string{
		"neighbour.test A":     {"status: NXDOMAIN"},
		"neighbour.test AAAA":  {"status: NXDOMAIN"},
		"missing.test A":       {"status: NXDOMAIN"},
		"www.site.test AAAA":   {"status: NOERROR", "ANSWER: 0,"},
		"six.test A":           {"status: NOERROR", "ANSWER: 0,"},
		"half.site.test AAAA":  {"status: NOERROR", "ANSWER: 0,"},
		"wWw.SiTe.TeSt A +tcp": {"status: NOERROR", "\nwWw.SiTe.TeSt.", lab.Site},
	} {
		lab.AddRecords(t, "half.site.test A "+lab.Site, "half.site.test AAAA fd77::1")
		b.Sh("--allow *.site.test --allow six.test --allow missing.test", "dig "+query).Shows(want...)
	}
}

func TestAAAAIsAnsweredOnlyIfTheHostCanRouteIt(t *testing.T) {
	b := box.New(t)
	b.Need("dig", "curl")
	lab.AddRecords(t, "far6.test A "+lab.Site, "far6.test AAAA 2001:db8:6::1")
	b.Sh("--allow far6.test", "dig +short far6.test AAAA").Prints("2001:db8:6::1\n")
	lab.Admin(t, "ip", "-6", "route", "del", "default")
	t.Cleanup(func() { lab.Admin(t, "ip", "-6", "route", "add", "default", "via", lab.Router6) })
	b.Sh("--allow far6.test", "dig +short far6.test AAAA; "+box.Curl+"far6.test/ping").Prints("pong\n")
}

func TestLargeAnswersArriveWhole(t *testing.T) {
	b := box.New(t)
	b.Need("dig", "curl")
	var records []string
	for i := range 250 {
		records = append(records, fmt.Sprint("big.test A 198.51.100.", i+1))
	}
	for i := range 25 { // Fits 512 bytes only with name compression.
		records = append(records, fmt.Sprint("a-rather-long-name.site.test A 198.51.100.", i+1))
	}
	lab.AddRecords(t, records...)
	const flags = "--allow big.test:8080 --allow *.site.test"
	b.Sh(flags, "dig +short big.test | sort -u | wc -l; getent ahostsv4 big.test | grep -c STREAM\n"+
		box.Curl+"--connect-to ::198.51.100.250: big.test:8080/ping").Prints("250\n250\npong\n")
	b.Sh(flags, "dig +noedns +ignore big.test").Shows(" tc ")
	b.Sh(flags, "dig +noedns +ignore +short a-rather-long-name.site.test | wc -l").Prints("25\n")
	if !slices.Contains(b.Far.Queries(), lab.Query{Name: "big.test", Type: "A", Proto: "tcp"}) {
		t.Errorf("the truncated answer was not asked for again over TCP: %v", b.Far.Queries())
	}
}

func TestHostsFileNamesWorkWithoutDNS(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	lab.AppendLine(t, "/etc/hosts", lab.Private+"\tbuild.lan  Build-Alias # a comment\n"+lab.Edge+" unlisted.lan www.site.test")
	b.Sh("--allow build.lan --allow build-alias", box.Curl+"https://build.lan/ping build-alias/ping").Prints("pong\npong\n").Silent()
	b.Sh("--allow www.site.test", "getent ahostsv4 www.site.test").Shows(lab.Edge)
	b.Refused("--allow build.lan", "getent hosts unlisted.lan || grep unlisted /etc/hosts")
	if queries := b.Far.Queries(); len(queries) > 0 {
		t.Errorf("names in the hosts file went upstream: %v", queries)
	}
}

func TestRefusedNamesNeverGoUpstream(t *testing.T) {
	b := box.New(t)
	b.Need("dig")
	var queries []string
	for _, name := range []string{"secret.forbidden.test", "secret.www.site.test", `secret\.www.site.test`, `www.site.test\000.secret.test`, "secret.ads.wild.test"} {
		for _, kind := range []string{"A", "AAAA", "TXT", "MX", "SRV", "NS", "SOA", "CNAME", "PTR", "HTTPS", "ANY", "TYPE10", "CH TXT"} {
			queries = append(queries, name+" "+kind, name+" "+kind+" +tcp")
		}
	}
	queries = append(queries, "-x "+lab.Forbidden, ". NS", "test SOA")
	b.Write("queries", strings.Join(queries, "\n")+"\n")
	const flags = "--allow www.site.test --allow *.wild.test --deny *.ads.wild.test"
	b.Sh(flags, "dig -f queries | grep -c 'ANSWER: 0,'").Prints(fmt.Sprintln(len(queries)))
	if n := b.Far.Packets(lab.Resolver); n > 0 {
		t.Errorf("%d packets reached the resolver: %v", n, b.Far.Queries())
	}
	b.Sh(flags, "dig +short www.site.test").Prints(lab.Site + "\n")
}

func TestSRVTXTAndMXWorkForAllowedNames(t *testing.T) {
	b := box.New(t)
	b.Need("dig", "curl")
	lab.AddRecords(t, `mail.test TXT "v=spf1 -all"`, "mail.test MX 10 forbidden.test", "_db._tcp.mail.test SRV 0 5 5432 forbidden.test")
	const lookups = "dig +short mail.test TXT mail.test MX _db._tcp.mail.test SRV"
	b.Sh("--allow mail.test --allow *.mail.test", lookups).Prints("\"v=spf1 -all\"\n10 forbidden.test.\n0 5 5432 forbidden.test.\n")
	b.Sh("--allow api.internal", lookups).Prints("")
	b.Refused("--allow mail.test --allow *.mail.test", lookups+"; "+box.Curl+"forbidden.test")
}

func TestUnresolvableRuleChangesNothingElse(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	const flags = "--allow gone.test --allow api.internal"
	b.Sh(flags, "true").Prints("")
	if queries := b.Far.Queries(); len(queries) > 0 {
		t.Errorf("names were resolved before anyone asked: %v", queries)
	}
	b.Sh(flags, box.Curl+"gone.test; "+box.Curl+lab.Forbidden+"; "+box.Curl+"api.internal/ping").Prints("pong\n")
}
