package initrpc

import (
	"math"
	"net/netip"
	"reflect"
	"syscall"
	"testing"
)

type sample struct {
	Flag     bool
	Signed   int
	Unsigned uint64
	Text     string
	Data     []byte
	Errors   []*Error
	Array    [2]uint16
	Files    map[string][]byte
	Addrs    []netip.Addr
	Local    netip.AddrPort
}

var samples = []sample{{}, {
	Flag: true, Signed: -1, Unsigned: math.MaxUint64, Text: "\xff\x00", Data: []byte{0},
	Errors: []*Error{nil, {Message: "no", Errno: syscall.EPERM}}, Array: [2]uint16{0, 65535},
	Files: map[string][]byte{"empty": nil, "\xfe": []byte("x")},
	Addrs: []netip.Addr{{}, netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("::ffff:192.0.2.1")},
	Local: netip.MustParseAddrPort("[2001:db8::1]:53"),
}}

func init() { Register(sample{}) }

func encodeSample(s any) []byte {
	b, _ := encode(s)
	return b
}

func decodeSample(b []byte) (any, error) { return decode(b, nil) }

func TestValuesCrossWholeOrNotAtAll(t *testing.T) {
	for _, want := range samples {
		b := encodeSample(want)
		if got, err := decodeSample(b); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
		for n := range b {
			if _, err := decodeSample(b[:n]); err == nil {
				t.Errorf("took the first %d of %d bytes for a message", n, len(b))
			}
		}
		if _, err := decodeSample(append(b, 0)); err == nil {
			t.Error("overlooked a byte at the end")
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, s := range samples {
		f.Add(encodeSample(s))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		first, err := decodeSample(b)
		if err != nil {
			return
		}
		if second, err := decodeSample(encodeSample(first)); err != nil || !reflect.DeepEqual(first, second) {
			t.Errorf("%+v came back as %+v, %v", first, second, err)
		}
	})
}
