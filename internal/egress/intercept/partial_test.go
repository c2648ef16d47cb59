package intercept

import (
	"encoding/base64"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/egressbox/egressbox/internal/testing/lab"
)

// serveFile answers as a file server does.
func serveFile(content string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Etag", `"v1"`)
		w.Header().Set("Content-Type", "text/x-file")
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
	}
}

// summary is all that a client can tell from a response to a request for ranges.
func summary(res *http.Response) string {
	defer res.Body.Close()
	h := res.Header
	if res.StatusCode == http.StatusRequestedRangeNotSatisfiable {
		return fmt.Sprint(res.StatusCode, " ", h.Get("Content-Range"))
	}
	kind, params, _ := mime.ParseMediaType(h.Get("Content-Type"))
	text := fmt.Sprintln(res.StatusCode, kind, h.Get("Content-Range"), h.Get("Etag"), h.Get("Accept-Ranges"))
	if kind != "multipart/byteranges" {
		body, err := io.ReadAll(res.Body)
		return text + fmt.Sprintln(h.Get("Content-Length"), string(body), err)
	}
	for parts := multipart.NewReader(res.Body, params["boundary"]); ; {
		part, err := parts.NextPart()
		if err != nil {
			return text + err.Error()
		}
		body, _ := io.ReadAll(part)
		text += fmt.Sprintln(part.Header, string(body))
	}
}

func rangeOf(method, path, ranges, condition string) *http.Request {
	req := must(http.NewRequest(method, "https://"+site+path, nil))
	if req.Header.Set("Range", "bytes="+ranges); condition != "" {
		req.Header.Set("If-Range", condition)
	}
	return req
}

func TestRangesAreThoseOfTheMaskedWhole(t *testing.T) {
	spellings := []string{value, url.QueryEscape(value), base64.StdEncoding.EncodeToString([]byte("ab:" + value + "!"))}
	long := value + strings.Repeat("0123456789", 20) + strings.Join(spellings, "<>") + strings.Repeat("abcdefghij", 20) + value
	for name, content := range map[string]string{"long": long, "short": "0123456789"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, true, site)
			lab.HandleHTTP(t, site, serveFile(content))
			outside := serveFile(forms(nil).with(value).maskText(content))
			all := []string{"0-", "0-1,4-5", "1-1,2-2,-1", "0-1,9999-", "9998-,9999-", "2-99999999999999", "-9999"}
			if content == long {
				all = append(all, "300-310,3-8,220-225", "218-220,221-223,224-226,-3")
			}
			for at := range len(content) + 2 {
				all = append(all, fmt.Sprintf("%d-%d", at, at+at%7), fmt.Sprint(at, "-"), fmt.Sprint("-", at+1))
			}
			for _, h2 := range []bool{false, true} {
				client := r.client(h2)
				compare := func(req *http.Request) {
					want := httptest.NewRecorder()
					outside(want, req)
					if got, want := summary(must(client.Do(req))), summary(want.Result()); got != want { //nolint:bodyclose // summary does
						t.Errorf("%s %v gave\n%s\nwant\n%s", req.Method, req.Header, got, want)
					}
				}
				for _, ranges := range all {
					compare(rangeOf("GET", "/", ranges, ""))
				}
				for _, ranges := range all[:20] {
					compare(rangeOf("GET", "/", ranges, `"v1"`))
					compare(rangeOf("GET", "/", ranges, `"v0"`))
					if !strings.Contains(ranges, ",") {
						compare(rangeOf("HEAD", "/", ranges, ""))
					}
				}
				client.CloseIdleConnections()
			}
		})
	}
}

