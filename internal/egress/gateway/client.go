package gateway

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/firewall"
	"github.com/egressbox/egressbox/internal/initrpc"
	"github.com/egressbox/egressbox/policy"
)

// dialTimeout bounds a connection to the sandbox's loopback, which is slow only when the server
// there has stopped accepting.
const dialTimeout = 30 * time.Second

// Load sends batches that double between these sizes. A small one gets the kernel started; after
// that few are best, since it rebuilds its interval trees for each.
const (
	firstBatch = 2 << 10
	maxBatch   = 16 << 10
)

// A Client is the supervisor's side. It is safe for concurrent use.
type Client struct {
	mu   sync.Mutex // one request at a time
	conn *initrpc.Conn
}

// A Listeners is a UDP and a TCP socket on one address.
type Listeners struct {
	UDP *net.UDPConn
	TCP *net.TCPListener
}

// Sockets are what a gateway starts with. They belong to the caller. With NetNone there are none.
type Sockets struct {
	// Refusals is for firewall.ReadLog.
	Refusals *os.File
	DNS      Listeners
	// Relay receives the admitted flows of each address family, and Tap their SYNs, in relay mode.
	Relay []Listeners
	Tap   Tap
	// Namespace, which is the gateway's, and Connections are set in routed mode.
	Namespace   *os.File
	Connections Connections
}

// Connect waits until Serve has built the network at the other end of conn. It then admits nothing.
func Connect(conn *initrpc.Conn, mode policy.NetMode) (*Client, Sockets, error) {
	c := &Client{conn: conn}
	first, files, err := c.receive()
	if err != nil || mode == policy.NetNone {
		return c, Sockets{}, err
	}
	sockets := Sockets{Refusals: files[0]}
	files = files[1:]
	pairs := make([]Listeners, 1+first.Families)
	if mode == policy.NetRouted {
		pairs = pairs[:1]
		sockets.Namespace, sockets.Connections.File = files[2], files[3]
	} else {
		sockets.Tap = newTap(files[2*len(pairs):])
	}
	for i := range pairs {
		var udpErr, tcpErr error
		pairs[i].UDP, udpErr = udpConn(files[2*i], nil)
		pairs[i].TCP, tcpErr = tcpListener(files[2*i+1], nil)
		err = errors.Join(err, udpErr, tcpErr)
	}
	if err != nil {
		for _, pair := range pairs {
			pair.Close()
		}
		sockets.Tap.Close()
		initrpc.CloseAll([]*os.File{sockets.Refusals, sockets.Tap.Held, sockets.Namespace, sockets.Connections.File})
		return c, Sockets{}, fmt.Errorf("take over the gateway's sockets: %w", err)
	}
	sockets.DNS, sockets.Relay = pairs[0], pairs[1:]
	return c, sockets, nil
}

// Close closes the sockets that are set.
func (l Listeners) Close() {
	if l.UDP != nil {
		_ = l.UDP.Close()
	}
	if l.TCP != nil {
		_ = l.TCP.Close()
	}
}

func (c *Client) receive() (r reply, files []*os.File, err error) {
	r, err = initrpc.Expect[reply](c.conn)
	files = r.Files
	if errors.Is(err, unix.EMFILE) {
		return r, nil, err
	} else if err != nil {
		return r, nil, fmt.Errorf("lost the sandbox's gateway: %w", err)
	}
	if r.Err != nil {
		initrpc.CloseAll(files)
		return r, nil, r.Err
	}
	return r, files, nil
}

// exchange gives sent away with a request, and returns the reply's files.
func (c *Client) exchange(req request, sent ...*os.File) ([]*os.File, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	req.Spent = sent
	err := c.conn.Send(req)
	if initrpc.CloseAll(sent); err != nil {
		return nil, fmt.Errorf("lost the sandbox's gateway: %w", err)
	}
	_, files, err := c.receive()
	return files, err
}

// call is exchange for a reply with at most one file.
func (c *Client) call(req request, sent ...*os.File) (*os.File, error) {
	files, err := c.exchange(req, sent...)
	if len(files) == 0 {
		return nil, err
	}
	return files[0], nil
}

// Admit is [firewall.Firewall.Admit].
func (c *Client) Admit(entries []firewall.Entry) error {
	_, err := c.call(request{Op: opAdmit, Entries: packEntries(entries)})
	return err
}

// Replace is [firewall.Firewall.Replace].
func (c *Client) Replace(spans []policy.Span, entries []firewall.Entry) error {
	_, err := c.call(request{Op: opReplace, Spans: packSpans(spans), Entries: packEntries(entries)})
	return err
}

// Load fills the empty table with spans. The kernel takes each batch while the next is computed.
func (c *Client) Load(spans iter.Seq[policy.Span]) error {
	var batch []policy.Span
	size := firstBatch
	for span := range spans {
		if len(batch) == size {
			c.mu.Lock()
			_ = c.conn.Send(request{Op: opStage, Spans: packSpans(batch)}) // if init is lost, Replace says so
			c.mu.Unlock()
			size = min(2*size, maxBatch)
			batch = slices.Grow(batch[:0], size)
		}
		batch = append(batch, span)
	}
	if len(batch) == 0 {
		return nil
	}
	return c.Replace(batch, nil)
}

