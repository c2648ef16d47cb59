package relay

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/egressbox/egressbox/policy"
)

// maxProxyAnswer bounds the head of a proxy's answer to CONNECT.
const maxProxyAnswer = 16 << 10

var errProxyFailed = errors.New("it could not reach the host")

// A Proxy is an upstream HTTP proxy, reached with CONNECT. No error from this
// file quotes its URL, which may hold a password.
type Proxy struct {
	addr          string // host:port
	tlsName       string // set for https://
	authorization string
	choose        func(*url.URL) (*url.URL, error) // nil result: go direct
}

// ParseProxy reads the value of --proxy: a URL, or "env" for the caller's
// HTTPS_PROXY and NO_PROXY. An empty value gives a nil Proxy.
func ParseProxy(flag string, getenv func(string) string) (*Proxy, error) {
	if flag == "" {
		return nil, nil
	}
	source, text, exceptions := "--proxy", flag, ""
	if flag == "env" {
		source, text = "--proxy env: HTTPS_PROXY", proxyVariable(getenv)
		exceptions = cmp.Or(getenv("NO_PROXY"), getenv("no_proxy"))
		if text == "" {
			return nil, errors.New("--proxy env: HTTPS_PROXY is not set; set it, or give the proxy as --proxy http://HOST:PORT")
		}
	}
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	// An unescaped / ? or # in a password ends the host early, so any of them is refused.
	if err != nil || u.Hostname() == "" || strings.Trim(u.Path, "/") != "" || strings.ContainsAny(text, "?#") {
		return nil, fmt.Errorf("%s is not a proxy URL; write http://[USER:PASSWORD@]HOST:PORT, with special characters in the password percent-encoded", source)
	}
	p := &Proxy{choose: (&httpproxy.Config{HTTPSProxy: "proxy", NoProxy: exceptions}).ProxyFunc()}
	port := "80"
	switch u.Scheme {
	case "http":
	case "https":
		port, p.tlsName = "443", u.Hostname()
	default:
		return nil, fmt.Errorf("%s must start with http:// or https://; SOCKS is not supported", source)
	}
	port = cmp.Or(u.Port(), port)
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return nil, fmt.Errorf("%s: the proxy's port must be from 1 to 65535", source)
	}
	p.addr = net.JoinHostPort(u.Hostname(), port)
	if u.User != nil {
		password, _ := u.User.Password()
		p.authorization = "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(u.User.Username()+":"+password)) + "\r\n"
	}
	return p, nil
}

func proxyVariable(getenv func(string) string) string {
	return cmp.Or(getenv("HTTPS_PROXY"), getenv("https_proxy"))
}

// Handles reports whether flows to name go through the proxy. A nil Proxy handles nothing.
func (p *Proxy) Handles(name policy.Name) bool {
	return p.carries(string(name))
}

// carries is Handles for a name or an address. Loopback is never carried.
func (p *Proxy) carries(host string) bool {
	if p == nil {
		return false
	}
	via, err := p.choose(&url.URL{Scheme: "https", Host: net.JoinHostPort(host, "443")})
	return via != nil || err != nil
}

// connect opens a tunnel to host:port.
func (p *Proxy) connect(ctx context.Context, host string, port uint16) (*end, error) {
	e, err := dialTCP(ctx, p.addr)
	if err == nil {
		stop := context.AfterFunc(ctx, func() { _ = e.tcp.SetDeadline(time.Unix(1, 0)) })
		err = p.handshake(e, joinHostPort(host, port))
		if !stop() {
			err = ctx.Err()
		}
		if err == nil {
			return e, nil
		}
		e.reset()
	}
	return nil, fmt.Errorf("proxy %s: %w", p.addr, cause(err))
}

func (p *Proxy) handshake(e *end, target string) error {
	if p.tlsName != "" {
		e.tls = tls.Client(e.tcp, &tls.Config{ServerName: p.tlsName, MinVersion: tls.VersionTLS12})
	}
	conn := e.conn()
	if _, err := fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n%s\r\n", target, p.authorization); err != nil {
		return err
	}
	// One byte at a time: whatever follows the head is a server that speaks first.
	var head []byte
	for !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")) {
		var b [1]byte
		if _, err := io.ReadFull(conn, b[:]); err != nil {
			return fmt.Errorf("no answer to CONNECT: %w", cause(err))
		}
		if head = append(head, b[0]); len(head) > maxProxyAnswer {
			return errors.New("its answer to CONNECT is too long")
		}
	}
	answer, err := http.ReadResponse(bufio.NewReaderSize(bytes.NewReader(head), len(head)), &http.Request{Method: http.MethodConnect})
	if err != nil {
		return errors.New("its answer to CONNECT is not HTTP")
	}
	defer answer.Body.Close()
	switch code := answer.StatusCode; {
	case code == http.StatusProxyAuthRequired || code == http.StatusUnauthorized: // tinyproxy says 401
		return errors.New("it wants a valid user and password; give them as http://USER:PASSWORD@HOST:PORT")
	case code/100 == 5:
		return fmt.Errorf("%w (%d %s)", errProxyFailed, code, http.StatusText(code))
	case code/100 != 2:
		return fmt.Errorf("it answered CONNECT with %d %s", code, http.StatusText(code))
	}
	return nil
}
