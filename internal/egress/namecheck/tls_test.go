package namecheck

import (
	"crypto/tls"
	"errors"
	"net"
	"strings"
	"testing"

	"golang.org/x/crypto/cryptobyte"
)

func prefixed(size int, body string) string {
	n := len(body)
	return string([]byte{byte(n >> 16), byte(n >> 8), byte(n)}[3-size:]) + body
}

func record(kind byte, body string) string { return string([]byte{kind, 3, 3}) + prefixed(2, body) }

func extension(kind uint16, body string) string {
	var b cryptobyte.Builder
	b.AddUint16(kind)
	return string(b.BytesOrPanic()) + prefixed(2, body)
}

func sni(names ...string) string {
	list := ""
	for _, name := range names {
		list += "\x00" + prefixed(2, name)
	}
	return extension(extensionServerName, prefixed(2, list))
}

func helloMessage(extensions ...string) string {
	return "\x01" + prefixed(3, "\x03\x03"+strings.Repeat("r", 32)+"\x00\x00\x02\x13\x01\x01\x00"+prefixed(2, strings.Join(extensions, "")))
}

func hello(extensions ...string) string { return record(recordHandshake, helloMessage(extensions...)) }

func fragments(message string, size int) (records string) {
	for ; message != ""; message = message[min(size, len(message)):] {
		records += record(recordHandshake, message[:min(size, len(message))])
	}
	return records
}

func serverHello(random string) string {
	return record(recordHandshake, "\x02"+prefixed(3, "\x03\x03"+random+"\x00\x13\x01\x00"))
}

// goHello is what crypto/tls really sends.
func goHello(name string) string {
	client, server := net.Pipe()
	defer server.Close()
	go tls.Client(client, &tls.Config{ServerName: name}).Handshake() //nolint:errcheck // ends when the pipe does
	buf := make([]byte, maxRecord)
	n, _ := server.Read(buf)
	return string(buf[:n])
}

type tlsCase struct {
	stream, names string
	err           error
}

func tlsCases() map[string]tlsCase {
	good, evil := hello(sni("a.test")), hello(sni("evil.test"))
	changeCipher := record(recordChangeCipher, "\x01")
	return map[string]tlsCase{
		"go":                       {goHello("a.test"), "a.test", nil},
		"no name":                  {hello(), "", nil},
		"refused name":             {evil, "evil.test", errEvil},
		"a record for each byte":   {fragments(helloMessage(sni("a.test")), 1), "a.test", nil},
		"refused across records":   {fragments(helloMessage(sni("evil.test")), 3), "evil.test", errEvil},
		"larger than a record":     {fragments(helloMessage(extension(21, strings.Repeat("\x00", 20000)), sni("a.test")), maxRecord), "a.test", nil},
		"GREASE and ECH":           {hello(extension(0x0a0a, ""), sni("a.test"), extension(0xfe0d, "\x00noise"), extension(0x1a1a, "\x00")), "a.test", nil},
		"two names":                {hello(sni("a.test", "b.test")), "", errHelloNames},
		"two name extensions":      {hello(sni("b.test"), sni("a.test")), "", errHelloNames},
		"repeated other extension": {hello(sni("a.test"), extension(16, ""), extension(16, "")), "", errHelloNames},
		"empty name":               {hello(sni("")), "", errHello},
		"unknown name type":        {hello(extension(0, prefixed(2, "\x01"+prefixed(2, "a.test")))), "", errHello},
		"NUL in name":              {hello(sni("b.test\x00.a.test")), "", errName},
		"non-ASCII name":           {hello(sni("ａ.test")), "", errName},
		"cut extension":            {hello(sni("a.test"), "\x00\x10\x00\x09x"), "", errHello},
		"two hellos in a record":   {record(recordHandshake, helloMessage(sni("a.test"))+helloMessage(sni("b.test"))), "", errHello},
		"interleaved record":       {record(recordHandshake, "\x01\x00") + changeCipher, "", errHello},
		"endless":                  {record(recordHandshake, "\x01\xff\xff\xff"), "", errTooLong},
		"second hello":             {good + good, "a.test a.test", nil},
		"second hello refused":     {good + evil, "a.test evil.test", errEvil},
		"behind a cipher change":   {good + changeCipher + evil, "a.test evil.test", errEvil},
		"behind early data":        {good + changeCipher + record(recordData, "early") + evil, "a.test evil.test", errEvil},
		"HTTP after a hello":       {good + get("b.test"), "a.test", errHello},
	}
}

func TestClientHello(t *testing.T) {
	for name, c := range tlsCases() {
		eachSplit(t, name, func(t *testing.T, piece int) {
			for mode := Strict; mode <= Lenient; mode++ {
				p := newProbe(mode).send(c.stream, piece)
				if p.seen() != c.names || !errors.Is(p.err, c.err) {
					t.Errorf("mode %d: saw %q with error %v, want %q with %v", mode, p.seen(), p.err, c.names, c.err)
				}
				if (string(p.cleared) == c.stream) != (c.err == nil) || strings.Contains(string(p.cleared), "evil") {
					t.Errorf("mode %d: cleared %q", mode, p.cleared)
				}
			}
		})
	}
}

func TestOnlyARealServerHelloEndsTheCheck(t *testing.T) {
	accepted, retry := serverHello(strings.Repeat("s", 32)), serverHello(helloRetryRandom)
	for name, c := range map[string]struct {
		reply    string
		released bool
	}{
		"accepted":            {accepted, true},
		"accepted at retry":   {retry + record(recordChangeCipher, "\x01") + accepted, true},
		"retry":               {retry + record(recordChangeCipher, "\x01"), false},
		"retry in fragments":  {fragments(retry[recordHeader:], 9), false},
		"alert":               {record(recordAlert, "\x01\x70"), false},
		"not TLS":             {"HTTP/1.1 400 Bad Request\r\n\r\n" + accepted, false},
		"inside another kind": {record(recordAlert, accepted), false},
	} {
		eachSplit(t, name, func(t *testing.T, piece int) {
			p := newProbe(Strict).send(hello(sni("a.test")), piece)
			p.receive(c.reply, piece)
			if p.send(hello(sni("evil.test")), piece); (p.err == nil) != c.released {
				t.Errorf("the next hello got %v", p.err)
			}
		})
	}
}

func FuzzClientHello(f *testing.F) {
	for _, c := range tlsCases() {
		if len(c.stream) < 4096 {
			f.Add(c.stream, serverHello(helloRetryRandom)+serverHello(strings.Repeat("s", 32)), uint8(3))
		}
	}
	f.Fuzz(func(t *testing.T, stream, reply string, piece uint8) {
		sameHoweverSplit(t, stream, reply, int(piece)+1)
		p := newProbe(Strict).send(stream, whole)
		if p.Protocol() != TLS || len(p.names) == 0 {
			return
		}
		// Where crypto/tls reads a name, it must be the one that was judged.
		client, server := net.Pipe()
		defer server.Close()
		go func() {
			_, _ = client.Write([]byte(stream))
			client.Close()
		}()
		_ = tls.Server(readOnly{server}, &tls.Config{GetConfigForClient: func(h *tls.ClientHelloInfo) (*tls.Config, error) {
			if h.ServerName != p.names[0] {
				t.Errorf("judged %q, but crypto/tls reads %q", p.names[0], h.ServerName)
			}
			return nil, errEvil
		}}).Handshake()
	})
}

type readOnly struct{ net.Conn }

func (readOnly) Write(p []byte) (int, error) { return len(p), nil }