// RaiseUplink gives the gateway's interface UplinkName its addresses, one for each family that is
// to be forwarded, and starts forwarding.
func (c *Client) RaiseUplink(addrs []netip.Addr) error {
	_, err := c.call(request{Op: opUplink, Addrs: addrs})
	return err
}

// DeleteUplink deletes the interface UplinkName, and with it the host's end. It closes spent
// without waiting for the kernel: init holds a copy of each until it ends.
func (c *Client) DeleteUplink(spent ...*os.File) error {
	_, err := c.call(request{Op: opDeleteUplink}, spent...)
	return err
}

// LogAdmitted returns a file for firewall.ReadLog that has the flows which routed mode admits.
func (c *Client) LogAdmitted() (*os.File, error) {
	return c.call(request{Op: opLogAdmitted})
}

// LogUnanswered returns a file for firewall.ReadLog that has the attempts to reach a port
// inside the sandbox on which nothing listens.
func (c *Client) LogUnanswered() (*os.File, error) {
	return c.call(request{Op: opLogUnanswered})
}

// ListenInside opens a socket of one protocol in the sandbox's own namespace.
func (c *Client) ListenInside(proto policy.Proto, local netip.AddrPort) (l Listeners, err error) {
	file, err := c.call(request{Op: opListen, Proto: proto, Local: local})
	if proto == policy.TCP {
		l.TCP, err = tcpListener(file, err)
	} else {
		l.UDP, err = udpConn(file, err)
	}
	return l, err
}

// TapInside returns a Tap on the sandbox's own namespace, for the sockets from ListenInside.
func (c *Client) TapInside() (Tap, error) {
	files, err := c.exchange(request{Op: opTapInside})
	if err != nil {
		return Tap{}, err
	}
	return newTap(files), nil
}

// HoldInside replaces the TCP ports whose SYNs go to the Tap that TapInside has returned.
func (c *Client) HoldInside(ports []netip.AddrPort) error {
	_, err := c.call(request{Op: opHoldInside, Ports: ports})
	return err
}

// SkipHold replaces the destinations whose SYNs are not held, in either namespace.
func (c *Client) SkipHold(destinations []netip.AddrPort) error {
	_, err := c.call(request{Op: opSkipHold, Ports: destinations})
	return err
}

// Flow returns a socket that is bound to dst and connected to client, for a datagram that came
// to one of Sockets.Relay.
func (c *Client) Flow(dst, client netip.AddrPort) (*net.UDPConn, error) {
	return udpConn(c.call(request{Op: opFlow, Local: unmap(dst), Remote: unmap(client)}))
}

// FlowInside is Flow for a socket from ListenInside.
func (c *Client) FlowInside(dst, client netip.AddrPort) (*net.UDPConn, error) {
	return udpConn(c.call(request{Op: opFlow, Local: unmap(dst), Remote: unmap(client), Inside: true}))
}

// InsideAddrs returns the addresses at which DialInside looks for a server, in order.
func InsideAddrs() []netip.Addr {
	return append([]netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}, sandboxAddrs()...)
}

// DialInside connects to a server in the sandbox. It returns the first address's error if none answers.
func (c *Client) DialInside(ctx context.Context, port uint16) (*net.TCPConn, error) {
	var first error
	for _, addr := range InsideAddrs() {
		to := netip.AddrPortFrom(addr, port)
		// Init only makes the socket. Connecting here keeps a stuck server from stalling init.
		dialer := net.Dialer{Timeout: dialTimeout, KeepAlive: -1, Control: func(_, _ string, raw syscall.RawConn) error {
			return c.moveInside(raw, to)
		}}
		conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, to)
		if err == nil {
			return conn, nil
		}
		if first == nil {
			first = err
		}
	}
	return nil, first
}

// moveInside replaces a socket that is about to connect with one of the sandbox's namespace.
func (c *Client) moveInside(raw syscall.RawConn, to netip.AddrPort) error {
	inside, err := c.call(request{Op: opSocket, Local: to})
	if err != nil {
		return err
	}
	defer inside.Close()
	controlErr := raw.Control(func(fd uintptr) {
		if err = unix.Dup3(int(inside.Fd()), int(fd), unix.O_CLOEXEC); err == nil {
			err = unix.SetNonblock(int(fd), true)
		}
	})
	return errors.Join(controlErr, err)
}

func unmap(a netip.AddrPort) netip.AddrPort { return netip.AddrPortFrom(a.Addr().Unmap(), a.Port()) }

// udpConn and tcpListener take over a file, or pass on the error that came in its place.

func udpConn(file *os.File, err error) (*net.UDPConn, error) {
	if err != nil {
		return nil, err
	}
	defer file.Close()
	conn, err := net.FilePacketConn(file)
	udp, _ := conn.(*net.UDPConn)
	return udp, err
}

func tcpListener(file *os.File, err error) (*net.TCPListener, error) {
	if err != nil {
		return nil, err
	}
	defer file.Close()
	listener, err := net.FileListener(file)
	tcp, _ := listener.(*net.TCPListener)
	return tcp, err
}
