package namecheck

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
)

func head(line, host string, fields ...string) string {
	return strings.Join(slices.Concat([]string{line, "Host: " + host}, fields), crlf) + crlf + crlf
}

func get(host string, fields ...string) string { return head("GET / HTTP/1.1", host, fields...) }
func post(fields ...string) string             { return head("POST / HTTP/1.1", "a.test", fields...) }
func chunked(body string) string               { return post("Transfer-Encoding: chunked") + body }
func length(body string) string                { return fmt.Sprint("Content-Length: ", len(body)) }

type httpCase struct {
	stream, names string
	err           error
}

func httpCases() map[string]httpCase {
	good, evil := get("a.test"), get("evil.test")
	return map[string]httpCase{
		"plain":              {good, "a.test", nil},
		"port and case":      {"GET / HTTP/1.1\r\nhOsT:\tA.test:8080 \r\n\r\n", "A.test", nil},
		"IPv6":               {get("[2001:db8::1]:80"), "2001:db8::1", nil},
		"no Host":            {"GET / HTTP/1.0\r\n\r\n", "", nil},
		"blank lines":        {crlf + good + crlf + good, "a.test a.test", nil},
		"asterisk":           {head("OPTIONS * HTTP/1.1", "a.test"), "a.test", nil},
		"refused":            {evil, "evil.test", errEvil},
		"pipelined":          {good + get("b.test") + evil, "a.test b.test evil.test", errEvil},
		"request in a body":  {post(length(get("b.test"))) + get("b.test") + good, "a.test a.test", nil},
		"after a body":       {post(length("xy")) + "xy" + evil, "a.test evil.test", errEvil},
		"after chunks":       {chunked("2;a=\"b\"\r\nxy\r\nA\r\n0\r\n\r\n12345\r\n0\r\n\r\n") + evil, "a.test evil.test", errEvil},
		"expect":             {post("Expect: 100-continue", "Content-Length: 9"), "a.test", nil},
		"absolute":           {head("GET http://a.test/ HTTP/1.1", "a.test"), "a.test", nil},
		"absolute target":    {head("GET http://evil.test?x HTTP/1.1", "a.test"), "evil.test", errEvil},
		"absolute Host":      {head("GET http://a.test/ HTTP/1.1", "evil.test"), "a.test evil.test", errEvil},
		"user in target":     {head("GET http://a.test@b.test/ HTTP/1.1", "a.test"), "", errName},
		"fragment in target": {head("GET http://a.test#@b.test/ HTTP/1.1", "a.test"), "", errName},
		"relative target":    {head("GET b.test/ HTTP/1.1", "a.test"), "", errRequestLine},
		"connect":            {head("CONNECT evil.test:443 HTTP/1.1", "a.test"), "evil.test:443", errEvil},
		"connect, no port":   {head("CONNECT a.test HTTP/1.1", "a.test"), "", errName},
		"two Hosts":          {get("a.test", "Host: b.test"), "", errHosts},
		"list in Host":       {get("a.test,b.test"), "", errName},
		"name as port":       {get("a.test:b.test"), "", errName},
		"name in brackets":   {get("[a.test]"), "", errName},
		"space before colon": {get("a.test", "Host : b.test"), "", errField},
		"folded":             {get("a.test", " b.test"), "", errField},
		"bare CR":            {get("a.test", "X: y\rHost: b.test"), "", errField},
		"bare LF":            {get("a.test", "X: y\nHost: b.test"), "", errLineEnd},
		"only LF":            {"GET / HTTP/1.1\nHost: b.test\n\n", "", errLineEnd},
		"NUL":                {get("a.test", "X: \x00"), "", errField},
		"two spaces":         {head("GET  / HTTP/1.1", "b.test"), "", errRequestLine},
		"tabs":               {head("GET\t/\tHTTP/1.1", "b.test"), "", errRequestLine},
		"odd version":        {"GET / http/1.2\r\n", "", errRequestLine},
		"HTTP/0.9":           {"GET http://b.test/\r\n", "", errRequestLine},
		"HTTP/2 later":       {good + http2Preface, "a.test", errRequestLine},
		"length and chunks":  {post("Content-Length: 1", "Transfer-Encoding: chunked"), "", errLength},
		"chunks and length":  {post("Transfer-Encoding: chunked", "Content-Length: 1"), "", errLength},
		"two lengths":        {post("Content-Length: 1", "Content-Length: 1"), "", errLength},
		"signed length":      {post("Content-Length: +1"), "", errLength},
		"huge length":        {post("Content-Length: 18446744073709551617"), "", errLength},
		"odd coding":         {post("Transfer-Encoding: gzip, chunked"), "", errLength},
		"Kelvin sign":        {post("Transfer-Encoding: chun\u212aed"), "", errLength},
		"chunks in 1.0":      {head("POST / HTTP/1.0", "a.test", "Transfer-Encoding: chunked"), "", errLength},
		"chunk size 0x":      {chunked("0x1\r\n"), "a.test", errChunk},
		"chunk size spaced":  {chunked("1 \r\n"), "a.test", errChunk},
		"chunk size wraps":   {chunked("10000000000000001\r\n"), "a.test", errChunk},
		"chunk open quote":   {chunked("1;a=\"\r\n"), "a.test", errChunk},
		"chunk bare LF":      {chunked("1;\nx\r\n"), "a.test", errLineEnd},
		"chunk overrun":      {chunked("1\r\nxyz"), "a.test", errChunk},
		"trailers":           {chunked("0\r\nHost: b.test\r\n\r\n"), "a.test", errTrailers},
		"endless head":       {get("a.test", "X: "+strings.Repeat("y", maxHead)), "", errTooLong},
	}
}

