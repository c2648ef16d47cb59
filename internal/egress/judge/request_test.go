package judge

import (
	"bufio"
	"net/http"
	"strings"
	"testing"
)

func TestRequest(t *testing.T) {
	j := shared(t, "GET https://a.test/x; secret.test")
	for _, c := range []struct{ host, head, want string }{
		{"a.test", "GET /x?y HTTP/1.1\nHost: A.test.:443", "by GET https://a.test/x"},
		{"a.test", "GET https://a.test/x HTTP/1.1\nHost: a.test", "by GET https://a.test/x"},
		{"a.test", "GET /x HTTP/1.0", "by GET https://a.test/x"},
		{"a.test", "GET /x HTTP/1.1\nHost:", "its Host, , is not the name"},
		{"a.test", "GET /x HTTP/1.1\nHost: secret.test", "its Host, secret.test, is not the name"},
		{"a.test", "PUT /x HTTP/1.1\nHost: a.test", "--allow 'PUT https://a.test/x'"},
		{"a.test", "GET /x HTTP/1.1\nHost: a.test\nX_HTTP.Method-Override: put", "--allow 'PUT https://a.test/x'"},
		{"a.test", "GET /x?a=1;_method=DELETE HTTP/1.1\nHost: a.test", "--allow 'DELETE https://a.test/x'"},
		{"a.test", "GET /x HTTP/1.1\nHost: a.test\nX-Original-Url: /y", "its X-Original-Url header gives it a second path"},
		{"secret.test", "PUT /y HTTP/1.1\nHost: secret.test\nX-Original-Url: /z", "by secret.test"},
		{"secret.test", "TRACE / HTTP/1.1\nHost: secret.test", "this method would echo the secret"},
		{"secret.test", "GET /?_method=trace HTTP/1.1\nHost: secret.test", "this method would echo the secret"},
		{"secret.test", "CONNECT secret.test:22 HTTP/1.1\nHost: secret.test", "CONNECT would open a tunnel"},
	} {
		r, err := http.ReadRequest(bufio.NewReader(strings.NewReader(c.head + "\n\n")))
		if err != nil {
			t.Fatal(err)
		}
		on := Intercepted{Dst: at("203.0.113.1:443"), Host: c.host, TLS: true, HasSecret: c.host == "secret.test"}
		if got := grounds(j.Request(on, r)); !strings.HasPrefix(got, c.want) {
			t.Errorf("%q: %s, want %s", c.head, got, c.want)
		}
	}
}
