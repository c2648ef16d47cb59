package bridge

import (
	"encoding/binary"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// The host's kernel sees nothing of gVisor's loopback. So the guest init reads along there, and reports
// the connections that find a port closed (promise 6: refusals are explained). That enforces nothing.

const (
	// headSize holds an IP header with options, and a TCP header up to its flags.
	headSize = 80

	// watchPatience bounds catchUp, which a connection that is still open may keep busy.
	watchPatience = 100 * time.Millisecond

	flagSYN, flagRST, flagACK = 0x02, 0x04, 0x10
)

type watch struct {
	*source
	catchingUp sync.Mutex
	// closed holds the ports whose last connection was refused.
	closed map[uint16]bool
}

func newWatch(send func(message any)) (*watch, error) {
	lo, err := net.InterfaceByName("lo")
	if err != nil {
		return nil, err
	}
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	socket := os.NewFile(uintptr(fd), "loopback")
	everything := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	if err := unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: everything, Ifindex: lo.Index}); err != nil {
		return nil, err
	}
	w, head := &watch{closed: map[uint16]bool{}}, make([]byte, headSize)
	w.source = &source{socket: socket, next: func() error {
		n, err := socket.Read(head)
		if message := w.note(head[:n]); message != nil {
			send(message)
		}
		return err
	}}
	w.start()
	return w, nil
}

// catchUp returns once the packets so far are reported.
func (w *watch) catchUp() {
	w.catchingUp.Lock()
	defer w.catchingUp.Unlock()
	w.drain(time.Now().Add(watchPatience))
	_ = w.socket.SetDeadline(time.Time{})
	w.start()
}

// note returns the message that a packet calls for, or nil.
func (w *watch) note(packet []byte) any {
	from, tcp := splitTCP(packet)
	if len(tcp) < 14 {
		return nil
	}
	server := netip.AddrPortFrom(from, binary.BigEndian.Uint16(tcp))
	switch sequence, flags := binary.BigEndian.Uint32(tcp[4:]), tcp[13]; {
	case flags == flagRST|flagACK && sequence == 0: // the reset of a connection has its sequence number
		w.closed[server.Port()] = true
		return refused{server}
	case flags&(flagSYN|flagACK) == flagSYN|flagACK && w.closed[server.Port()]:
		delete(w.closed, server.Port())
		return served{server}
	}
	return nil
}

// splitTCP returns an IP packet's source, and its payload if that is TCP.
func splitTCP(packet []byte) (from netip.Addr, tcp []byte) {
	switch {
	case len(packet) < 40:
	case packet[0]>>4 == 4 && packet[9] == unix.IPPROTO_TCP:
		return netip.AddrFrom4([4]byte(packet[12:])), packet[min(4*int(packet[0]&0xf), len(packet)):]
	case packet[0]>>4 == 6 && packet[6] == unix.IPPROTO_TCP:
		return netip.AddrFrom16([16]byte(packet[8:])), packet[40:]
	}
	return from, nil
}
