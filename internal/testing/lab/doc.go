// Package lab is the tests' fake internet: a throwaway host, wired to a far side
// that has no route onward. Nothing sent in it can reach a real network, and all
// of it ends with the process that entered it.
//
//	host (the test process)                   far side (served by goroutines of the test process)
//	wan0 203.0.113.2, 2001:db8::2 <--veth-->  isp0 203.0.113.1, 2001:db8::1; resolver 203.0.113.53
//
//	api.internal               10.77.0.5                    private
//	site.test, *.site.test     203.0.113.10
//	neighbour.test             203.0.113.10                 another tenant of that address
//	alias.test                 203.0.113.11                 CNAME to cdn.edge.test, TTL 1 s
//	six.test                   2001:db8::10                 IPv6 only
//	dual.test                  203.0.113.10, 2001:db8::10
//	private.site.test          10.77.0.5                    wildcard names that point inward
//	loop.site.test             127.0.0.1
//	own.site.test              203.0.113.2
//	link.site.test             169.254.77.7
//	forbidden.test             203.0.113.20, 2001:db8::20   no test expects a packet here
//	spare.test                 203.0.113.30, 2001:db8::30   free for Listen and Daemon
//	anything else              NXDOMAIN
//
// Each of those far addresses but the spare ones serves:
//
//	tcp 80, 8080    HTTP: /ping "pong\n"; /bytes/N; /echo (the body); /redirect?to=URL;
//	                /leaked (packets to forbidden.test so far); otherwise "hello from HOST\n"
//	tcp 443, 8443   the same over TLS, HTTP/1.1 and HTTP/2, with a certificate for any name
//	tcp 2222        speaks first: "SSH-2.0-lab\r\n", then echoes
//	tcp 7000        reads to the end of the stream, then answers "N bytes\n"
//	tcp, udp 7001   echo
//
// Port 8080 also answers on every address of [Pool].
//
// The host has its own process table, /run, resolv.conf, hosts, nsswitch.conf,
// passwd and CA bundle. Set LAB_SHARED_RUN=1 to keep the machine's /run, for tests
// that talk to systemd in a guest.
//
// A package joins with
//
//	func TestMain(m *testing.M) { lab.Main(m) }
//
// and a test then reads like
//
//	far := lab.Watch(t)
//	lab.AddRecords(t, "db.test 60 A 203.0.113.10")
//	... exercise the code ...
//	if far.Asked("forbidden.test") || far.Leaked() > 0 { t.Error(...) }
//
// There is one lab a process. What a test changes is undone when it ends, but
// parallel tests see each other's changes and traffic.
//
// Started by an ordinary user, the process keeps its uid and holds every
// capability over the lab, as do the programs that it runs, except through
// [StartUnprivileged].
package lab
