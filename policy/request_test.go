package policy

import (
	"slices"
	"strings"
	"testing"
)

func TestHTTPRules(t *testing.T) {
	for _, c := range []struct {
		rules            string
		allowed, refused []string // "METHOD PATH", to https://a.test
	}{
		{
			"get, HEAD https://a.test/v1/*",
			[]string{"GET /v1/", "HEAD /v1/a/b", "GET /%761/a%20b", "GET /v1/a..b/.c", "GET /v1/caf%C3%A9", "GET /v1/100%25"},
			[]string{
				"POST /v1/a", "get /v1/a", "GET /v1", "GET /v10", "GET /V1/a", "GET /x/v1/a", "GET *", "GET v1/a",
				"GET /v1/../admin", "GET /v1/./a", "GET /v1/..", "GET /v1/%2e%2E/admin", "GET /v1/..%2fadmin", `GET /v1/..\admin`,
				"GET /v1/a%5cb", "GET /v1//a", "GET /v1/..;/admin", "GET /v1/a;b", "GET /v1/%252e%252e/admin", "GET /v1/%25u002e", "GET /v1/%u002e",
				"GET /v1/%c0%ae%c0%ae/admin", "GET /v1/%ef%bc%8e%ef%bc%8e/admin", "GET /v1/a%ef%bc%8fb", "GET /v1/..%20/admin", "GET /v1/a%00", "GET /v1/%", "GET /v1/a#b", "GET /v1/a b",
			},
		},
		{
			"GET https://a.test/npm/*",
			[]string{"GET /npm/@scope%2fpkg", "GET /npm/a%2Fb%2fc/d", "GET /npm/%2F/queue"},
			[]string{
				"GET /npm%2fa", "GET /%2fnpm/a", "GET /npm/..%2Fa", "GET /npm/a%2f..%2f..%2fb", "GET /npm/a%2f%2e%2e", "GET /npm/a%2f.%2fb",
				"GET /npm/a%252fb", "GET /npm/a%25%32%66b", "GET /npm/a%%32fb", "GET /npm/a%2f%5cb", "GET /npm/a%00b", "GET /npm/a\x00b",
			},
		},
		{
			"https://a.test/p/grp%2Fproj/*; https://a.test/q/a/b",
			[]string{"GET /p/grp%2Fproj/issues", "GET /p/grp%2fproj/files/a%2Fb"},
			[]string{"GET /p/grp/proj/issues", "GET /p/grp%2Fproj%2Fx/issues", "GET /p/grp%2Fother/issues", "GET /p/grp%252Fproj/issues", "GET /q/a%2Fb"},
		},
		{"https://a.test/p/*/issues", nil, []string{"GET /p/a%2Fb/issues", "GET /p/a%2Fissues"}},
		{"https://a.test/p/*/*/issues", nil, []string{"GET /p/a%2Fb/issues"}},
		{"https://a.test/p/*/issues; https://a.test/p/*/*/issues", []string{"GET /p/a%2Fb/issues"}, []string{"GET /p/a%2Fb%2Fc/issues"}},
		{"https://a.test/p/*%2F*/issues", []string{"GET /p/a%2Fb/issues"}, []string{"GET /p/a/b/issues", "GET /p/a%2Fb%2Fc/issues", "GET /p/a%2F/issues"}},
		{
			"a.test; deny DELETE https://a.test/admin/*; deny https://a.test/p/grp%2Fproj/*; deny https://a.test/a/b",
			[]string{"GET /@scope%2fpkg", "DELETE /@scope%2fpkg", "GET /admin%2fx", "GET /p/grp%2Fother/x"},
			[]string{
				"DELETE /admin%2fx", "DELETE /admin%2F", "DELETE /%2fadmin/x", "DELETE /%2fhost/admin/x", "DELETE /admin.%2fx", "DELETE /x%2f..%2fadmin/x",
				"GET /p/GRP%2fproj/x", "GET /p/grp/proj/x", "GET /p%2Fgrp%2Fproj", "GET /a%2f%2fb", "GET /a/%2fb", "GET /a/b%2f%2f", "GET /a%252fb",
			},
		},
		{"https://a.test/exact", []string{"DELETE /exact"}, []string{"GET /exact/", "GET /exactly", "CONNECT /exact"}},
		{"propfind https://a.test/*; udp://a.test:123", []string{"PROPFIND /a"}, []string{"FOO /a"}},
		{"GET https://a.test/", []string{"GET /"}, []string{"GET /a"}},
		{"GET https://a.test", []string{"GET /a", "GET /@scope%2fname"}, []string{"PUT /a", "GET /a/../b"}},
		{"https://a.test/repos/*/issues", []string{"GET /repos/x/issues"}, []string{"GET /repos/x/y/issues", "GET /repos/x/issues/1"}},
		{"https://a.test/*/f/*.whl", []string{"GET /a/f/b.whl.whl"}, []string{"GET /a/f/b/c.whl", "GET /a/b/f/c.whl"}},
		{"https://a.test/a%2Ab", []string{"GET /a*b"}, []string{"GET /axb"}},
		{"GET http://a.test:443/*", nil, []string{"GET /a"}},
		{"GET https://*.test/*; a.test", []string{"POST /a"}, nil},
		{"GET https://a.test/*; 203.0.113.0/24", []string{"GET /a"}, []string{"POST /a"}},
		{
			"a.test; deny https://a.test/Admin/*; deny GET http://a.test/key",
			[]string{"GET /", "GET /administer", "POST /key"},
			[]string{"GET /admin/x", "GET /ADMIN/x", "GET /admin", "GET /%61dmin/", "GET //admin/x", "GET /admin;a/x", "GET /admin./x", "GET /%EF%BD%81dmin/x", "GET /key/", "HEAD /key", "GET /key%3f", "GET /key%20"},
		},
		{
			"a.test; deny POST https://a.test/*/git-receive-pack; deny https://a.test/v1/*/keys/*",
			[]string{"POST /o/r.git/git-upload-pack", "POST /o/git-receive-pack/x", "GET /v2/a/keys/1"},
			[]string{"POST /r.git/git-receive-pack", "POST /o/r.git/git-receive-pack", "GET /v1/a/b/keys/1"},
		},
		{"*; deny POST https://a.test/", []string{"GET /a"}, []string{"POST /a", "post /a"}},
		{"https://a.test/*; deny DELETE https://203.0.113.10/*", []string{"GET /a"}, []string{"DELETE /a"}},
		{"https://a.test/*; deny a.test", nil, []string{"GET /a"}},
		{"a.test", []string{"GET /a/../b"}, nil},
	} {
		p := policyOf(t, c.rules)
		for _, line := range slices.Concat(c.allowed, c.refused) {
			method, path, _ := strings.Cut(line, " ")
			got := p.DecideRequest(Request{Name: "a.test", Addr: destOf(t, "203.0.113.10").Addr, Port: 443, TLS: true, Method: method, Path: path})
			if got.Allow != slices.Contains(c.allowed, line) || got.Allow == (got.Reason != "") {
				t.Errorf("[%s] %s: %+v", c.rules, line, got)
			}
		}
	}
}

