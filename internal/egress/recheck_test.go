package egress_test

import (
	"io"
	"testing"

	"github.com/miekg/dns"

	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/policy"
)

func TestReloadJudgesTheAddressThatAFlowFellBackTo(t *testing.T) {
	hostEcho(t, "127.0.0.1:7001")
	r := start(t, config(t, policy.NetRelay, "localhost:7001"))
	conn := r.reaches("tcp [::1]:7001") // nothing listens there, so the relay goes on to 127.0.0.1

	must(t, r.Reload(config(t, policy.NetRelay, "localhost:7001", "!"+lab.Forbidden)))
	must(t, echo(conn))
	must(t, r.Reload(config(t, policy.NetRelay, "localhost:7001", "!127.0.0.1")))
	if echo(conn) == nil {
		t.Error("the flow still reaches the denied address")
	}
	r.says("denied by rule 127.0.0.1")
}

func TestReloadedRulesJudgeAFlowsLaterRequests(t *testing.T) {
	for name, c := range map[string]struct {
		before []string
		later  string
	}{
		"tcp:// is withdrawn": {[]string{"tcp://site.test:7001", "GET http://neighbour.test:7001/x"}, "GET / HTTP/1.1\r\nHost: other.test\r\n\r\n"},
		"* is withdrawn":      {[]string{"*:7001", "!denied.test"}, "CONNECT site.test:22 HTTP/1.1\r\nHost: site.test\r\n\r\n"},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, config(t, policy.NetRelay, c.before...))
			r.lookup("neighbour.test", dns.TypeA)
			r.lookup("site.test", dns.TypeA)
			conn, err := r.Dial("tcp", lab.Site+":7001")
			must(t, err)
			passes := func(request string) bool {
				_, _ = io.WriteString(conn, request)
				got := make([]byte, len(request))
				_, _ = io.ReadFull(conn, got)
				return string(got) == request
			}
			const allowed = "GET / HTTP/1.1\r\nHost: site.test\r\n\r\n"
			if !passes(allowed) {
				t.Fatal("the first request was refused")
			}
			must(t, r.Reload(config(t, policy.NetRelay, "site.test:7001")))
			if !passes(allowed) {
				t.Fatal("the reload cut a flow that is still allowed")
			}
			if passes(c.later) {
				t.Error("a request passed under the old rules")
			}
		})
	}
}
