package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"testing"
	"time"
)

// Listen listens for TCP on the far side until the test ends. Any port of a spare
// address is free but 8080, and any other port that the package comment does not list.
func Listen(t testing.TB, addr string) net.Listener {
	t.Helper()
	l, err := listen(addr)
	check(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// ListenPacket is [Listen] for UDP.
func ListenPacket(t testing.TB, addr string) net.PacketConn {
	t.Helper()
	c, err := listenPacket(addr)
	check(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// Serve is [Listen] that calls handle for each connection, and closes it afterwards.
func Serve(t testing.TB, addr string, handle func(*net.TCPConn)) {
	t.Helper()
	go accept(Listen(t, addr), handle)
}

func listen(addr string) (l net.Listener, err error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	err = OnFarSide(func() error {
		l, err = config.Listen(context.Background(), "tcp", addr)
		return err
	})
	return l, err
}

func listenPacket(addr string) (c net.PacketConn, err error) {
	err = OnFarSide(func() error {
		if c, err = net.ListenPacket("udp", addr); err != nil {
			return err
		}
		// The default buffer overflows when 200 sandboxes look up names at once.
		return c.(*net.UDPConn).SetReadBuffer(4 << 20)
	})
	return c, err
}

// serveForever runs a standard service. Were one to stop, its silence would pass for a refusal.
func serveForever(serve func() error) {
	panic(fmt.Sprint("lab: a service stopped: ", serve()))
}

func accept(l net.Listener, handle func(*net.TCPConn)) {
	for {
		conn, err := l.Accept()
		if errors.Is(err, syscall.EMFILE) { // some tests use up the process's descriptors for a moment
			time.Sleep(time.Millisecond)
			continue
		}
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			handle(conn.(*net.TCPConn))
		}()
	}
}

func serveStreams() error {
	for _, addr := range servedAddrs() {
		for port, handle := range map[string]func(*net.TCPConn){"2222": greet, "7000": countBytes, "7001": echo} {
			l, err := listen(net.JoinHostPort(addr, port))
			if err != nil {
				return err
			}
			go serveForever(func() error { accept(l, handle); return net.ErrClosed })
		}
		c, err := listenPacket(net.JoinHostPort(addr, "7001"))
		if err != nil {
			return err
		}
		go serveForever(func() error { return echoPackets(c) })
	}
	return nil
}

func greet(conn *net.TCPConn) {
	if _, err := io.WriteString(conn, "SSH-2.0-lab\r\n"); err == nil {
		echo(conn)
	}
}

func countBytes(conn *net.TCPConn) {
	if n, err := io.Copy(io.Discard, conn); err == nil {
		_, _ = fmt.Fprintln(conn, n, "bytes")
	}
}

// echo hides the socket from io.Copy, whose splice would hold two more descriptors a connection.
func echo(conn *net.TCPConn) { _, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}) }

func echoPackets(c net.PacketConn) error {
	buf := make([]byte, 1<<16)
	for {
		n, from, err := c.ReadFrom(buf)
		if err != nil {
			return err
		}
		_, _ = c.WriteTo(buf[:n], from)
	}
}
