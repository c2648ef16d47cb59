package namecheck

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
)

var errEvil = errors.New("evil")

// probe is a Checker that allows every name but those containing "evil".
type probe struct {
	*Checker
	names   []string
	cleared []byte
	err     error
}

func newProbe(mode Mode) *probe {
	p := &probe{}
	p.Checker = New(mode, func(claim Claim) error {
		name := claim.Host
		if claim.Port != 0 {
			name += fmt.Sprint(":", claim.Port)
		}
		p.names = append(p.names, name)
		if strings.Contains(name, "evil") {
			return errEvil
		}
		return nil
	})
	return p
}

// send feeds the client's bytes in pieces of the given size, until an error.
func (p *probe) send(stream string, piece int) *probe {
	for ; stream != "" && p.err == nil; stream = stream[min(piece, len(stream)):] {
		var out []byte
		out, p.err = p.FromClient([]byte(stream[:min(piece, len(stream))]))
		p.cleared = append(p.cleared, out...)
	}
	return p
}

func (p *probe) receive(stream string, piece int) {
	for ; stream != ""; stream = stream[min(piece, len(stream)):] {
		p.FromServer([]byte(stream[:min(piece, len(stream))]))
	}
}

func (p *probe) released() bool { return p.Unseen(true) == math.MaxInt64 }
func (p *probe) seen() string   { return strings.Join(p.names, " ") }

const whole = math.MaxInt

// eachSplit runs test for several ways of cutting a stream into segments.
func eachSplit(t *testing.T, name string, test func(t *testing.T, piece int)) {
	t.Helper()
	for _, piece := range []int{whole, 1, 7} {
		t.Run(fmt.Sprintf("%s/%d", name, min(piece, 9999)), func(t *testing.T) { test(t, piece) })
	}
}

func TestOtherProtocols(t *testing.T) {
	for name, c := range map[string]struct {
		stream string
		passes Mode // and every laxer mode
	}{
		"ssh":            {"SSH-2.0-OpenSSH_9.2 Debian\r\n", Wary},
		"postgres":       {"\x00\x00\x00\x08\x04\xd2\x16\x2f", Wary},
		"redis":          {"*1\r\n$4\r\nPING\r\n", Wary},
		"redis inline":   {"GET key\r\n", Wary},
		"memcached path": {"get /a/key\r\n", Lenient},
		"rtsp":           {"OPTIONS rtsp://a.test/ RTSP/1.0\r\n", Lenient},
		"grpc":           {"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", Lenient},
		"almost tls":     {"\x16\x03\x00\x00\x07\x00\x00\x00", Lenient},
		"alert first":    {"\x15\x03\x01\x00\x02\x01\x5a", Lenient},
	} {
		eachSplit(t, name, func(t *testing.T, piece int) {
			for mode := Strict; mode <= Lenient; mode++ {
				p := newProbe(mode).send(c.stream, piece)
				if passed := p.err == nil && p.released() && string(p.cleared) == c.stream; passed != (mode >= c.passes) {
					t.Errorf("mode %d: cleared %q, error %v", mode, p.cleared, p.err)
				}
				if mode == Strict && (p.err == nil || len(p.cleared) > 0) {
					t.Errorf("strict: cleared %q, error %v", p.cleared, p.err)
				}
			}
		})
	}
}

func TestUndecidedBytesAreNotHeldOffTheWebPorts(t *testing.T) {
	for _, prefix := range []string{"hello", "GET key", "\x16\x03", "GET / HTTP/1.1\r"} {
		if p := newProbe(Lenient).send(prefix, 1); string(p.cleared) != prefix || p.End() != nil || p.released() {
			t.Errorf("%q: cleared %q, released %v", prefix, p.cleared, p.released())
		}
		if p := newProbe(Strict).send(prefix, 1); len(p.cleared) > 0 || p.End() == nil {
			t.Errorf("%q, strict: cleared %q, End %v", prefix, p.cleared, p.End())
		}
	}
	long := strings.Repeat("a", 3*maxHead)
	if p := newProbe(Lenient).send(long, 1000); string(p.cleared) != long || p.Held() != 0 {
		t.Errorf("a long word: cleared %d bytes, holding %d, error %v", len(p.cleared), p.Held(), p.err)
	}
	if p := newProbe(Wary).send(long, 1000); !errors.Is(p.err, errTooLong) {
		t.Errorf("a long word on a web port: %v", p.err)
	}
}

// sameHoweverSplit checks that segment borders change no decision, and that bytes are neither made up nor reordered.
func sameHoweverSplit(t *testing.T, stream, reply string, piece int) {
	t.Helper()
	for mode := Strict; mode <= Lenient; mode++ {
		a, b := newProbe(mode).send(stream, whole), newProbe(mode).send(stream, piece)
		if a.seen() != b.seen() || (a.err == nil) != (b.err == nil) {
			t.Fatalf("mode %d: whole saw %q (%v), in pieces of %d saw %q (%v)", mode, a.seen(), a.err, piece, b.seen(), b.err)
		}
		for i, sent := range b.cleared {
			if sent != stream[i] && !strings.Contains("Ignored", string(sent)) {
				t.Fatalf("mode %d: cleared %q of %q", mode, b.cleared, stream)
			}
		}
		if mode == Strict && len(b.names) == 0 && strings.Trim(string(b.cleared), crlf) != "" {
			t.Fatalf("cleared %q before any name", b.cleared)
		}
		a.receive(reply, whole)
		b.receive(reply, piece)
		if a.err == nil && a.released() != b.released() {
			t.Fatalf("mode %d: released %v whole, %v in pieces of %d", mode, a.released(), b.released(), piece)
		}
	}
}
