package policy

import (
	"net/netip"
	"net/url"
	"path"
	"strings"
	"testing"
)

func FuzzName(f *testing.F) {
	for _, seed := range []string{"WWW.site.test.", "bücher.test", "xn--bcher-kva.test", "0x7f.1", "_a._tcp.b", "a\x00.test", "ａ。b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		name, err := ParseName(s)
		if err != nil {
			return
		}
		if again, err := ParseName(string(name)); again != name {
			t.Fatalf("%q became %q, and then %q, %v", s, name, again, err)
		}
		if _, err := netip.ParseAddr(string(name)); err == nil || strings.Trim(string(name), "abcdefghijklmnopqrstuvwxyz0123456789-_.") != "" {
			t.Fatalf("%q became the odd name %q", s, name)
		}
	})
}

func FuzzRule(f *testing.F) {
	for _, seed := range []string{
		"db:5432,6000-6010", "*.site.test", "*:*", "10.1.0.0/16:5432", "[2001:db8::]/32:443", "localhost:80", "udp://a.test:123",
		"GET,HEAD https://a.test/v1/*", "[64:ff9b::1.2.3.4]", "::/0", "https://[::1]:8/a/*/b",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		allow, err := ParseAllow(s)
		if err != nil {
			if strings.ContainsAny(err.Error(), "\n\r\x1b") {
				t.Fatalf("the error is not one plain line: %q", err)
			}
			return
		}
		deny, err := ParseDeny(s)
		if err != nil {
			t.Fatalf("%q can be allowed but not denied: %v", s, err)
		}
		allow.Warnings()
		p, err := New([]Rule{allow}, []Rule{deny}, nil)
		if err != nil {
			t.Fatal(err)
		}
		if allow.request != nil {
			return
		}
		if spans := p.Spans(); len(spans) > 0 {
			t.Fatalf("%q, allowed and denied, leaves %v open", s, spans)
		}
		for _, name := range []Name{allow.name, "x." + allow.name} {
			if open := p.Open(Dest{Name: name}); !open.Empty() {
				t.Fatalf("%q, allowed and denied, leaves %v of %s open", s, open, name)
			}
		}
	})
}

// FuzzPath holds every allowed path against a server that decodes and cleans as much as any does.
func FuzzPath(f *testing.F) {
	for _, seed := range []string{"/v1/a", "/v1/../x", "/v1/%2e%2e/x", "/v1/%252e", "/v1/KEY/", "/v1/a;b", `/v1/..\x`, "/it's/*", "/v1/%25%36b", "/v1/a%2fb", "/v1/%2fkey", "/x%2F%2500"} {
		f.Add(seed)
	}
	const rules = "GET https://a.test/v1/*; deny https://a.test/v1/key"
	p := policyOf(f, rules)
	f.Fuzz(func(t *testing.T, raw string) {
		req := Request{Name: "a.test", Port: 443, TLS: true, Method: "GET", Path: raw}
		got := p.DecideRequest(req)
		if got.Fix != "" {
			fixed, err := compileRules(fixAsLine(got.Fix))
			if err != nil || strings.Count(got.Fix, "'") != 2 || !fixed.DecideRequest(req).Allow {
				t.Fatalf("%q: the fix %s does not work: %v", raw, got.Fix, err)
			}
		}
		if !got.Allow {
			return
		}
		seen := raw
		for range 3 {
			if decoded, err := url.PathUnescape(seen); err == nil {
				seen = decoded
			}
		}
		seen, _, _ = strings.Cut(strings.ReplaceAll(seen, `\`, "/"), ";")
		if seen = path.Clean(seen); !strings.HasPrefix(seen+"/", "/v1/") || strings.EqualFold(seen, "/v1/key") {
			t.Fatalf("%q is allowed, but a server could read it as %q", raw, seen)
		}
	})
}
