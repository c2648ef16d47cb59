package stress

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"github.com/egressbox/egressbox/internal/testing/lab"
)

// A client makes the ith of a load's attempts. What it opens stays open.
type client func(i int) error

var clients = map[string]client{
	"flows": echo, "udp": openUDP, "one-byte": sendOneByte, "heads": sendUnfinishedHead, "stalled": leaveUnread,
	"names": lookUp(longName("many.test"), dns.RcodeSuccess), "refused-names": lookUp(longName("forbidden.test"), dns.RcodeNameError),
	"unanswered": lookUpUnanswered, "refused-packets": sendRefusedPacket,
	"inspected": openInspected, "inspected-stalled": leaveInspectedUnread, "inspected-refused": leaveRefusalsUnread, "inspected-burst": burst,
}

// A tally is how a load's attempts ended.
type tally struct {
	Served, Refused, TimedOut int
	SlowestRefusal            time.Duration
}

// runLoads runs each CLIENT=COUNT side by side. It waits for a line of input between its stages.
func runLoads(args []string) {
	input := bufio.NewReader(os.Stdin)
	stage := func(line string) {
		fmt.Println(line)
		must(input.ReadString('\n'))
	}
	check(ping())
	stage("ready")

	var loads sync.WaitGroup
	tallies := map[string]*tally{}
	for _, arg := range args {
		name, count, _ := strings.Cut(arg, "=")
		t := new(tally)
		tallies[name] = t
		loads.Go(func() { t.attempt(clients[name], must(strconv.Atoi(count))) })
	}
	loads.Wait()
	stage(string(must(json.Marshal(tallies))) + "\nloaded")

	for conn := range held.Range {
		_ = conn.(net.Conn).Close()
	}
	stage("released")
	for began := time.Now(); ping() != nil; time.Sleep(10 * time.Millisecond) { // Memory is found free a moment later.
		if time.Since(began) > lab.Patience {
			check(ping())
		}
	}
	fmt.Println("pong")
}

func (t *tally) attempt(c client, count int) {
	const atOnce = 32
	var next atomic.Int64
	var workers sync.WaitGroup
	var mu sync.Mutex
	for range atOnce {
		workers.Go(func() {
			for i := int(next.Add(1)); i <= count; i = int(next.Add(1)) {
				began := time.Now()
				err := c(i)
				mu.Lock()
				switch {
				case err == nil:
					t.Served++
				case os.IsTimeout(err):
					t.TimedOut++
				default:
					t.Refused++
					t.SlowestRefusal = max(t.SlowestRefusal, time.Since(began).Round(time.Millisecond))
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
}

var held sync.Map

// hold connects, and keeps the connection until the load is released.
func hold(network, host, port string) (net.Conn, error) {
	conn, err := net.DialTimeout(network, net.JoinHostPort(host, port), lab.Patience)
	if err != nil {
		return nil, err
	}
	held.Store(conn, nil)
	return conn, conn.SetDeadline(time.Now().Add(lab.Patience))
}

// send holds a new connection, writes text to it, and waits for that many bytes.
func send(network, host, port, text string, answer int) error {
	conn, err := hold(network, host, port)
	if err == nil {
		_, err = io.WriteString(conn, text)
	}
	if err == nil {
		_, err = io.ReadFull(conn, make([]byte, answer))
	}
	return err
}

func ping() error {
	conn, err := net.DialTimeout("tcp4", "api.internal:80", lab.Patience)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, _ = io.WriteString(conn, "GET /ping HTTP/1.0\r\nHost: api.internal\r\n\r\n")
	if answer, err := io.ReadAll(conn); !strings.HasSuffix(string(answer), "pong\n") {
		return errors.Join(err, fmt.Errorf("the answer is %q", answer))
	}
	return nil
}

// The clients below rely on the first ping, whose lookup has admitted lab.Private.

func echo(int) error { return send("tcp", lab.Private, "7001", "x", 1) }

// openUDP takes silence for a refusal, since a datagram past the cap is dropped.
func openUDP(int) error {
	conn, err := hold("udp", lab.Private, "7001")
	if err != nil {
		return err
	}
	for range 20 {
		_, _ = conn.Write([]byte("x"))
		_ = conn.SetReadDeadline(time.Now().Add(250 * time.Millisecond))
		if _, err := conn.Read(make([]byte, 1)); err == nil {
			return nil
		}
	}
	return errors.New("no answer")
}

func sendOneByte(i int) error {
	if i%2 == 0 {
		return send("tcp", lab.Private, "443", "\x16", 0)
	}
	return send("tcp", lab.Private, "80", "G", 0)
}

func sendUnfinishedHead(int) error {
	return send("tcp", lab.Private, "80", "GET / HTTP/1.1\r\nPadding: "+strings.Repeat("x", 60_000), 0)
}

func leaveUnread(int) error {
	return send("tcp", lab.Private, "80", "GET /bytes/100000000 HTTP/1.1\r\nHost: api.internal\r\n\r\n", 1)
}

// longName makes distinct names of nearly the greatest length, which start with their number.
func longName(domain string) func(int) string {
	padding := strings.Repeat(strings.Repeat("x", 55)+".", 4)
	return func(i int) string { return fmt.Sprintf("%d.%s%s.", i, padding, domain) }
}

var nameserver = sync.OnceValue(func() string { return must(dns.ClientConfigFromFile("/etc/resolv.conf")).Servers[0] })

func lookUp(name func(int) string, want int) client {
	return func(i int) error {
		resolver := dns.Client{Timeout: lab.Patience}
		reply, _, err := resolver.Exchange(new(dns.Msg).SetQuestion(name(i), dns.TypeA), nameserver()+":53")
		if err == nil && reply.Rcode != want {
			return errors.New(dns.RcodeToString[reply.Rcode])
		}
		return err
	}
}

// lookUpUnanswered asks, on a connection of its own, for several names that the resolver keeps silent on.
func lookUpUnanswered(i int) error {
	var queries []byte
	for n := range 4 {
		query := must(new(dns.Msg).SetQuestion(fmt.Sprintf("n%d-%d.silent.many.test.", i, n), dns.TypeA).Pack())
		queries = append(append(queries, 0, byte(len(query))), query...)
	}
	return send("tcp", nameserver(), "53", string(queries), 0)
}

var flooder = sync.OnceValue(func() *net.UDPConn { return must(net.ListenUDP("udp", nil)) })

func sendRefusedPacket(i int) error {
	addr := []string{lab.Forbidden, lab.Forbidden6}[i%2]
	_, err := flooder().WriteToUDP([]byte("x"), &net.UDPAddr{IP: net.ParseIP(addr), Port: 1 + i%65535})
	return err
}
