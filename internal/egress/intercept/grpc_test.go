package intercept

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/internal/audit"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

func message(flags byte, payload string) string {
	return string(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(payload)))) + payload
}

func packed[W io.WriteCloser](pack func(io.Writer) W, text string) string {
	var out bytes.Buffer
	w := pack(&out)
	fmt.Fprint(w, text)
	w.Close()
	return out.String()
}

func TestCompressedGRPC(t *testing.T) {
	zipped := packed(gzip.NewWriter, "key "+value)
	for name, c := range map[string]struct{ kind, encoding, payload, fault string }{
		"gzip":      {"application/grpc", "gzip", zipped, ""},
		"deflate":   {"application/grpc+proto", "deflate", packed(zlib.NewWriter, "key "+value), ""},
		"gRPC-Web":  {"application/grpc-web+proto", "gzip", zipped, ""},
		"Connect":   {"application/connect+json", "gzip", zipped, ""},
		"snappy":    {"application/grpc", "snappy", value, "neither gzip nor deflate"},
		"damaged":   {"application/grpc", "gzip", zipped[:len(zipped)-1], "damaged"},
		"too large": {"application/grpc", "gzip", strings.Repeat(packed(gzip.NewWriter, strings.Repeat("x", 1<<20)), 257), "turn compression off"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, true, site)
			lab.HandleHTTP(t, site, func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", c.kind)
				w.Header().Set("Grpc-Encoding", c.encoding)
				w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
				fmt.Fprint(w, message(0, "first"), message(1, c.payload), message(0, "last"))
			})
			client := r.client(true)
			defer client.CloseIdleConnections()
			res, err := client.Post("https://"+site, c.kind, nil)
			if err != nil {
				t.Fatal(err)
			}
			defer res.Body.Close()
			got, want, status := string(must(io.ReadAll(res.Body))), message(0, "first"), "13"
			if c.fault == "" {
				want, status = want+message(0, "key "+stars(value))+message(0, "last"), "0"
			}
			told := must(url.PathUnescape(res.Trailer.Get("Grpc-Message")))
			if got != want || res.Trailer.Get("Grpc-Status") != status || !strings.Contains(told, c.fault) {
				t.Errorf("got %q, then %v", got, res.Trailer)
			}
			r.mu.Lock()
			defer r.mu.Unlock()
			if last := r.events[len(r.events)-1]; last.Event != audit.HTTP || !strings.Contains(last.Reason, c.fault) {
				t.Errorf("the log ends with %+v", last)
			}
		})
	}
}