func TestRequests(t *testing.T) {
	for name, c := range httpCases() {
		eachSplit(t, name, func(t *testing.T, piece int) {
			for mode := Strict; mode <= Lenient; mode++ {
				p := newProbe(mode).send(c.stream, piece)
				if p.seen() != c.names || !errors.Is(p.err, c.err) {
					t.Errorf("mode %d: saw %q with error %v, want %q with %v", mode, p.seen(), p.err, c.names, c.err)
				}
				if (string(p.cleared) == c.stream) != (c.err == nil) {
					t.Errorf("mode %d: cleared %q", mode, p.cleared)
				}
				if mode == Strict && (bytes.Contains(p.cleared, []byte("evil")) || c.err != nil && c.names == "" && len(p.cleared) > 0) {
					t.Errorf("part of a refused request was cleared: %q", p.cleared)
				}
			}
		})
	}
}

func TestOnlyARealUpgradeEndsTheCheck(t *testing.T) {
	const switched = "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n"
	plain, upgrade := get("a.test"), get("a.test", "Upgrade: websocket", "Connection: Upgrade")
	ok := func(field, body string) string { return "HTTP/1.1 200 OK\r\n" + field + crlf + crlf + body }
	inChunks := ok("Transfer-Encoding: chunked", fmt.Sprintf("%x\r\n%s\r\n0\r\nA: b\r\n\r\n", len(switched), switched))
	for name, c := range map[string]struct {
		requests, replies string
		released          bool
	}{
		"accepted":               {upgrade, switched, true},
		"after 100":              {upgrade, "HTTP/1.1 100 Continue\r\n\r\n" + switched, true},
		"after a body":           {plain + upgrade, ok(length("xy"), "xy") + switched, true},
		"after chunks":           {plain + upgrade, inChunks + switched, true},
		"after HEAD":             {head("HEAD / HTTP/1.1", "a.test") + upgrade, ok(length("xy"), "") + switched, true},
		"after 304":              {plain + upgrade, "HTTP/1.1 304 \r\nContent-Length: 9\r\n\r\n" + switched, true},
		"unanswered":             {upgrade, "", false},
		"declined":               {upgrade, ok(length(""), ""), false},
		"in a body":              {plain + upgrade, ok(length(switched), switched), false},
		"in chunks":              {plain + upgrade, inChunks, false},
		"in a body to the close": {plain + upgrade, ok("A: b", switched), false},
		"for an earlier request": {plain + upgrade, switched, false},
		"h2c":                    {get("a.test", "Upgrade: h2c"), switched, false},
		"h2c in a list":          {get("a.test", "Upgrade: websocket, H2C"), switched, false},
		"past the pipeline cap":  {strings.Repeat(plain, maxAsked) + upgrade, strings.Repeat(ok(length(""), ""), maxAsked) + switched, false},
		"tunnel":                 {head("CONNECT a.test:80 HTTP/1.1", "a.test"), ok("A: b", ""), false},
	} {
		eachSplit(t, name, func(t *testing.T, piece int) {
			p := newProbe(Strict).send(c.requests, piece)
			p.receive(c.replies, piece)
			if p.send(get("evil.test"), piece); errors.Is(p.err, errEvil) == c.released || c.released && p.err != nil {
				t.Errorf("the next request got %v", p.err)
			}
		})
	}
}

