package e2e

import (
	"net"
	"testing"

	"github.com/miekg/dns"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

func TestFaultyResolverOpensNothing(t *testing.T) {
	// forge answers with the forbidden address, in a reply that change has spoilt.
	forge := func(change func(*dns.Msg)) dns.HandlerFunc {
		return func(w dns.ResponseWriter, query *dns.Msg) {
			reply := new(dns.Msg).SetReply(query)
			reply.RecursionAvailable = true
			reply.Answer = []dns.RR{&dns.A{
				Hdr: dns.RR_Header{Name: query.Question[0].Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 60},
				A:   net.ParseIP(lab.Forbidden),
			}}
			change(reply)
			_ = w.WriteMsg(reply)
		}
	}
	lab.AppendLine(t, "/etc/resolv.conf", "options timeout:1 attempts:1")
	faults := map[string]dns.HandlerFunc{
		"silent":      func(dns.ResponseWriter, *dns.Msg) {},
		"garbage":     func(w dns.ResponseWriter, _ *dns.Msg) { _, _ = w.Write([]byte("this is no DNS message")) },
		"servfail":    forge(func(m *dns.Msg) { m.Rcode = dns.RcodeServerFailure }),
		"nxdomain":    forge(func(m *dns.Msg) { m.Rcode = dns.RcodeNameError }),
		"wrong-id":    forge(func(m *dns.Msg) { m.Id++ }),
		"wrong-query": forge(func(m *dns.Msg) { m.Question[0].Name = "forbidden.test." }),
		"wrong-owner": forge(func(m *dns.Msg) { m.Answer[0].Header().Name = "forbidden.test." }),
		"wrong-class": forge(func(m *dns.Msg) { m.Answer[0].Header().Class = dns.ClassCHAOS }),
		"additional":  forge(func(m *dns.Msg) { m.Answer, m.Extra = nil, m.Answer }),
		"cname-loop": forge(func(m *dns.Msg) {
			header := *m.Answer[0].Header()
			header.Rrtype = dns.TypeCNAME
			m.Answer = []dns.RR{&dns.CNAME{Hdr: header, Target: header.Name}}
		}),
	}
	b := box.New(t)
	b.Need("dig", "curl")
	runs := map[string]*box.Process{} // Side by side, because some wait for a timeout.
	for fault, handler := range faults {
		name := fault + ".site.test"
		lab.HandleDNS(t, name, handler)
		runs[name] = b.StartSh("--allow *.site.test", "dig +short +tries=1 +time=60 "+name+"; echo dig $?\n"+
			box.Curl+"--connect-to ::"+lab.Forbidden+": "+name+"; echo curl $?\n"+box.Curl+"www.site.test/ping")
	}
	for name, p := range runs {
		p.Finish().Prints("dig 0\ncurl 7\npong\n")
		if !b.Far.Asked(name) {
			t.Errorf("%s never reached the resolver", name)
		}
	}
}

func TestSlowLookupHoldsUpNoOther(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	release := make(chan struct{})
	lab.HandleDNS(t, "slow.site.test", func(w dns.ResponseWriter, query *dns.Msg) {
		select {
		case <-release:
			lab.AnswerDNS(w, query)
		case <-t.Context().Done():
		}
	})
	p := b.StartSh("--allow *.site.test", box.Curl+"slow.site.test & read x; "+box.Curl+"www.site.test; wait")
	lab.Eventually(t, "the slow name is asked for", func() bool { return b.Far.Asked("slow") })
	p.Send("\n")
	p.WaitFor("hello from www.site.test\n")
	close(release)
	p.Finish().Prints("hello from www.site.test\nhello from slow.site.test\n")
}

func TestSecondNameserverIsTried(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	for _, dead := range []string{lab.Spare, lab.Blackhole} { // One refuses, one is silent.
		lab.SetFile(t, "/etc/resolv.conf", "options timeout:1\nnameserver "+dead+"\nnameserver "+lab.Resolver+"\n")
		b.Sh("--allow api.internal", box.Curl+"api.internal/ping").Prints("pong\n")
	}
}

func TestAddressRulesWorkWithNoResolver(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	lab.SetFile(t, "/etc/resolv.conf", "nameserver "+lab.Spare+"\n")
	b.Sh("--allow api.internal --allow "+lab.Site, box.Curl+"api.internal; echo $?; "+box.Curl+lab.Site+"/ping").Prints("6\npong\n")
}

// The host is set up as systemd-resolved does it: a stub on loopback, resolv.conf a
// link into /run, and an NSS module that needs the daemon's socket.
func TestHostWithAStubResolver(t *testing.T) {
	b := box.NewAs(t, box.Root)
	b.Need("curl", "unshare")
	stub, err := net.ListenPacket("udp", "127.0.0.53:53")
	if err != nil {
		t.Fatal(err)
	}
	defer stub.Close()
	go func() { _ = dns.ActivateAndServe(nil, stub, dns.HandlerFunc(lab.AnswerDNS)) }()

	b.Write("host.sh", `cp -a /etc etc
mount -t tmpfs tmpfs /run
mkdir -p /run/systemd/resolve
printf 'nameserver 127.0.0.53\noptions edns0 trust-ad\nsearch .\n' >/run/systemd/resolve/stub-resolv.conf
ln -sf ../run/systemd/resolve/stub-resolv.conf etc/resolv.conf
echo 'hosts: files resolve [UNAVAIL=return] dns' >etc/nsswitch.conf
mount --bind etc /etc
exec "$@"`)
	b.RunCmd(b.Command("unshare", "--mount", "sh", "-e", "host.sh", box.Binary(), "--allow", "api.internal", "--",
		"sh", "-c", box.Curl+"https://api.internal/ping")).Prints("pong\n").Silent()
	if queries := b.Far.Queries(); len(queries) > 0 {
		t.Errorf("the stub was passed over: %v", queries)
	}
}
