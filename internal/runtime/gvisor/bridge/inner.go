package bridge

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"

	"github.com/egressbox/egressbox/internal/egress/gateway"
	"github.com/egressbox/egressbox/internal/initrpc"
	"github.com/egressbox/egressbox/internal/runtime/stdio"
	"github.com/egressbox/egressbox/policy"
)

// burstRoom holds the datagrams that a command sends faster than they cross.
const burstRoom = 16 << 20

// An Inner is the guest init's side of the loopback.
type Inner struct {
	conn  *initrpc.Conn
	watch *watch
	// ports is serve's own, and so is the number of the request that has set it.
	ports    map[policy.LoopbackPort]*source
	listened uint64

	mu sync.Mutex
	// waiting holds the connections that have no Link yet.
	waiting map[uint64]*net.TCPConn
	lastID  uint64
}

// A source is a socket at which something arrives that must be passed on.
type source struct {
	socket interface {
		syscall.Conn
		SetDeadline(time.Time) error
		Close() error
	}
	// next waits for one connection or packet, and passes it on.
	next    func() error
	stopped chan struct{}
}

// ServeInner does what the Outer at the other end of conn asks, from now on.
func ServeInner(conn *initrpc.Conn) error {
	in := &Inner{conn: conn, ports: map[policy.LoopbackPort]*source{}, waiting: map[uint64]*net.TCPConn{}}
	var err error
	if in.watch, err = newWatch(in.send); err != nil {
		return fmt.Errorf("watch gVisor's loopback: %w", err)
	}
	go in.serve()
	return nil
}

// send ignores an error, since the guest does not outlive init.
func (in *Inner) send(message any) { _ = in.conn.Send(message) }

// serve never sends by itself: the Outer may be sending too, and reads nothing meanwhile.
func (in *Inner) serve() {
	for {
		received, err := in.conn.Receive()
		if err != nil && !errors.Is(err, unix.EMFILE) { // then there is no Link, and the connection is reset
			return
		}
		switch message := received.(type) {
		case listen:
			if message.Number > in.listened { // one that was given up may come after a later one
				in.listened = message.Number
				go in.send(done{message.Number, initrpc.NewError(in.listen(message.Ports))})
			}
		case settle:
			go in.drain(message.Number, nil)
		case flush:
			go in.drain(message.Number, slices.Collect(maps.Values(in.ports)))
		case linked:
			in.link(message)
		case visit:
			if message.Link != nil {
				go in.connectVisitor(OpenLink(message.Link), message.Port)
			}
		case datagram:
			in.reply(message)
		}
	}
}

// drain closes the way out through ports, and answers a request once all that came before it is passed on.
func (in *Inner) drain(number uint64, ports []*source) {
	for _, port := range ports {
		port.drain(time.Time{})
	}
	in.watch.catchUp()
	in.send(done{Number: number})
}

func (in *Inner) listen(ports []policy.LoopbackPort) error {
	for port, open := range in.ports {
		if !slices.Contains(ports, port) {
			_ = open.socket.Close()
			delete(in.ports, port)
		}
	}
	for _, port := range ports {
		if in.ports[port] != nil {
			continue
		}
		opened, err := in.open(port)
		if errors.Is(err, unix.EADDRINUSE) {
			return gateway.PortInUse(port.Port)
		} else if err != nil {
			return err
		}
		in.ports[port] = opened.start()
	}
	return nil
}

func (in *Inner) open(port policy.LoopbackPort) (*source, error) {
	local, family := netip.AddrPortFrom(port.Addr, port.Port), "6"
	if port.Addr.Is4() {
		family = "4"
	}
	if port.Proto == policy.TCP {
		listener, err := net.ListenTCP("tcp"+family, net.TCPAddrFromAddrPort(local))
		return &source{socket: listener, next: func() error { return in.accept(listener) }}, err
	}
	conn, err := net.ListenUDP("udp"+family, net.UDPAddrFromAddrPort(local))
	if err == nil {
		err = stdio.Control(conn, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, burstRoom) })
	}
	if err == nil && port.Addr.Is4() {
		err = ipv4.NewPacketConn(conn).SetControlMessage(ipv4.FlagDst, true) // a range of addresses shares one socket
	}
	data := make([]byte, maxDatagram)
	return &source{socket: conn, next: func() error { return in.forward(conn, local, data) }}, err
}

func (in *Inner) accept(listener *net.TCPListener) error {
	conn, err := listener.AcceptTCP()
	if err != nil {
		return err
	}
	in.mu.Lock()
	in.lastID++
	id := in.lastID
	in.waiting[id] = conn
	in.mu.Unlock()
	in.send(accepted{ID: id, To: conn.LocalAddr().(*net.TCPAddr).AddrPort()})
	return nil
}

func (in *Inner) link(answer linked) {
	in.mu.Lock()
	conn := in.waiting[answer.ID]
	delete(in.waiting, answer.ID)
	in.mu.Unlock()
	if answer.Link == nil {
		reset(conn)
		return
	}
	go OpenLink(answer.Link).carry(conn)
}

func (in *Inner) forward(conn *net.UDPConn, server netip.AddrPort, data []byte) error {
	info := ipv4.NewControlMessage(ipv4.FlagDst)
	n, infoSize, _, client, err := conn.ReadMsgUDPAddrPort(data, info)
	if err != nil {
		return err
	}
	var message ipv4.ControlMessage
	if message.Parse(info[:infoSize]) == nil && message.Dst != nil {
		server = netip.AddrPortFrom(netip.AddrFrom4([4]byte(message.Dst.To4())), server.Port())
	}
	in.send(datagram{Client: client, Server: server, Data: data[:n]})
	return nil
}

func (in *Inner) reply(d datagram) {
	for port, open := range in.ports {
		if port.Proto != policy.UDP || port.Port != d.Server.Port() || port.Addr.Is4() != d.Server.Addr().Is4() {
			continue
		}
		if port.Addr == d.Server.Addr() || port.Addr.IsUnspecified() {
			from := &ipv4.ControlMessage{Src: d.Server.Addr().AsSlice()}
			_, _, _ = open.socket.(*net.UDPConn).WriteMsgUDPAddrPort(d.Data, from.Marshal(), d.Client)
		}
	}
}

// connectVisitor looks for the server where the supervisor would under the native runtime.
func (in *Inner) connectVisitor(link Link, port uint16) {
	for _, addr := range gateway.InsideAddrs() {
		if conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(netip.AddrPortFrom(addr, port))); err == nil {
			link.carry(conn)
			return
		}
	}
	in.send(unserved{port})
	link.Close()
}

func (s *source) start() *source {
	s.stopped = make(chan struct{})
	go func() {
		defer close(s.stopped)
		for {
			switch err := s.next(); {
			case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, net.ErrClosed):
				return
			case err != nil:
				time.Sleep(acceptPause)
			}
		}
	}()
	return s
}

// drain passes on what is waiting, and nothing after that.
func (s *source) drain(deadline time.Time) {
	_ = s.socket.SetDeadline(time.Now())
	<-s.stopped
	_ = s.socket.SetDeadline(deadline)
	for readable(s.socket) && s.next() == nil {
	}
}