func TestOfferOfH2CIsVoided(t *testing.T) {
	p := newProbe(Lenient).send(get("a.test", "Connection: Upgrade", "upgrade: h2c"), 1)
	if want := get("a.test", "Connection: Upgrade", "Ignored: h2c"); string(p.cleared) != want {
		t.Errorf("cleared %q, want %q", p.cleared, want)
	}
}

func TestTLSInsideATunnelIsChecked(t *testing.T) {
	p := newProbe(Lenient).send(head("CONNECT a.test:443 HTTP/1.1", "a.test:443"), whole)
	p.receive("HTTP/1.1 200 Connection established\r\n\r\n", whole)
	if p.send(hello(sni("evil.test")), whole); p.seen() != "a.test:443 evil.test" {
		t.Errorf("saw %q", p.seen())
	}
}

func TestBodiesMayBeSkipped(t *testing.T) {
	p := newProbe(Strict).send(post("Content-Length: 100")+"1234", whole)
	p.receive("HTTP/1.1 200 OK\r\nContent-Length: 50\r\n\r\n", whole)
	if up, down := p.Unseen(true), p.Unseen(false); up != 96 || down != 50 || p.Answered() {
		t.Fatalf("unseen: %d up, %d down; answered: %v", up, down, p.Answered())
	}
	p.Skipped(true, 96)
	p.Skipped(false, 50)
	if p.send(get("evil.test"), whole); !errors.Is(p.err, errEvil) || !p.Answered() {
		t.Errorf("after the bodies: %v; answered: %v", p.err, p.Answered())
	}
}

func FuzzRequests(f *testing.F) {
	for _, c := range httpCases() {
		if len(c.stream) < 4096 {
			f.Add(c.stream, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n", uint8(0))
		}
	}
	f.Add(get("a.test", "Upgrade: websocket"), "HTTP/1.1 101 x\r\n\r\n", uint8(4))
	f.Fuzz(func(t *testing.T, stream, reply string, piece uint8) {
		sameHoweverSplit(t, stream, reply, int(piece)+1)
		// Every host that net/http finds in the cleared bytes must have been judged.
		p := newProbe(Strict).send(stream, whole)
		for r := bufio.NewReader(bytes.NewReader(p.cleared)); p.Protocol() == HTTP; {
			req, err := http.ReadRequest(r)
			if err != nil {
				return
			}
			host, _, _ := splitAuthority([]byte(req.Host))
			if !strings.Contains(p.seen(), host) || host == "" && req.Host != "" || strings.Contains(host, "evil") {
				t.Fatalf("net/http reads the host %q; judged %q", req.Host, p.seen())
			}
			if _, err := io.Copy(io.Discard, req.Body); err != nil {
				return
			}
		}
	})
}
