package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

// urlSecret has to be escaped. Its parts stay as they are in any escaping, so a test can look for them.
const urlSecret = "xoxb-Hush1/Hush2+Hush3="

func TestSecretInAQueryOrPathNeedsAsking(t *testing.T) {
	b := box.New(t).With("KEY=" + urlSecret)
	b.Need("curl")
	lab.HandleHTTP(t, "api.site.test", func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		fmt.Fprintln(w, query.Get("key") == urlSecret, query.Get("text") == urlSecret, r.URL.Path == "/bot"+urlSecret+"/send")
	})
	const flags = "--allow *.site.test --secret KEY@api.site.test"
	for _, version := range []string{"--http1.1", "--http2"} {
		get := box.Curl + version + ` "https://api.site.test/bot$KEY/send?key=$KEY`
		b.Sh(flags, get+`"`).Prints("false false false\n").
			Says("--secret KEY@api.site.test,query:key", "--secret KEY@api.site.test,path:/bot")
		b.Sh(flags+",query:key,path:/bot", get+`"`).Prints("true false true\n").Silent()
		b.Sh(flags+",query:key", get+`&text=$KEY"`).Prints("true false false\n").Says(",query:text")
		b.Sh(flags+",query", get+`&text=$KEY"`).Prints("true true false\n")
	}

	far := lab.Watch(t)
	b.Sh(flags+",query,path", box.Curl+`"http://api.site.test/$KEY?key=$KEY" "https://www.site.test/$KEY?key=$KEY"`).Exits(0)
	if seen := far.Requests(); len(seen) != 2 || strings.Contains(fmt.Sprint(seen), "Hush") {
		t.Errorf("over plain HTTP and at another host: %+v", seen)
	}
	for _, place := range []string{",body", ",query:", ",path:bot", ",path:/a/*/", ",query:a,query:b", "?key", ",www.site.test"} {
		b.Sh(flags+place, "echo ran").Misuse("KEY")
	}
}

func TestSecretInAURLDoesNotComeBack(t *testing.T) {
	b := box.New(t).With("KEY=" + urlSecret)
	b.Need("curl")
	lab.HandleHTTP(t, "api.site.test", func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Query().Get("do") {
		case "move":
			http.Redirect(w, r, "/new?key="+url.QueryEscape(r.URL.Query().Get("key")), http.StatusFound)
		case "leave":
			http.Redirect(w, r, "https://www.site.test/login?next="+url.QueryEscape(r.RequestURI), http.StatusFound)
		case "fail":
			w.Header().Set("X-Asked", strings.ToLower(r.RequestURI))
			http.Error(w, fmt.Sprintf("no %s, no %q", r.RequestURI, r.URL.Path), http.StatusNotFound)
		case "garble":
			conn, _, _ := http.NewResponseController(w).Hijack()
			fmt.Fprintf(conn, "%s\r\n\r\n", r.RequestURI)
			conn.Close()
		default:
			fmt.Fprintln(w, "valid:", r.URL.Query().Get("key") == urlSecret)
		}
	})
	r := b.Sh("--allow *.site.test --deny 'DELETE https://api.site.test/*' --secret KEY@api.site.test,query:key,path:/ --audit log", `echo "$KEY"
for do in move leave fail garble; do curl -siL --http1.1 "https://api.site.test/$KEY?key=$KEY&do=$do"; done
curl -si -X DELETE "https://api.site.test/$KEY?key=$KEY"`).Exits(0).
		Shows("xoxb-egressbox-secret-", "valid: true", "hello from www.site.test", "no /*****", "502 Bad Gateway", "egressbox: blocked DELETE")
	if all := r.Stdout + r.Stderr + b.Read("log"); strings.Contains(strings.ToLower(all), "hush") {
		t.Errorf("the secret shows in:\n%s", all)
	}
	for _, seen := range b.Far.Requests() {
		if seen.Host != "api.site.test" && strings.Contains(fmt.Sprint(seen), "Hush") {
			t.Errorf("arrived: %+v", seen)
		}
	}
}