func TestOnlyHostsWithHTTPRulesAreIntercepted(t *testing.T) {
	p := policyOf(t, "GET https://a.test/x; PUT https://a.test/y; a.test:80; b.test; *.site.test; deny POST https://*.up.site.test; GET http://10.0.0.5/x")
	if got, want := p.HTTPHosts(), []string{"*.up.site.test", "10.0.0.5", "a.test"}; !slices.Equal(got, want) {
		t.Errorf("HTTPHosts = %v, want %v", got, want)
	}
	for dest, want := range map[string]bool{
		"a.test:443": true, "a.test:80": false, "b.test:443": false, "x.site.test:443": false,
		"x.up.site.test:443": true, "x.up.site.test:80": true, "10.0.0.5:80": true,
	} {
		if got := p.Decide(destOf(t, dest)); !got.Allow || got.Intercept != want {
			t.Errorf("%s: %+v", dest, got)
		}
	}
}

func TestParseRequest(t *testing.T) {
	got, err := ParseRequest("post https://A.test:8443/x/%2e?q=1")
	if want := (Request{Name: "a.test", Port: 8443, TLS: true, Method: "POST", Path: "/x/%2e"}); err != nil || got != want {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
	for _, bad := range []string{"a.test:443", "GET,PUT https://a.test/", "https://*.a.test/", "https://a.test:1-2/"} {
		if _, err := ParseRequest(bad); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}

func TestFixKeepsAnEncodedSlash(t *testing.T) {
	req := Request{Name: "a.test", Port: 443, TLS: true, Method: "GET", Path: "/p/grp%2fproj/issues"}
	got := policyOf(t, "https://a.test/p/*/issues").DecideRequest(req)
	if got.Fix != "--allow 'GET https://a.test/p/grp%2Fproj/issues'" || !strings.Contains(got.Reason, "%2F for a slash") {
		t.Fatalf("got %+v", got)
	}
	if fixed := policyOf(t, fixAsLine(got.Fix)).DecideRequest(req); !fixed.Allow {
		t.Errorf("with the fix: %+v", fixed)
	}
}
