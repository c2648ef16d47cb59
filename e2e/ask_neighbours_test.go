package e2e

import (
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

const (
	onlyGetFromA = "--allow 'GET https://a.site.test/*'"
	// deleteByWayOfB asks the server that the two names share for the one with HTTP rules.
	deleteByWayOfB = box.Curl + "-X DELETE -H 'Host: a.site.test' https://b.site.test/ping"
)

func TestAnswerDoesNotOpenAServerWithHTTPRules(t *testing.T) {
	for _, answer := range []string{"once", "session"} {
		for order, first := range map[string]string{"looked up": box.Curl + "https://a.site.test/ping", "not looked up": "true"} {
			t.Run(answer+", "+order, func(t *testing.T) {
				s := startAsking(t, box.New(t), onlyGetFromA)
				s.sh(first).Exits(0)
				s.answered(deleteByWayOfB, "b.site.test:443", answer).Exits(7).Says("also serves a.site.test", "egressbox allow "+s.name+" b.site.test:443")
				if answer == "session" { // now the name has its real address
					s.sh(deleteByWayOfB + " || echo refused").Prints("refused\n").Says("also serves a.site.test")
				}
				s.answered(box.Curl+"-X DELETE -H 'Host: a.site.test' c.site.test:8080", "c.site.test:8080", answer).Exits(7).Says("also serves")
				for _, request := range s.Far.Requests() {
					if request.Method != "GET" {
						t.Errorf("the server got %+v", request)
					}
				}
				s.sh(box.Curl + "https://a.site.test/ping").Prints("pong\n")
				s.answered(box.Curl+"https://api.internal/ping", "api.internal:443", answer).Prints("pong\n")
				s.Run("allow", s.name, "b.site.test:443").Prints("")
				s.sh(box.Curl + "https://b.site.test/ping").Prints("pong\n").Says("a.site.test shares its address with b.site.test:443")
			})
		}
	}
}

func TestAnswerDoesNotOpenTheBareAddressOfAHostWithHTTPRules(t *testing.T) {
	s := startAsking(t, box.New(t), onlyGetFromA)
	s.answered(box.Curl+"-H 'Host: a.site.test' "+lab.Site+":8080", lab.Site+":8080", "once").Exits(7).Says("also serves a.site.test")
	s.answered(box.Curl+lab.Edge+"/ping", lab.Edge+":80", "once").Prints("pong\n")
}

func TestFlowToAStandInWarnsOfASharedServer(t *testing.T) {
	s := startAsking(t, box.New(t), onlyGetFromA)
	s.sh(box.Curl + "https://a.site.test/ping").Prints("pong\n")
	p := s.start(box.Curl + "https://b.site.test/ping")
	s.awaitQuestion("b.site.test:443")
	s.Run("allow", s.name, "b.site.test:443").Prints("")
	p.Finish().Prints("pong\n").Says("a.site.test shares its address with b.site.test:443")
}

// Names on the host's loopback have stand-ins too, with or without --ask.
func TestNamesOnTheHostsLoopbackWarnOfASharedServer(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	lab.AppendLine(t, "/etc/hosts", "127.0.0.1 ruled.test plain.test")
	server := httptest.NewTLSServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	port := strconv.Itoa(server.Listener.Addr().(*net.TCPAddr).Port)
	flags := "--allow 'GET https://ruled.test:" + port + "/*' --allow plain.test:" + port
	get := box.Curl + "-k -o /dev/null https://plain.test:" + port
	b.Sh(flags, get).Prints("").Silent()
	b.Sh(flags, "getent hosts ruled.test >/dev/null; "+get).Prints("").Says("ruled.test shares its address with plain.test:" + port)
}