func TestRangesFromUnusualServers(t *testing.T) {
	r := newRig(t, true, site)
	content := strings.Repeat("-", 100) + value + strings.Repeat("+", 100)
	lab.HandleHTTP(t, site, func(w http.ResponseWriter, req *http.Request) {
		send := func(status, from, to int, size string) {
			w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%s", from, to-1, size))
			w.WriteHeader(status)
			fmt.Fprint(w, content[from:to])
		}
		switch req.URL.Path {
		case "/ignores":
			fmt.Fprint(w, content)
		case "/says-200":
			send(200, 50, 200, "216")
		case "/no-size":
			send(206, 50, 200, "*")
		case "/checksum":
			w.Header().Set("Content-MD5", "s3cr")
			send(206, 50, 200, "216")
		case "/caps":
			send(206, 50, 110, "216")
		case "/starts-late":
			send(206, 101, 200, "216")
		case "/compressed":
			w.Header().Set("Content-Encoding", "gzip")
			send(206, 50, 200, "216")
		case "/no-range":
			w.WriteHeader(http.StatusPartialContent)
			fmt.Fprint(w, content[:110])
		case "/cut":
			w.Header().Set("Content-Range", "bytes 50-199/216")
			w.WriteHeader(http.StatusPartialContent)
			fmt.Fprint(w, content[50:110])
		case "/boundary-in-content":
			w.Header().Set("Content-Type", "multipart/byteranges; boundary=B")
			w.WriteHeader(http.StatusPartialContent)
			fmt.Fprintf(w, "--B\r\nContent-Range: bytes 150-215/216\r\n\r\n\r\n--B\r\nContent-Range: bytes 0-109/110\r\n\r\n%s\r\n--B--\r\n", content[:110])
		default:
			serveFile(content)(w, req)
		}
	})
	const piece, refused = "\r\n\r\n--******", "cannot be searched for secrets"
	for _, c := range []struct{ path, ranges, status, has string }{
		{"/ignores", "bytes=98-105", "200", "-" + stars(value) + "+"},
		{"/says-200", "bytes=98-105", "206", piece},
		{"/no-size", "bytes=98-105", "206", piece},
		{"/checksum", "bytes=98-105", "206", piece},
		{"/caps", "bytes=80-105", "206", "Content-Range: bytes 80-8"},
		{"/caps", "bytes=98-105", "502", refused},
		{"/starts-late", "bytes=101-105", "502", refused},
		{"/compressed", "bytes=98-105", "502", refused},
		{"/no-range", "bytes=98-105", "502", refused},
		{"/cut", "bytes=98-105", "", ""},
		{"/boundary-in-content", "bytes=98-105,180-181", "", ""},
		{"/", "bytes=98-105,100-102", "206", "Content-Range: bytes 98-105/216"},
		{"/", "BYTES=98-105", "206", piece},
		{"/", "bytes=-0", "416", "bytes */216"},
		{"/", "bytes=+98-105", "200", stars(value)},
		{"/", "bytes=98 - 105", "200", stars(value)},
		{"/", "bytes=98-105\r\nRange: bytes=98-105", "200", stars(value)},
		{"/", "items=98-105", "200", stars(value)},
	} {
		reply := r.raw("GET "+c.path, "Range: "+c.ranges)
		if c.status != "" && !strings.HasPrefix(reply, "HTTP/1.1 "+c.status) || !strings.Contains(reply, c.has) || strings.Contains(reply, value[1:4]) {
			t.Errorf("%s, %s: %q", c.path, c.ranges, reply)
		}
	}
}

// FuzzRanges holds the answer to any Range against the masked whole.
func FuzzRanges(f *testing.F) {
	for _, seed := range []string{"bytes=41-44", "bytes=-50,3-4", "bytes=45-,0-0", "bytes=90-,-7", "bytes=99-,0-1", "bytes=30-65,-33", "bytes=99999999999999999999-"} {
		f.Add(seed)
	}
	content, masked := strings.Repeat("-", 40)+value+strings.Repeat("+", 40), forms(nil).with(value)
	f.Fuzz(func(t *testing.T, header string) {
		req := &http.Request{Method: "GET", Header: http.Header{"Range": {header}}}
		ranges := rangeRequest{wanted: wantedRanges(req), masked: masked, margin: int64(masked.longest())}
		if ranges.wanted == nil {
			return
		}
		req.Header.Set("Range", ranges.header())
		server := httptest.NewRecorder()
		serveFile(content)(server, req)
		res := server.Result()
		defer res.Body.Close()
		if res.Request = req; !isPartial(res) && !ranges.causedWhole(res) {
			return
		}
		out, err := ranges.trim(res)
		if err != nil {
			t.Fatal(err)
		}
		defer out.Body.Close()
		if out.StatusCode != http.StatusPartialContent {
			return
		}
		sent := make([]bool, len(content))
		for next := partsOf(out); ; {
			p, err := next()
			if err != nil {
				break
			}
			if got := string(must(io.ReadAll(p.body))); got != masked.maskText(content)[p.start:p.end] {
				t.Fatalf("%q: %v holds %q", header, p.span, got)
			}
			copy(sent[p.start:p.end], slices.Repeat([]bool{true}, len(content)))
		}
		for _, want := range within(ranges.wanted, int64(len(content))) {
			if slices.Contains(sent[want.start:want.end], false) {
				t.Fatalf("%q: some of %v is missing", header, want)
			}
		}
	})
}
