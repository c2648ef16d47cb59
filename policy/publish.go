package policy

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// parsePublish reads [[ADDR:]HOSTPORT:]PORT. A port alone is the same on both sides.
func parsePublish(text string) (Publish, error) {
	ports := strings.TrimSuffix(strings.TrimSpace(text), "/tcp")
	outside, inside := ports, ports
	if colon := strings.LastIndexByte(ports, ':'); colon >= 0 {
		outside, inside = ports[:colon], ports[colon+1:]
	}
	host, port, err := net.SplitHostPort(outside)
	if err != nil {
		host, port = "localhost", outside
	}
	if host == "localhost" {
		host = "127.0.0.1"
	}
	addr, addrErr := netip.ParseAddr(host)
	hostPort, hostPortErr := strconv.ParseUint(port, 10, 16)
	insidePort, insidePortErr := strconv.ParseUint(inside, 10, 16)
	if addrErr != nil || hostPortErr != nil || insidePortErr != nil || insidePort == 0 {
		return Publish{}, fmt.Errorf("%q is not PORT or [ADDR:]HOSTPORT:PORT, with TCP ports from 1 to 65535; write it like 5173, 8080:80 or 0.0.0.0:8080:80, or 0:80 for any free port", text)
	}
	return Publish{Host: netip.AddrPortFrom(addr.Unmap(), uint16(hostPort)), Port: uint16(insidePort)}, nil
}

func formatPublish(p Publish) string { return fmt.Sprintf("%v:%d", p.Host, p.Port) }
