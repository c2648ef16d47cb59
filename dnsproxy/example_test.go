package dnsproxy_test

import (
	"fmt"
	"log"
	"net"

	"github.com/miekg/dns"

	"github.com/egressbox/egressbox/dnsproxy"
	"github.com/egressbox/egressbox/policy"
)

func Example() {
	rule, err := policy.ParseAllow("api.internal:443")
	if err != nil {
		log.Fatal(err)
	}
	rules, err := policy.New([]policy.Rule{rule}, nil, nil)
	if err != nil {
		log.Fatal(err)
	}
	udp, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	tcp, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	reports := make(chan dnsproxy.Report, 1)
	proxy := dnsproxy.New(dnsproxy.Options{Policy: rules, Report: func(r dnsproxy.Report) { reports <- r }})
	defer proxy.Close()
	go proxy.Serve(udp, tcp)

	reply, err := dns.Exchange(new(dns.Msg).SetQuestion("other.test.", dns.TypeA), udp.LocalAddr().String())
	if err != nil {
		fmt.Println(err)
		return
	}
	report := <-reports
	fmt.Println(dns.RcodeToString[reply.Rcode], report.Name, report.Allowed, report.Fix)
	// Output: NXDOMAIN other.test false --allow other.test
}
