package intercept

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"
)

const value = "s3cr3t/va+lue~~?"

func plainGRPC(src io.Reader) ([]byte, io.Reader, error) { return grpcFrame(src, "") }

func stars(text string) string { return strings.Repeat("*", len(text)) }

// pieces reads text in pieces of one size.
func pieces(text string, size int) io.Reader {
	r := strings.NewReader(text)
	return readerFunc(func(p []byte) (int, error) { return r.Read(p[:min(len(p), size)]) })
}

func TestEncodedEchoesAreMasked(t *testing.T) {
	f := forms(nil).with(value)
	for _, form := range []string{value, url.QueryEscape(value), strings.ReplaceAll(value, "/", `\/`)} {
		if got := f.maskText("<" + form + ">"); got != "<"+stars(form)+">" {
			t.Errorf("%s became %s", form, got)
		}
	}
	for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
		for _, user := range []string{"", "a:", "ab:", "abc:"} {
			got := f.maskText(encoding.EncodeToString([]byte(user + value + "!")))
			if masked := strings.Count(got, "*"); masked < len(value)*8/6-1 {
				t.Errorf("after %q, base64 became %s", user, got)
			}
		}
	}
}

func TestMaskerHoldsBackOnlyWhatMayBeASecret(t *testing.T) {
	for sent, want := range map[string]string{
		"data: yes\n\n":        "data: yes\n\n",
		"data: " + value[:9]:   "data: ",
		"data: " + value + ";": "data: " + stars(value) + ";",
	} {
		// The error stands for a server that says no more, or is cut off.
		got, err := io.ReadAll(&masker{forms: forms(nil).with(value), src: io.MultiReader(strings.NewReader(sent), iotest.ErrReader(io.ErrUnexpectedEOF))})
		if string(got) != want || !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%q gave %q, %v", sent, got, err)
		}
	}
}

func TestFramesAreMaskedWithoutWaitingForTheNext(t *testing.T) {
	f, long := forms(nil).with(value), strings.Repeat("x", 300-len(value))
	for name, c := range map[string]struct {
		next   frameReader
		frames []string
	}{
		"WebSocket": {webSocketFrame, []string{"\x81\x10" + value, "\x89\x00", "\x82\x7e\x01\x2c" + long + value, "\x81\x7f\x00\x00\x00\x00\x00\x00\x00\x03yes"}},
		"gRPC":      {plainGRPC, []string{"\x00\x00\x00\x00\x10" + value, "\x00\x00\x00\x00\x00", "\x00\x00\x00\x00\x03yes"}},
	} {
		stream := strings.Join(c.frames, "")
		for _, size := range []int{1, 5, 1000} {
			got, err := io.ReadAll(maskFrames(io.MultiReader(pieces(stream, size), iotest.ErrReader(io.ErrClosedPipe)), f, c.next))
			if string(got) != strings.ReplaceAll(stream, value, stars(value)) || !errors.Is(err, io.ErrClosedPipe) {
				t.Errorf("%s in pieces of %d: %q, %v", name, size, got, err)
			}
		}
		if got, err := io.ReadAll(maskFrames(strings.NewReader("\xc1\x01x\x00\x00\x00"), f, c.next)); len(got) > 0 || !errors.Is(err, errScrambled) {
			t.Errorf("%s, compressed: %q, %v", name, got, err)
		}
	}
}

func FuzzMasker(f *testing.F) {
	f.Add(value, "a"+value+value+value[:4], uint8(2))
	f.Add("abab", "abababab aba", uint8(0))
	f.Fuzz(func(t *testing.T, secret, text string, size uint8) {
		if secret == "" || strings.Contains(secret, "*") {
			return
		}
		masked := forms(nil).with(secret)
		got, err := io.ReadAll(&masker{forms: masked, src: pieces(text, int(size)+1)})
		if want := masked.maskText(text); err != nil || string(got) != want || bytes.Contains(got, []byte(secret)) {
			t.Fatalf("got %q, %v; want %q", got, err, want)
		}
	})
}

func FuzzFrames(f *testing.F) {
	f.Add("\x81\x10"+value+"\x82\x7e\x00\x01s", uint8(2))
	f.Add("\x00\x00\x00\x00\x10"+value, uint8(0))
	f.Fuzz(func(t *testing.T, stream string, size uint8) {
		for _, next := range []frameReader{webSocketFrame, plainGRPC} {
			got, err := io.ReadAll(maskFrames(pieces(stream, int(size)+1), forms(nil).with(value), next))
			for i, b := range got {
				if b != stream[i] && b != maskByte {
					t.Fatalf("%q became %q, %v", stream, got, err)
				}
			}
		}
	})
}
