package bridge

import (
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// connected returns both ends of a connection on the loopback.
func connected(t *testing.T) (near, far *net.TCPConn) {
	t.Helper()
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer listener.Close()
	near, err = net.DialTCP("tcp4", nil, listener.Addr().(*net.TCPAddr))
	must(t, err)
	far, err = listener.AcceptTCP()
	must(t, err)
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

// carried returns the ends of a connection that crosses a Link.
func carried(t *testing.T) (client, server *net.TCPConn) {
	t.Helper()
	link, end, err := NewLink()
	must(t, err)
	client, inner := connected(t)
	server, outer := connected(t)
	go link.carry(outer)
	go OpenLink(end).carry(inner)
	must(t, server.SetDeadline(time.Now().Add(time.Minute)))
	return client, server
}

// fill writes until nothing more is taken.
func fill(conn *net.TCPConn) {
	for n := 1; n > 0; {
		_ = conn.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
		n, _ = conn.Write(make([]byte, 1<<20))
	}
	_ = conn.SetWriteDeadline(time.Now().Add(time.Minute))
}

func TestAResetThatAWriteCollectsIsNoOrderlyEnd(t *testing.T) {
	link, end, err := NewLink()
	must(t, err)
	defer link.Close()
	defer end.Close()
	peer, conn := connected(t)
	reset(peer)
	go func() {
		for OpenLink(end).send([]byte{kindData, 0}) == nil {
		}
	}()
	c := &carrier{link: link, conn: conn}
	c.copyTo()
	if err := c.copyFrom(); err == nil {
		t.Errorf("the end was passed on as orderly, after %v", c.writeErr)
	}
}

func TestAResetReachesAPeerThatIsStuckInAWrite(t *testing.T) {
	client, server := carried(t)
	fill(client)
	fill(server)
	reset(client)
	var err error
	for err == nil {
		_, err = server.Write(make([]byte, 1<<20))
	}
	if !errors.Is(err, unix.ECONNRESET) {
		t.Errorf("the server's write ended with %v", err)
	}
}

func TestAHalfCloseCrossesWhileTheOtherWayIsFull(t *testing.T) {
	client, server := carried(t)
	fill(server)
	must(t, client.CloseWrite())
	_, err := io.ReadAll(server)
	must(t, err)
}
